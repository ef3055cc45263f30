"""The results of quadrature as a table over the input's mean and variance, which compiled code reads instead.

Each side of each cut has a sheet of the table, for the means that are nearest to that cut. Its rows follow the
standard deviation. Its columns follow the distance from the cut: in standard deviations while the nodes reach the
cut, and beyond that as it is. The quadrature changes its course only where cells meet, so cubics suit every cell.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pfplab.backend import Backend, NumpyBackend, Tensor
from pfplab.backend.bicubic import NODES, Bicubic
from pfplab.chunks import chunks_within
from pfplab.layers.activations.quadrature import WIDEST, Function, Integrals, Quadrature, integrate, resolution

_NUMPY = NumpyBackend()
# The cells within the reach of the nodes and beyond it, and the rows.
_NEAR, _FAR, _ROWS = 22, 24, 28
# The distance and the standard deviation at the middle of their cells, in units of `Quadrature.straight`.
_MIDDLE_DISTANCE, _MIDDLE_STD = 40, 16
# A second try has this many times the cells along each axis.
_FINER = 1.5
# A table may use this share of the tolerance for compiled code. The rest is for float32.
_SHARE = 0.8
# Means that show what a function is like, also far away.
_LINE = np.r_[np.arange(-16, 16, 2.0**-7) + 2.0**-9, np.outer([-1, 1], np.geomspace(16, 1e7, 500)).ravel()]


class _Axis(NamedTuple):
    """Cells for the lengths from infinity down to zero: `far` ones down to an edge, and `near` ones of equal size.

    Infinity is at position zero, where float32 keeps the relative accuracy of what vanishes there.
    """

    far: int
    near: int
    middle: float

    @property
    def cells(self) -> int:
        return self.far + self.near

    def position(self, ops: Backend, length: Tensor, edge: Tensor) -> Tensor:
        beyond = ops.maximum(excess := length - edge, 0.0)
        return self.far * self.middle / (self.middle + beyond) + (beyond - excess) * (self.near / edge)

    def length(self, position: np.ndarray, edge: np.ndarray) -> np.ndarray:
        beyond = self.middle * (self.far / np.maximum(position, 1e-20) - 1)
        return np.where(position < self.far, edge + beyond, edge * (self.cells - position) / self.near)


class _Grid(NamedTuple):
    """Where the inputs lie in a table."""

    scheme: Quadrature
    columns: _Axis
    rows: _Axis

    @classmethod
    def of(cls, scheme: Quadrature, fineness: float) -> "_Grid":
        near, far, rows = (round(fineness * cells) for cells in (_NEAR, _FAR, _ROWS))
        columns = _Axis(far, near, _MIDDLE_DISTANCE * scheme.straight)
        return cls(scheme, columns, _Axis(rows, 1, _MIDDLE_STD * scheme.straight))

    def place(self, ops: Backend, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The sheet, and the position across its columns and its rows."""
        cuts = self.scheme.cuts
        sheet, cut, narrowest = 0.0, cuts[0], self._narrowest(cuts[0])
        for number, other in enumerate(cuts[1:], 1):
            is_nearer = mean > (cuts[number - 1] + other) / 2
            pairs = (2.0 * number, sheet), (other, cut), (self._narrowest(other), narrowest)
            sheet, cut, narrowest = (ops.where(is_nearer, *pair) for pair in pairs)
        distance, edge = mean - cut, self.scheme.reach * ops.maximum(std, narrowest)
        x, y = self.columns.position(ops, ops.abs(distance), edge), self.rows.position(ops, std, narrowest)
        return (distance > 0) + sheet, x, y

    def inputs(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and standard deviations of shape (sheets, len(x), len(y)) at these positions."""
        cuts = np.repeat(self.scheme.cuts, 2)[:, None, None]
        narrowest, sides = np.vectorize(self._narrowest)(cuts), np.resize([-1, 1], cuts.shape)
        std = np.maximum(self.rows.length(y, narrowest), 1e-6 * narrowest)
        mean = cuts + sides * self.columns.length(x[:, None], self.scheme.reach * np.maximum(std, narrowest))
        return mean, np.broadcast_to(std, mean.shape)

    def _narrowest(self, cut: float) -> float:
        """The standard deviation below which the quadrature interpolates. It varies slightly around a kink."""
        return 1.001 * resolution(_NUMPY, cut) if self.scheme.has_kinks else self.scheme.straight


class Table(NamedTuple):
    """The table of one function f.

    With s the input's standard deviation and L the rows' middle, it holds the functions a, b, c and k in::

        E[f] = k·f(m) + (s + (1 - k)·L)·a        E[f′] = b        Var[f] = s²·(b² + c²)

    So zero variance gives f itself, and no variance is negative. k is 1, except in the cells where a wide input
    smooths f's bend away, which have 0.
    """

    grid: _Grid
    bicubic: Bicubic

    def read(self, ops: Backend, function: Function, mean: Tensor, var: Tensor) -> Integrals:
        """What `integrate` gives."""
        std = ops.sqrt(var)
        shift, slope, rest, kept = ops.interpolate(self.bicubic, *self.grid.place(ops, mean, std))
        expected = kept * function(ops, mean) + (std + (1 - kept) * self.grid.rows.middle) * shift
        return Integrals(expected, var * (slope * slope + rest * rest), slope)


@dataclass(frozen=True)
class _Curve:
    """A function, known by its values. Equal layers so share one table."""

    function: Function = field(compare=False)
    scheme: Quadrature
    values: bytes


def table_for(function: Function, scheme: Quadrature) -> Table | None:
    """A table that agrees with the quadrature as compiled code must, or None."""
    with np.errstate(all="ignore"):
        values = function(_NUMPY, _LINE[:, None])
        has_channels = values.shape != (_LINE.size, 1)
        return None if has_channels or scheme.fails_from else _checked(_Curve(function, scheme, values.tobytes()))


@functools.lru_cache(16)
def _checked(curve: _Curve) -> Table | None:
    table = _fit(curve, 1)
    error = _error(curve, table)
    if _SHARE < error <= _SHARE * _FINER**4:  # a cubic's error goes with the fourth power of its cell
        table = _fit(curve, _FINER)
        error = _error(curve, table)
    return table if error <= _SHARE else None


def _fit(curve: _Curve, fineness: float) -> Table:
    grid = _Grid.of(curve.scheme, fineness)
    columns, rows = (np.arange(axis.cells)[:, None] for axis in (grid.columns, grid.rows))
    (x, across), (y, down) = (np.unique((cells + NODES).ravel(), return_inverse=True) for cells in (columns, rows))
    mean, std = grid.inputs(x, y)
    expected, var, slope = _integrals(curve, mean, std)
    rest = np.sqrt(np.maximum(var / std**2 - slope**2, 0))
    shifts = (expected - curve.function(_NUMPY, mean)) / std, expected / (std + grid.rows.middle)
    in_cells = slice(None), across.reshape(-1, 1, 4, 1), down.reshape(-1, 1, 4)
    # An input is wide from a third of the rows' middle on.
    kept = ((columns < grid.columns.far) | (0.75 * grid.rows.far <= rows.T))[:, :, None, None]
    shift = np.where(kept, *(each[in_cells] for each in shifts))
    return Table(grid, Bicubic.through(np.stack(np.broadcast_arrays(shift, slope[in_cells], rest[in_cells], kept), -1)))


def _error(curve: _Curve, table: Table) -> float:
    """The table's worst error, as a share of what compiled code may differ from the reference."""
    mean, std = _trials(table.grid)
    true, found = _integrals(curve, mean, std), table.read(_NUMPY, curve.function, mean, std**2)
    gain = min(np.abs(true.slope).max(), 1)  # a function of small values is held to as many digits
    spread = true.var + 1e-6 * (gain * std) ** 2
    # The rule's own promise is absolute, and the quadrature has used most of it.
    absolute = np.where(std**2 <= WIDEST, 2.5e-4 * np.maximum(true.var / WIDEST, 1), np.inf)
    allowed = (
        1e-3 * np.sqrt(true.var) + 1e-6 * np.maximum(np.abs(true.mean), gain / 10),
        np.minimum(1e-3 * spread, absolute),
        1e-3 * np.sqrt(spread) / std,
    )
    return float((np.abs(np.subtract(found, true)) / allowed).max())


def _trials(grid: _Grid) -> tuple[np.ndarray, np.ndarray]:
    """A column of means and one of standard deviations: amid each cell, at the table's ends, and where sheets meet."""
    cuts, ends = np.array(grid.scheme.cuts), np.geomspace(1e-5, 0.2, 7)
    x, y = (np.r_[ends, np.arange(axis.cells) + 0.5, axis.far - ends] for axis in (grid.columns, grid.rows))
    seams = np.add.outer((cuts[1:] + cuts[:-1]) / 2, [-1e-3, 1e-3])
    parts = grid.inputs(x, y), np.meshgrid(seams, np.geomspace(1e-3, 1e2, 200)), np.meshgrid(_LINE, 1e-4)
    mean, std = (np.concatenate(each, axis=None) for each in zip(*parts, strict=True))
    # Nearer to a kink, the rounding of a float32 mean counts for more than the table's error.
    distance = np.abs(mean[:, None] - cuts).min(axis=1) / grid.scheme.reach
    is_resolved = np.maximum(distance, std) > resolution(_NUMPY, mean)
    return mean[is_resolved, None], std[is_resolved, None]


def _integrals(curve: _Curve, mean: np.ndarray, std: np.ndarray) -> Integrals:
    """`integrate` on arrays of any shape, in chunks that stay in the processor's cache."""
    means, variances = mean.reshape(-1, 1), std.reshape(-1, 1) ** 2
    chunks = chunks_within(mean.size, curve.scheme.size, 1 << 14)
    parts = [integrate(_NUMPY, curve.function, curve.scheme, means[rows], variances[rows]) for rows in chunks]
    return Integrals(*np.concatenate(parts, axis=1).reshape(3, *mean.shape))
