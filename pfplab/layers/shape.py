"""Layers that only rearrange entries."""

import math
from dataclasses import dataclass

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape
from pfplab.layers.base import Layer


@dataclass(frozen=True, eq=False, repr=False)
class Flatten(Layer):
    """Join all axes but the batch, in row-major order. Exact."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return ops.reshape(x, (x.shape[0], *self.output_shape(tuple(x.shape[1:]))))

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return Moments(self.forward(ops, x.mean), None if x.var is None else self.forward(ops, x.var))
