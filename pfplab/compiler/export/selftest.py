"""The data of an export's self-test: inputs, with the outputs in float64 and their tolerances."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.compiler.export.units import exported_layers
from pfplab.errors import InputError
from pfplab.network import Network, run_forward
from pfplab.prediction import RegressionPrediction, predict
from pfplab.prediction.outputs import DrawnGaussian
from pfplab.propagation import head_of_pass, propagate
from pfplab.strategies.fixed import FixedDraws

_TOLERANCE = 1e-3
# Rounding in float32, as a share of an example's largest output. It matters where the variance is tiny.
_ROUNDING = 1e-4
_DRAW_RESOLUTION = 3e-3


def selftest_bytes(net: Network, x: np.ndarray, method: str | FixedDraws, outputs: Iterable[str]) -> bytes:
    """As float32: `x`, then the values and the tolerances of each of `outputs`, then those of the twin.

    `method` is the pass's covariance mode, or the draws.
    """
    body, ops = exported_layers(net), NumpyBackend()
    if isinstance(method, str):
        out = propagate(body, x, method)
        result = out if body is net else head_of_pass(net, method).gaussian(out.mean, out.var, out.cov)
    else:
        result = DrawnGaussian(net.head.draws(values := method(x)))
        out = result if body is net else DrawnGaussian(values)
    twin = run_forward(ops, body.layers, ops.constant(x))
    # Draws are rounded one by one, so their spread is no finer than their size allows.
    coarse = _DRAW_RESOLUTION * _largest(out.mean) if isinstance(method, FixedDraws) else 0.0
    std = np.sqrt(out.var + _ROUNDING**2 * _largest(out.var)) + coarse
    checks = {
        "mean": (out.mean, _TOLERANCE * std + _ROUNDING * _largest(out.mean)),
        "var": (out.var, _TOLERANCE * std**2),
        "twin": (twin, _TOLERANCE * _largest(twin)),
    }
    if out.cov is not None:
        checks["cov"] = (out.cov, _TOLERANCE * std[:, :, None] * std[:, None])
    names = [*outputs, "twin"]
    if rest := [name for name in names if name not in checks]:
        checks |= _prediction_checks(predict(result), rest)
    arrays = [x, *(array for name in names for array in np.broadcast_arrays(*checks[name]))]
    values = np.concatenate([array.ravel() for array in arrays])
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise InputError("The pass overflows float32 on the self-test's inputs. Give typical examples as x.")
    return values.astype("<f4").tobytes()


def _prediction_checks(found: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(found, RegressionPrediction):
        return {name: (value := getattr(found, name), _TOLERANCE * np.maximum(value, 1)) for name in names}
    variances = {name: getattr(found, name) for name in ("epistemic_var", "aleatoric_var")}
    checks = {
        name: (var, 10 * _TOLERANCE * var + _ROUNDING**2 * _largest(found.var)) for name, var in variances.items()
    }
    return checks | {"target": (found.mean, _TOLERANCE * found.std + _ROUNDING * _largest(found.mean))}


def _largest(values: np.ndarray) -> np.ndarray:
    return np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
