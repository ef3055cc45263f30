"""A fixed sparse matrix whose entries lie along a line, applied to one axis at a cost that its width sets."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pfplab.backend.protocol import Backend
from pfplab.backend.tensors import Tensor
from pfplab.backend.transposes import padded
from pfplab.backend.window import Window


@dataclass(frozen=True)
class Band:
    """A matrix of `length` rows as `blocks` of (count, rows, columns).

    The first block starts at column `start`, and each of the others `step` columns after the one before it.
    """

    blocks: np.ndarray
    start: int
    step: int
    length: int

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> "Band":
        """The narrowest band of a matrix of `shape`. `values` that share their row and their column add up."""
        rows, columns, values = (each[values != 0] for each in (rows, columns, values))

        def offsets(slope: Fraction) -> np.ndarray:
            return columns - rows // slope.denominator * slope.numerator

        # Small blocks drift away from the line, and large ones are wide.
        slopes = (Fraction(shape[1], shape[0]).limit_denominator(2**bits) for bits in range(shape[0].bit_length() + 1))
        slope = min(filter(None, slopes), key=lambda each: np.ptp(offsets(each)))
        height, places = slope.denominator, offsets(slope)
        blocks = np.zeros((-(-shape[0] // height), height, np.ptp(places) + 1))
        np.add.at(blocks, (rows // height, rows % height, places - places.min()), values)
        return cls(blocks, int(places.min()), slope.numerator, shape[0])

    def apply(self, ops: Backend, x: Tensor, axis: int, power: int = 1) -> Tensor:
        """The product of the matrix, with its entries to this `power`, and `x` along `axis`."""
        (count, height, width), (before, after) = self.blocks.shape, (x.shape[:axis], x.shape[axis + 1 :])
        lines = ops.reshape(x, (x.shape[0], math.prod(before[1:]), x.shape[axis], math.prod(after)))
        lines = padded(ops, lines, 2, -self.start, self.start + (count - 1) * self.step + width - x.shape[axis])
        cells = ops.transpose(ops.windows(lines, Window((width, 1), (self.step, 1)), 0.0)[..., 0], (0, 1, 2, 4, 3))
        out = ops.matmul(ops.constant(self.blocks[None, None] ** power), cells)
        out = ops.reshape(out, (*lines.shape[:2], count * height, lines.shape[3]))[:, :, : self.length]
        return ops.reshape(out, (*before, self.length, *after))
