"""The mean softmax of Gaussian logits, and its mutual information, on any backend.

The mutual information is a sum over the classes of E[p·log(p/p̄)], where p̄ = E[p]. An unlikely class earns its term
far out in the tail, where no fixed set of points reaches. So each class moves the points to where it can win, and
weights them back: importance sampling. All the moved softmaxes together cost one matrix product.

Tensors have the axes (batch, classes, points), or the leading ones of these. The *leader* is the class with the
largest mean, and the others are its *rivals*.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from pfplab.backend import Backend, Moments, Tensor
from pfplab.prediction.random_scale import OffsetsOf, scaled_offsets

# No logit moves further than this against another, so that float32 holds the exponential of the move.
_LONGEST_MOVE = 72.0
# Below this variance the second-order expansion is more accurate than float32 sums over the points.
_SMALL_VARIANCE = 1e-3
# A tail is resolved while about this many points fall into it.
_POINTS_IN_A_TAIL = 16
# float32 holds a mean probability above this.
_RAREST = 1e-30
# A mutual information below this, in nats, is worth no warning.
_NEGLIGIBLE = 1e-6


class SoftmaxAverage(NamedTuple):
    """The arrays of a `Prediction`, and `unresolved`: 1 where an example's information may be far off, else 0."""

    log_probs: Tensor
    entropy: Tensor
    aleatoric: Tensor
    mutual_information: Tensor
    unresolved: Tensor


def average_softmax(ops: Backend, mean: Tensor, cov: Tensor, offsets: Tensor) -> SoftmaxAverage:
    """Average over N(mean, cov), given its equally likely points as their `offsets` from the mean."""
    # The winner is seldom below this floor. Measured from there, the contenders keep their differences in float32.
    floor = ops.max(mean - 4 * ops.sqrt(ops.maximum(ops.diagonal(cov), 0.0)), (1,))
    logits = ops.store(ops.store(mean - floor[:, None])[:, :, None] + offsets)
    log_powers = ops.store(logits - ops.max(logits, (1,))[:, None])

    # All else is measured from the leader. That keeps every small quantity accurate relative to itself.
    gaps = mean - ops.max(mean, (1,))[:, None]
    leader = _first_zero(ops, gaps)
    rivals = 1 - leader
    offsets = ops.store(offsets - ops.matmul(leader[:, None], offsets))
    cov = cov - ops.matmul(leader[:, None], cov)
    cov = ops.store(cov - ops.matmul(cov, leader[:, :, None]))
    top, powers = -ops.matmul(leader[:, None], log_powers)[:, 0], ops.exp(log_powers)
    moves = _moves(ops, gaps, cov, offsets, powers, top)

    # From here on, row c holds the points as class c has moved them.
    rivals_sum = ops.matmul(ops.exp(moves.shifts), ops.store(powers * rivals[:, :, None]))
    total = rivals_sum + ops.exp(moves.leader_shift)[:, :, None] * ops.exp(-top)[:, None]
    log_leader = (moves.leader_shift[:, :, None] - top[:, None]) - ops.log(total)
    # `log_own` is log p of the row's own class, less `own_gap`. That holds the gap where it would round the offsets.
    is_narrow = ops.diagonal(cov) < 1
    own_gap = ops.where(is_narrow, gaps, 0.0) + (ops.diagonal(moves.shifts) - moves.leader_shift)
    log_own = ops.where(is_narrow[:, :, None], offsets - top[:, None], log_powers)
    log_own = log_own + (moves.leader_shift[:, :, None] - ops.log(total))

    log_mass = log_own + moves.log_weights
    peak = ops.max(log_mass, (2,))
    mass = ops.exp(log_mass - peak[:, :, None])
    mean_mass = _over_points(ops, mass)
    log_mean = peak + ops.log(mean_mass)
    log_probs = _log_softmax(ops, own_gap + log_mean)
    probs = ops.exp(log_probs)
    doubt = ops.sum(rivals * probs, (1,))  # 1 - p̄ of the leader, without the cancellation
    log_lead = ops.sum(leader * log_probs, (1,))

    def weighted_by_probability(values: Tensor) -> Tensor:
        """E[p·values] for each row's class."""
        return probs * _over_points(ops, mass * values) / mean_mass

    terms = weighted_by_probability(log_own) + probs * (own_gap - log_probs)
    second_order = 0.5 * probs * moves.var
    of_rivals = ops.sum(rivals * ops.where(moves.var < _SMALL_VARIANCE, second_order, terms), (1,))

    # The leader earns its term where it loses, which is where the rivals' points are. With q = 1 - p their sum, its
    # p·log p is q·(`_loss` - 1), and q is shared out among them.
    mean_loss = _loss(ops, doubt, log_lead)
    losses = weighted_by_probability(_loss(ops, rivals_sum / total, log_leader)) - probs * mean_loss[:, None]
    is_small = of_rivals < 0.5 * _SMALL_VARIANCE * doubt
    of_leader = ops.sum(ops.where(is_small[:, None], leader * second_order, rivals * losses), (1,))

    entropy = doubt * (1 - mean_loss) - ops.sum(rivals * probs * log_probs, (1,))
    information = ops.minimum(ops.maximum(of_rivals + of_leader, 0.0), entropy)
    unresolved = ops.where(moves.missed > ops.maximum(0.1 * information, _NEGLIGIBLE), 1.0, 0.0)
    return SoftmaxAverage(log_probs, entropy, entropy - information, information, unresolved)


def average_points(ops: Backend, logits: Tensor) -> SoftmaxAverage:
    """The plain average over equally likely `logits`, in a form that keeps small uncertainties in float32."""
    log_p = ops.store(_log_softmax(ops, logits))
    peak = ops.max(log_p, (2,))
    log_probs = ops.store(peak + ops.log(_over_points(ops, ops.exp(log_p - peak[:, :, None]))))
    probs = ops.exp(log_probs)

    # With d = log(p/p̄), the information is the mean of p̄·(d·eᵈ - eᵈ + 1). No term is negative.
    d = log_p - log_probs[:, :, None]
    series = d * d * (1 / 2 + d * (1 / 3 + d * (1 / 8 + d * (1 / 30))))
    terms = ops.where(ops.abs(d) < 0.1, series, (d - 1) * ops.exp(d) + 1)
    information = ops.sum(probs * _over_points(ops, terms), (1,))

    leader = _first_zero(ops, log_probs - ops.max(log_probs, (1,))[:, None])
    doubt, log_lead = ops.sum((1 - leader) * probs, (1,)), ops.sum(leader * log_probs, (1,))
    entropy = doubt * (1 - _loss(ops, doubt, log_lead)) - ops.sum((1 - leader) * probs * log_probs, (1,))
    information = ops.minimum(information, entropy)
    return SoftmaxAverage(log_probs, entropy, entropy - information, information, 0 * entropy)


def average_gaussian(
    ops: Backend,
    logits: Moments,
    scale_share: float,
    offsets_of: OffsetsOf,
    average: Callable[[Backend, Tensor], SoftmaxAverage] = average_points,
) -> SoftmaxAverage:
    """Average over Gaussian `logits` at the points of `offsets_of`. With a random scale, that is a plain `average`."""
    mean, var, cov = ops.store(logits.mean), logits.var, None if logits.cov is None else ops.store(logits.cov)
    logits = Moments(mean, var, cov)
    if scale_share and cov is not None:
        return average(ops, ops.store(mean[:, :, None] + scaled_offsets(ops, logits, scale_share, offsets_of)))
    cov = ops.store(cast(Tensor, var)[:, :, None] * ops.constant(np.eye(mean.shape[1]))) if cov is None else cov
    return average_softmax(ops, mean, cov, offsets_of(ops, logits))


class _Moves(NamedTuple):
    """How each class c moves the points.

    Attributes
    ----------
    shifts : Tensor of shape (batch, classes, classes)
        Row c is added to the logits. Its least entry is zero.
    leader_shift : Tensor of shape (batch, classes)
        The leader's entry of each row.
    log_weights : Tensor of shape (batch, classes, points)
        The density of the logits over that of the moved ones.
    var : Tensor of shape (batch, classes)
        The variance of log p, to first order.
    missed : Tensor of shape (batch,)
        Roughly the information that lies beyond the points, because a move was cut short.
    """

    shifts: Tensor
    leader_shift: Tensor
    log_weights: Tensor
    var: Tensor
    missed: Tensor


def _moves(ops: Backend, gaps: Tensor, cov: Tensor, offsets: Tensor, powers: Tensor, top: Tensor) -> _Moves:
    """Tilt the Gaussian by exp(t·y), where y is a class's logit less the average logit under the mean softmax.

    While the class is unlikely, p grows as exp(y), and t = 1 is ideal. t is less where the class wins before that.
    """
    total = ops.sum(powers, (1,))
    each = powers * ops.store(1 / total)[:, None]
    probs = _over_points(ops, each)
    behind = _over_points(ops, top + ops.log(total))[:, None] - gaps

    directions = ops.store(cov - ops.matmul(probs[:, None], cov))
    var = ops.maximum(ops.diagonal(directions) - ops.matmul(directions, probs[:, :, None])[:, :, 0], 0.0)
    centred, std = offsets - ops.matmul(probs[:, None], offsets), ops.sqrt(var)
    # A class that rises with others never wins alone. Where the points reach its bulk, they show how far to move.
    seen = ops.maximum(_over_points(ops, each * centred) / ops.maximum(probs, _RAREST), 0.0)
    farthest = ops.where(probs > _RAREST, seen + 10 * ops.maximum(seen - 1.5 * std, 0.0), var)
    wanted = ops.minimum(ops.minimum(behind, var), farthest) / ops.maximum(var, ops.tiny)
    below = ops.max(-directions, (2,))  # the leader's own direction is zero
    spread = ops.max(directions, (2,)) + below
    tilt = ops.store(ops.minimum(wanted, _LONGEST_MOVE / ops.maximum(spread, _LONGEST_MOVE)))

    log_weights = -tilt[:, :, None] * centred - (0.5 * tilt * tilt * var)[:, :, None]
    cut_short = (wanted - tilt) * std > float(ndtri(1 - _POINTS_IN_A_TAIL / offsets.shape[2]))
    missed = ops.where(cut_short, ops.exp(wanted * (0.5 * wanted * var - behind)), 0.0)
    shifts = ops.store((directions + below[:, :, None]) * tilt[:, :, None])
    return _Moves(shifts, below * tilt, log_weights, var, ops.max(missed, (1,)))


def _loss(ops: Backend, q: Tensor, log_rest: Tensor) -> Tensor:
    """1 + (1 - q)·log(1 - q)/q, given that logarithm. A series serves where the two terms cancel."""
    series = q * (1 / 2 + q * (1 / 6 + q * (1 / 12 + q * (1 / 20 + q * (1 / 30)))))
    return ops.where(q < 0.1, series, 1 + (1 - q) * log_rest / ops.maximum(q, 0.1))


def _first_zero(ops: Backend, gaps: Tensor) -> Tensor:
    """1 at each example's first gap of zero, and 0 elsewhere."""
    precedence = ops.where(gaps < 0, 0.0, ops.constant(np.arange(gaps.shape[1], 0, -1)))
    return ops.store(ops.where(precedence < ops.max(precedence, (1,))[:, None], 0.0, 1.0))


def _log_softmax(ops: Backend, logits: Tensor) -> Tensor:
    shifted = logits - ops.max(logits, (1,))[:, None]
    return shifted - ops.log(ops.sum(ops.exp(shifted), (1,)))[:, None]


def _over_points(ops: Backend, x: Tensor) -> Tensor:
    """The mean over the last axis."""
    return ops.sum(x, (len(x.shape) - 1,)) * (1 / x.shape[-1])
