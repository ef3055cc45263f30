"""What networks and results hold, as plain data, read through their public attributes alone."""

import hashlib
import inspect
import types

import numpy as np

import pfplab as pfp


def of_network(net):
    """Every argument of every layer, by names such as "0.body.1.stride". An array is given by a digest."""
    found = {"input_shape": list(net.input_shape)}
    for path, layer in net.walk():
        place = ".".join(map(str, path))
        found[place] = type(layer).__name__
        for name in list(inspect.signature(type(layer).__init__).parameters)[1:]:
            found[f"{place}.{name}"] = _argument(getattr(layer, name))
    return found


def _argument(value):
    match value:
        case pfp.layers.Layer():
            return type(value).__name__
        case pfp.distributions.Distribution():
            return {name: _argument(array) for name, array in value.arrays().items()}
        case slice() | types.EllipsisType():
            return repr(value)
        case np.ndarray():
            return f"{value.dtype}{list(value.shape)} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
        case tuple() | list():
            return list(map(_argument, value))
    return value


def of_result(result):
    """The arrays of a Gaussian, a prediction or draws, by name."""
    match result:
        case pfp.Gaussian():
            names = ["mean", "var"] if result.cov is None else ["mean", "var", "cov"]
        case pfp.Mixture():
            names = ["mean", "var"]
        case pfp.Prediction():
            names = ["log_probs", "probs", "labels", "entropy", "aleatoric", "mutual_information"]
        case pfp.RegressionPrediction():
            arrays = {name: getattr(result, name) for name in ("mean", "epistemic_var", "aleatoric_var")}
            return arrays | {"interval": np.array(result.interval()), "log_density": result.log_density(result.mean)}
        case _:
            return {"draws": np.asarray(result)}
    return {name: getattr(result, name) for name in names}
