"""Whether a pass can bear the rounding of Winograd's large tiles."""

import numpy as np

from pfplab.backend import Moments, NumpyBackend, Tensor, Window
from pfplab.covariance import mode_for
from pfplab.network import Network

# The largest tiles are off by up to this share of the typical size of a convolution's outputs.
_ROUNDING = 1e-5
# What compiled code may be off by: in standard deviations for a mean, and as a share of a variance.
_TOLERANCE = 1e-3
_EXAMPLES = 12


def bears_large_tiles(net: Network, x: np.ndarray) -> bool:
    """Whether the default pass of `net` has convolutions for large tiles, and hardly moves if they are rounded.

    It moves if the posterior is very narrow, or if a step function meets a mean of exactly zero. The rounding is
    simulated, so that the answer holds for any processor.
    """
    mode, ops, shifts = mode_for("auto", net), _Rounding(), []
    for example in x[:: -(-len(x) // _EXAMPLES), None].astype(float):
        rounded = mode.run(ops, net.layers, Moments(example))
        exact = mode.run(NumpyBackend(), net.layers, Moments(example))
        if not ops.has_rounded or exact.var is None:
            return False
        var = np.maximum(exact.var, np.finfo(np.float32).tiny)
        shifts.append([(rounded.mean - exact.mean) / np.sqrt(var), (rounded.var - exact.var) / var])
    return bool(np.sqrt(np.mean(np.square(shifts))) <= _TOLERANCE)


class _Rounding(NumpyBackend):
    has_rounded = False

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        out = super().conv2d(x, weight, window, groups)
        if weight.min() >= 0 or max(window.kernel) < 3 or (groups, window.stride) != (1, (1, 1)):
            return out
        self.has_rounded = True
        return out + self._rng.normal(0, _ROUNDING * np.sqrt(np.mean(out * out)), out.shape)
