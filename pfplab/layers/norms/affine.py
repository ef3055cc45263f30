"""The scale and the shift of each channel with which every norm ends."""

import math
from typing import Any

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import product_variance, total
from pfplab.checks import Shape
from pfplab.layers.base import Layer, has_distributions
from pfplab.layers.traits import Gain, Structure


def affine_moments(ops: Backend, x: Moments, scale: Moments, shift: Moments) -> Moments:
    """The exact moments of x·scale + shift, for independent parts. A `shift` may have no mean."""
    # With the scale first, its second moment is one constant.
    var = product_variance(scale, x, lambda constant, values: values * constant)
    if var is None and shift.var is not None:
        var = 0 * ops.abs(x.mean)
    return Moments(total(x.mean * scale.mean, shift.mean), total(var, shift.var))


def affine_effects(ops: Backend, x: Tensor, scale: Moments, shift: Moments) -> list[Tensor]:
    """How far one standard deviation of a random scale, and of a random shift, moves each output."""
    return [by * ops.sqrt(part.var) for part, by in ((scale, x), (shift, 0 * x + 1)) if part.var is not None]


class Affine(Layer):
    """A norm's own `weight` and `bias`, flattened to one for each channel."""

    weight: Any
    bias: Any

    parameter_names = ("weight", "bias")

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return self.moments(ops, Moments(x)).mean

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return affine_moments(ops, x, *self._read(ops, x.mean))

    def structure(self, shape: Shape) -> Structure:
        def shared(ops: Backend, x: Moments) -> list[Tensor]:
            return affine_effects(ops, x.mean, *self._read(ops, x.mean))

        noisy = has_distributions(self)
        is_shared = noisy and math.prod(shape[1:]) > 1
        return Gain(lambda ops, x: self._read(ops, x.mean)[0].mean, noisy, shared if is_shared else None)

    def _read(self, ops: Backend, x: Tensor) -> tuple[Moments, Moments]:
        def aligned(values: Tensor | None) -> Tensor | None:
            return None if values is None else ops.align(ops.reshape(values, (x.shape[1],)), x)

        def read(parameter: Any, absent: float | None) -> Moments:
            found = None if parameter is None else ops.read(parameter)
            return Moments(aligned(found.mean), aligned(found.var)) if found else Moments(absent)

        return read(self.weight, 1.0), read(self.bias, None)
