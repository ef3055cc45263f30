"""Activation functions."""

from dataclasses import dataclass

from pfplab.backend import Backend, Tensor
from pfplab.layers.base import Elementwise


@dataclass(frozen=True, eq=False, repr=False)
class ReLU(Elementwise):
    """max(x, 0).

    The rule is exact for a Gaussian input: Clark's (1961) maximum against the constant zero.
    With z = m/√v, the mean is m·Φ(z) + √v·φ(z).
    """

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return ops.maximum(x, 0.0)

    def rule(self, ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        return ops.gaussian_max(mean, var, 0.0, 0.0)
