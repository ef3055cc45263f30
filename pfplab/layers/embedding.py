"""Looking up the rows of a table."""

import math
from dataclasses import dataclass
from typing import Any

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Distribution
from pfplab.errors import InputError
from pfplab.layers.arguments import as_parameter
from pfplab.layers.base import Layer
from pfplab.layers.traits.linearisation import Linearisation, Point, SharedNoise, Structure, no_push

#: Indices are carried as floats, and float32 holds every whole number only up to this one.
LARGEST_INDEX = 1 << 24


class Embedding(Layer):
    """``weight[x]`` for whole numbers x, as ``torch.nn.Embedding``. The result has one more axis, which comes last.

    The rule looks up the means and the variances, and is exact. Equal indices in one example share their row's noise,
    which draws and the sweep follow. An index that is not whole, is out of range or has a variance is an error.

    Parameters
    ----------
    weight : Gaussian, Discrete or array_like, shape (rows, dim)
        At most 2²⁴ rows.
    """

    weight: Any

    parameter_names = ("weight",)

    def __post_init__(self) -> None:
        self._set(weight=as_parameter(self.weight, "Embedding's weight"))
        if len(shape := self.weight.shape) != 2 or 0 in shape:
            raise InputError(f"Embedding's weight must have shape (rows, dim), but has shape {shape}.")
        if shape[0] > LARGEST_INDEX:
            raise InputError(f"Embedding has {shape[0]:,} rows, but float32 can number only {LARGEST_INDEX:,}.")

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.weight.shape[1])

    def working_size(self, shape: Shape) -> int:
        pairs = math.prod(shape) ** 2 if isinstance(self.weight, Distribution) else 0
        return max(pairs, super().working_size(shape))

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return ops.lookup(x, ops.draw(self.weight))

    def moments(self, ops: Backend, x: Moments) -> Moments:
        index = x.mean if x.var is None else ops.where(x.var > 0, math.nan, x.mean)  # which every backend refuses
        weight = ops.read(self.weight)
        return Moments(ops.lookup(index, weight.mean), None if weight.var is None else ops.lookup(index, weight.var))

    def structure(self, shape: Shape) -> Structure:
        return _Rows(self.weight.shape[1])


def equal_indices(ops: Backend, x: Tensor) -> Tensor:
    """For a batch of indices, 1 where two of an example are equal and 0 elsewhere, as (batch, count, count)."""
    flat = ops.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    return ops.where(flat[:, :, None] == flat[:, None], 1.0, 0.0)


@dataclass(frozen=True)
class _Rows(Structure):
    """Rows of length `dim`. No noise passes through the indices, and equal ones share that of their row."""

    dim: int

    pushes = False

    def shares_noise(self, output_shape: Shape) -> bool:
        return math.prod(output_shape) > self.dim

    def linearised(self, point: Point) -> Linearisation:
        ops, x, var = point.ops, point.x.mean, point.out.var
        count = math.prod(x.shape[1:])

        def pull_to_rows(dy: Tensor) -> tuple[Tensor, Tensor]:
            """Each of a row's c uses gets the sensitivities of all, and 1/c of its variance. The table is not read."""
            (batch, directions), equal = dy.shape[:2], equal_indices(ops, x)
            by_use = ops.transpose(ops.reshape(dy, (batch, directions, count, self.dim)), (0, 2, 1, 3))
            sums = ops.matmul(equal, ops.reshape(by_use, (batch, count, directions * self.dim)))
            sums = ops.transpose(ops.reshape(sums, (x.shape[0], count, directions, self.dim)), (0, 2, 1, 3))
            return sums, ops.reshape(var, (x.shape[0], count, self.dim)) / ops.sum(equal, (2,))[..., None]

        return Linearisation(
            pull=[None],
            push=no_push,
            independent=lambda _: None if point.shares else var,
            shared=[SharedNoise(pull_to_rows)] if point.shares else [],
        )
