"""Max pooling of inputs that share noise."""

import functools

from pfplab.backend import Backend, Tensor, Window
from pfplab.covariance.factors import Factored
from pfplab.layers.reductions.maximum import NEVER_WINS, fold_as_tree


def max_pool(ops: Backend, window: Window, x: Factored) -> Factored:
    """Clark's tree for correlated inputs, over the columns and then over the rows."""
    rest = x.independent()
    parts: tuple[Tensor, ...] = (
        ops.windows(x.mean, window, NEVER_WINS),
        ops.windows(ops.abs(0 * x.mean) if rest is None else rest, window, 0.0),
        ops.windows(x.factors, window, 0.0),
    )
    for _ in ("columns", "rows"):
        parts = fold_as_tree(ops, functools.partial(_maximum, ops), *parts)
    return Factored(*parts)


def _maximum(
    ops: Backend, mean1: Tensor, rest1: Tensor, factors1: Tensor, mean2: Tensor, rest2: Tensor, factors2: Tensor
) -> tuple[Tensor, ...]:
    """The larger input plus the ReLU of the gap to it. Each input passes on its noise as often as it wins."""
    gap, apart = mean1 - mean2, factors1 - factors2
    var = rest1 + rest2 + ops.sum(apart * apart, (1,))
    rise, spread, tail = ops.overtaking(gap, var)
    first, second = ops.where(gap > 0, 1 - tail, tail), ops.where(gap > 0, tail, 1 - tail)
    nonlinear = var * ops.maximum(spread - tail * tail, 0.0)
    return (
        ops.maximum(mean1, mean2) + rise,
        first * first * rest1 + second * second * rest2 + nonlinear,
        first[:, None] * factors1 + second[:, None] * factors2,
    )
