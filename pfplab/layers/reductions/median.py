"""The lower median along the last axis, of numbers and of independent Gaussians."""

import numpy as np

from pfplab.backend import Backend, Tensor, Window

#: The rule's grid is sinh(u) at these u: fine in the middle, and 200 scales wide for rare outliers.
GRID, _STEP = np.linspace(-6, 6, 129, retstep=True)
# The value and the square that stand for a cell, with Sheppard's correction for grouping in u.
_MIDDLES = np.sinh(GRID[1:] - _STEP / 2)
_VALUES = _MIDDLES * (1 - _STEP**2 / 24)
_SQUARES = _MIDDLES**2 * (1 - _STEP**2 / 6) - _STEP**2 / 12
# An entry narrower than half a cell is widened to that, or the result would jump as it crosses a node.
_LEAST_STD = _STEP / 2 * np.cosh(GRID)
# How many standard deviations an entry is taken to reach, when the grid is first placed.
_REACH = 6


def median(ops: Backend, x: Tensor) -> Tensor:
    """The smallest entry that at least half of the entries do not exceed."""
    ranks = ops.sum(ops.where(x[..., None, :] <= x[..., None], 1.0, 0.0), (-1,))
    candidates = ops.where(ranks >= x.shape[-1] / 2, x, ops.max(x, (-1,))[..., None])
    return -ops.max(-candidates, (-1,))


def median_moments(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
    """The median's mean and variance, by quadrature of P(median ≤ t) = P(at least half of the entries ≤ t).

    A first pass finds where the median lies and how wide it is, and a second puts the grid there.
    """
    origin, std = median(ops, mean), ops.sqrt(var)
    mean = mean - origin[..., None]
    scale = (median(ops, mean + _REACH * std) - median(ops, mean - _REACH * std)) / (2 * _REACH)
    unit = ops.where(scale > ops.tiny, scale, 1.0)[..., None]
    mean, std = mean / unit, std / unit

    rough, spread = _on_grid(ops, mean, std)
    width = ops.sqrt(spread + _STEP**2 * (1 + rough * rough))  # no less than the cell in which it was found
    fine, spread = _on_grid(ops, (mean - rough[..., None]) / width[..., None], std / width[..., None])
    return origin + scale * (rough + width * fine), (scale * width) ** 2 * spread


def _on_grid(ops: Backend, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """The moments of a median that lies near zero, on a scale near one."""
    nodes, least = ops.constant(np.sinh(GRID)[:, None]), ops.constant(_LEAST_STD[:, None])
    z = (nodes - mean[..., None, :]) / ops.maximum(std[..., None, :], least)
    tail, _ = ops.normal_tail(ops.minimum(ops.where(z > 0, z, -z), ops.tail_limit))  # abs has no gradient at zero
    above, below = ops.where(z > 0, tail, 1 - tail), ops.where(z > 0, 1 - tail, tail)
    counts = _count_distribution(ops, ops.concat([above[..., None], below[..., None]], -1))

    # Each half of the grid takes differences of its own tail, which is small there and so does not cancel.
    half, middle = (mean.shape[-1] + 1) // 2, len(GRID) // 2
    lower, upper = ops.sum(counts[..., : middle + 1, half:], (-1,)), ops.sum(counts[..., middle:, :half], (-1,))
    mass = ops.concat([lower[..., 1:] - lower[..., :-1], upper[..., :-1] - upper[..., 1:]], -1)
    first, second = (ops.sum(mass * ops.constant(values), (-1,)) for values in (_VALUES, _SQUARES))
    return first, ops.maximum(second - first * first, 0.0)


def _count_distribution(ops: Backend, counts: Tensor) -> Tensor:
    """The distribution of a sum of independent counts: (..., terms, values) are convolved as a tree."""
    while (terms := counts.shape[-2]) > 1:
        size = counts.shape[-1]
        identity = np.eye(size)
        if terms % 2:
            always_zero = 0 * counts[..., :1, :] + ops.constant(identity[0])
            counts = ops.concat([counts, always_zero], -2)
        flipped = ops.dense(counts[..., 0::2, :], ops.constant(identity[::-1]))
        sliding = Window((1, size), padding=((0, 0), (size - 1, size - 1)))
        counts = ops.sum(ops.windows(counts[..., 1::2, :], sliding, 0.0)[..., 0, :] * flipped[..., None, :], (-1,))
    return counts[..., 0, :]
