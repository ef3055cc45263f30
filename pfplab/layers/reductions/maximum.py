"""Rules for the maximum of Gaussians along the last axis."""

import functools
import math
from collections.abc import Callable

import numpy as np

from pfplab.backend import Backend, Tensor

# The quadrature follows an input this many standard deviations up and down. Upwards a far tail can
# be all the variance there is. Downwards the leader's own spread dwarfs what is cut off.
_REACH_UP, _REACH_DOWN = 8.0, 6.0
# Its nodes come this close to the start of their interval, as a share of the interval's length.
_FINEST = 1e-9

#: The value of padded cells. Infinity would give NaN where two of them meet.
NEVER_WINS = -1e38

_LOGISTIC_SCALE = math.sqrt(3) / math.pi  # of the logistic distribution with unit variance
_HOPELESS = 60.0  # log odds against an input at which it is left out; float32 holds their exponential


def fold_as_tree(ops: Backend, merge: Callable[..., tuple[Tensor, ...]], *parts: Tensor) -> tuple[Tensor, ...]:
    """Merge neighbours along the last axis until one is left; an odd one out waits at the end.

    `merge` takes the `parts` of the left neighbour and then those of the right one.
    """
    while (length := parts[0].shape[-1]) > 1:
        left = (part[..., 0 : length - 1 : 2] for part in parts)
        right = (part[..., 1::2] for part in parts)
        merged = merge(*left, *right)
        if length % 2:
            merged = tuple(ops.concat([new, old[..., -1:]], -1) for new, old in zip(merged, parts, strict=True))
        parts = merged
    return tuple(part[..., 0] for part in parts)


def tree_slopes(
    ops: Backend, merge: Callable[..., tuple[Tensor, ...]], slopes: Callable[..., tuple[Tensor, Tensor]], *parts: Tensor
) -> Tensor:
    """The slope of `fold_as_tree` by each entry. `slopes` takes what `merge` takes, and gives those of one merge."""
    if (length := parts[0].shape[-1]) == 1:
        return 0 * parts[0] + 1
    pairs = (*(part[..., 0 : length - 1 : 2] for part in parts), *(part[..., 1::2] for part in parts))
    merged = merge(*pairs)
    if length % 2:
        merged = tuple(ops.concat([new, old[..., -1:]], -1) for new, old in zip(merged, parts, strict=True))
    above = tree_slopes(ops, merge, slopes, *merged) if length > 2 else None
    both = ops.concat(
        [(each if above is None else each * above[..., : length // 2])[..., None] for each in slopes(*pairs)], -1
    )
    both = ops.reshape(both, (*both.shape[:-2], length - length % 2))
    return ops.concat([both, above[..., -1:]], -1) if above is not None and length % 2 else both


def win_chances(ops: Backend, mean: Tensor, var: Tensor) -> Tensor:
    """Each input's chance of being the largest in `clark_tree`, which is the maximum's expected slope."""

    def chances(mean1: Tensor, var1: Tensor, mean2: Tensor, var2: Tensor) -> tuple[Tensor, Tensor]:
        gap = mean1 - mean2
        tail = ops.overtaking(gap, var1 + var2)[2]
        return ops.where(gap > 0, 1 - tail, tail), ops.where(gap > 0, tail, 1 - tail)

    return tree_slopes(ops, ops.gaussian_max, chances, mean, var)


def clark_tree(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """Clark's (1961) maximum of two, folded as a tree. Exact for two inputs, approximate for more."""
    return fold_as_tree(ops, ops.gaussian_max, mean, var)


def correlated_maximum(
    ops: Backend, mean1: Tensor, rest1: Tensor, factors1: Tensor, mean2: Tensor, rest2: Tensor, factors2: Tensor
) -> tuple[Tensor, ...]:
    """Clark's maximum of two inputs, each a mean, independent noise of variance `rest`, and shared `factors`.

    It is the larger input plus the ReLU of the gap to it. Each input passes on its noise as often as it wins.
    """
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


def clark_sequence(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """Clark's maximum of two, folded from the first input to the last."""
    so_far = mean[..., :1], var[..., :1]
    for i in range(1, mean.shape[-1]):
        # Indexing ends a compiled loop. One loop for the whole chain would take minutes to compile.
        merged = ops.gaussian_max(so_far[0][..., 0], so_far[1][..., 0], mean[..., i], var[..., i])
        so_far = merged[0][..., None], merged[1][..., None]
    return tuple(part[..., 0] for part in so_far)


def largest_mean(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """The input with the largest mean, and the first of several."""

    def merge(mean1: Tensor, var1: Tensor, mean2: Tensor, var2: Tensor) -> tuple[Tensor, Tensor]:
        return ops.maximum(mean1, mean2), ops.where(mean1 < mean2, var2, var1)

    return fold_as_tree(ops, merge, mean, var)


def shekhovtsov_flach(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """Shekhovtsov and Flach's (2019) mixture of the inputs, each given that it wins.

    With c = π/√3, H the binary entropy and σ the sigmoid::

        qᵢ ∝ 1/Σⱼ exp(c·(mⱼ - mᵢ)/√(vᵢ + vⱼ))        wᵢ = mᵢ + √vᵢ·H(qᵢ)/(c·qᵢ)
        m' = Σ qᵢwᵢ        v' = Σ vᵢ·σ(-1.33751 + 0.886763·logit qᵢ) + qᵢ·(wᵢ - m')²
    """
    top = ops.max(mean, (-1,))
    chance = _logistic_chances(ops, mean, var)
    contends = chance > 0
    wins = ops.where(contends, chance, 0.5)
    loses = 1 - wins
    # Stacked, the logarithms get a compiled loop of their own. One loop for everything is slow to compile.
    logs = ops.log(ops.concat([wins[..., None], ops.where(loses > 0, loses, math.exp(-_HOPELESS))[..., None]], -1))
    log_wins, log_loses = logs[..., 0], logs[..., 1]
    # Dividing by 1 - loses instead of by wins cancels the rounding of a small chance.
    surprise = ops.where(loses < 1, loses * log_loses / ops.where(loses < 1, loses - 1, 1.0), 1.0) - log_wins
    winning = ops.where(contends, mean - top[..., None], 0.0) + ops.sqrt(var) * surprise * _LOGISTIC_SCALE
    lift = ops.sum(chance * winning, (-1,))
    within = ops.where(contends, var, 0.0) / (1 + ops.exp(1.33751 - 0.886763 * (log_wins - log_loses)))
    between = winning - lift[..., None]
    return top + lift, ops.sum(within + chance * between * between, (-1,))


def _logistic_chances(ops: Backend, mean: Tensor, var: Tensor) -> Tensor:
    """Each input's chance of being the largest, were the differences logistic."""
    behind = mean[..., None, :] - mean[..., :, None]
    scale = ops.sqrt(var[..., None, :] + var[..., :, None]) * _LOGISTIC_SCALE
    close = ops.abs(behind) < _HOPELESS * scale
    decided = ops.where(behind > 0, _HOPELESS, ops.where(behind < 0, -_HOPELESS, 0.0))
    log_odds = ops.where(close, ops.where(close, behind, 0.0) / ops.where(close, scale, 1.0), decided)
    weight = ops.where(ops.max(log_odds, (-1,)) < _HOPELESS, 1 / ops.sum(ops.exp(log_odds), (-1,)), 0.0)
    return weight / ops.sum(weight, (-1,))[..., None]


def exact_maximum(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """The true moments, by quadrature of the maximum's distribution function F(y) = Π Φ((y - mᵢ)/√vᵢ).

    The moments about the largest mean are integrals of 1 - F above it, and of F below it down to
    the floor that some input is sure to exceed. A narrow input can shape F only close to the lower
    end of either interval, on its own scale. So nodes that crowd geometrically towards those ends
    resolve all inputs at once, however much their variances differ.
    """
    top = ops.max(mean, (-1,))
    gap, std = top[..., None] - mean, ops.sqrt(var)
    height = ops.max(_REACH_UP * std - gap, (-1,))[..., None]
    depth = 0 - ops.max(0 - gap - _REACH_DOWN * std, (-1,))[..., None]
    nodes, weights = map(ops.constant, _graded_nodes(mean.shape[-1]))

    rise = height * nodes
    exceeds = _tail(ops, gap[..., None, :] + rise[..., None], std[..., None, :])
    (above,) = fold_as_tree(ops, lambda p, q: (p + q * (1 - p),), exceeds)  # 1 - F would round a far tail away

    excess = (gap - depth)[..., None, :] + (depth * nodes)[..., None]
    tail = _tail(ops, ops.where(excess < 0, 0 - excess, excess), std[..., None, :])  # abs has no slope at zero
    (below,) = fold_as_tree(ops, lambda p, q: (p * q,), ops.where(excess < 0, tail, 1 - tail))

    above, below = above * weights * height, below * weights * depth
    lift = ops.sum(above - below, (-1,))
    square = 2 * ops.sum(above * rise + below * depth * (1 - nodes), (-1,))
    return top + lift, ops.maximum(square - lift * lift, 0.0)


def _tail(ops: Backend, distance: Tensor, std: Tensor) -> Tensor:
    """Φ(-distance/std) for a distance that is not negative, and zero out of reach or without spread."""
    near = distance < min(_REACH_UP, ops.tail_limit) * std
    tail, _ = ops.normal_tail(ops.where(near, distance, 0.0) / ops.where(std > 0, std, 1.0))
    return ops.where(near, tail, 0.0)


def _node_count(inputs: int) -> int:
    """The maximum of more inputs is narrower, and needs closer nodes."""
    return 96 + 16 * inputs.bit_length()


@functools.cache
def _graded_nodes(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on (0, 1): Gauss-Legendre in the logarithm, and one node for what is left at zero."""
    roots, weights = np.polynomial.legendre.leggauss(_node_count(inputs) - 1)
    nodes = _FINEST ** ((1 + roots) / 2)
    return np.append(nodes, _FINEST / 2), np.append(weights * nodes * -math.log(_FINEST) / 2, _FINEST)


#: Each rule takes (ops, mean, var) and gives the maximum's mean and variance, without the last axis.
MAX_RULES: dict[str, Callable[[Backend, Tensor, Tensor], tuple[Tensor, ...]]] = {
    "clark": clark_tree,
    "clark-sequential": clark_sequence,
    "largest-mean": largest_mean,
    "shekhovtsov-flach": shekhovtsov_flach,
    "exact": exact_maximum,
}


def entries_per_input(rule: str, inputs: int) -> int:
    """How many times larger than its input a rule's largest array is."""
    return {"shekhovtsov-flach": inputs, "exact": _node_count(inputs)}.get(rule, 1)
