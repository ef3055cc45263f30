"""The data of an export's self-test: inputs, with the outputs in float64 and their tolerances."""

from collections.abc import Iterable

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.compiler.export.units import exported_layers
from pfplab.errors import InputError
from pfplab.network import Network, run_forward
from pfplab.prediction import predict
from pfplab.prediction.drawn import DrawnGaussian
from pfplab.prediction.fields import ROUNDING, TOLERANCE, largest
from pfplab.propagation import head_of_pass, propagate
from pfplab.strategies.fixed import FixedDraws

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
    coarse = _DRAW_RESOLUTION * largest(out.mean) if isinstance(method, FixedDraws) else 0.0
    std = np.sqrt(out.var + ROUNDING**2 * largest(out.var)) + coarse
    checks = {
        "mean": (out.mean, TOLERANCE * std + ROUNDING * largest(out.mean)),
        "var": (out.var, TOLERANCE * std**2),
        "twin": (twin, TOLERANCE * largest(twin)),
    }
    if out.cov is not None:
        checks["cov"] = (out.cov, TOLERANCE * std[:, :, None] * std[:, None])
    names = [*outputs, "twin"]
    if rest := [name for name in names if name not in checks]:
        found, fields = predict(result), net.head.fields
        for name in rest:
            expected = getattr(found, fields[name].attribute or name)
            checks[name] = expected, fields[name].tolerance(found, expected)
    arrays = [x, *(array for name in names for array in np.broadcast_arrays(*checks[name]))]
    values = np.concatenate([array.ravel() for array in arrays])
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise InputError("The pass overflows float32 on the self-test's inputs. Give typical examples as x.")
    return values.astype("<f4").tobytes()
