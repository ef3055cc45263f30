"""How many multiply-adds a network needs, whatever code computes them."""

import math

import numpy as np

from pfplab.backend import Moments, NumpyBackend, Tensor, Window
from pfplab.network import Network, run_forward
from pfplab.propagation import run_moments


def multiply_adds(net: Network, covariance: str | None = None) -> int:
    """Those of dense and convolution layers for one example: in the ordinary pass, or with `covariance` in PFP."""
    ops, x = _Counter(), np.zeros((1, *net.input_shape))
    with np.errstate(all="ignore"):
        if covariance is None:
            run_forward(ops, net.layers, x)
        else:
            run_moments(ops, net.layers, Moments(x), covariance)
    return ops.count


class _Counter(NumpyBackend):
    count = 0

    def dense(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._counted(super().dense(x, weight), weight)

    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        return self._counted(super().conv2d(x, weight, window, groups), weight)

    def _counted(self, out: Tensor, weight: Tensor) -> Tensor:
        self.count += out.size * math.prod(weight.shape[1:])
        return out
