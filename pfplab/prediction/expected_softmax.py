"""The mean softmax of Gaussian logits, and its mutual information, on any backend.

The mutual information is a sum over the classes of E[p·log(p/p̄)], where p̄ = E[p]. An unlikely class earns its term
far out in the tail, where no fixed set of points reaches. So each class has its own, from
`pfplab.prediction.moved_points`.

Tensors have the axes (batch, classes, points), or the leading ones of these. The *leader* is the class with the
largest mean, and the others are its *rivals*.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.prediction.moved_points import leader_loss, moved_means, over_points
from pfplab.prediction.random_scale import OffsetsOf, scaled_offsets

# Below this variance the second-order expansion is more accurate than float32 sums over the points.
_SMALL_VARIANCE = 1e-3
# A mutual information below this, in nats, is worth no warning.
_NEGLIGIBLE = 1e-6


class SoftmaxAverage(NamedTuple):
    """The arrays of a `Prediction`, and `unresolved`: 1 where an example's information may be far off, else 0."""

    log_probs: Tensor
    entropy: Tensor
    aleatoric: Tensor
    mutual_information: Tensor
    unresolved: Tensor


def average_softmax(ops: Backend, logits: Moments, offsets: Tensor) -> SoftmaxAverage:
    """Average over Gaussian `logits`, given their equally likely points as `offsets` from the mean."""
    gaps = logits.mean - ops.max(logits.mean, (1,))[:, None]
    leader = _first_zero(ops, gaps)
    rivals = 1 - leader
    moved = moved_means(ops, logits, gaps, leader, offsets)
    log_probs = _log_softmax(ops, moved.own_gap + moved.log_mean)
    probs = ops.exp(log_probs)
    doubt = ops.sum(rivals * probs, (1,))  # 1 - p̄ of the leader, without the cancellation
    log_lead = ops.sum(leader * log_probs, (1,))

    terms = probs * (moved.log_own + (moved.own_gap - log_probs))
    second_order = 0.5 * probs * moved.var
    of_rivals = ops.sum(rivals * ops.where(moved.var < _SMALL_VARIANCE, second_order, terms), (1,))

    # The leader earns its term where it loses, which is where the rivals' points are. With q = 1 - p their sum, its
    # p·log p is q·(`leader_loss` - 1), and q is shared out among them.
    mean_loss = leader_loss(ops, doubt, log_lead)
    losses = probs * (moved.loss - mean_loss[:, None])
    is_small = of_rivals < 0.5 * _SMALL_VARIANCE * doubt
    of_leader = ops.sum(ops.where(is_small[:, None], leader * second_order, rivals * losses), (1,))

    entropy = doubt * (1 - mean_loss) - ops.sum(rivals * probs * log_probs, (1,))
    information = ops.minimum(ops.maximum(of_rivals + of_leader, 0.0), entropy)
    unresolved = ops.where(ops.max(moved.missed, (1,)) > ops.maximum(0.1 * information, _NEGLIGIBLE), 1.0, 0.0)
    return SoftmaxAverage(log_probs, entropy, entropy - information, information, unresolved)


def average_points(ops: Backend, logits: Tensor) -> SoftmaxAverage:
    """The plain average over equally likely `logits`, in a form that keeps small uncertainties in float32."""
    log_p = ops.store(_log_softmax(ops, ops.store(logits)))
    peak = ops.max(log_p, (2,))
    log_probs = ops.store(peak + ops.log(over_points(ops, ops.exp(log_p - peak[:, :, None]))))
    probs = ops.exp(log_probs)

    # With d = log(p/p̄), the information is the mean of p̄·(d·eᵈ - eᵈ + 1). No term is negative.
    d = log_p - log_probs[:, :, None]
    series = d * d * (1 / 2 + d * (1 / 3 + d * (1 / 8 + d * (1 / 30))))
    terms = ops.where(ops.abs(d) < 0.1, series, (d - 1) * ops.exp(d) + 1)
    information = ops.sum(probs * over_points(ops, terms), (1,))

    leader = _first_zero(ops, log_probs - ops.max(log_probs, (1,))[:, None])
    doubt, log_lead = ops.sum((1 - leader) * probs, (1,)), ops.sum(leader * log_probs, (1,))
    entropy = doubt * (1 - leader_loss(ops, doubt, log_lead)) - ops.sum((1 - leader) * probs * log_probs, (1,))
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
    if scale_share and logits.cov is not None:
        return average(ops, logits.mean[:, :, None] + scaled_offsets(ops, logits, scale_share, offsets_of))
    return average_softmax(ops, logits, offsets_of(ops, logits))


def _first_zero(ops: Backend, gaps: Tensor) -> Tensor:
    """1 at each example's first gap of zero, and 0 elsewhere."""
    precedence = ops.where(gaps < 0, 0.0, ops.constant(np.arange(gaps.shape[1], 0, -1)))
    return ops.store(ops.where(precedence < ops.max(precedence, (1,))[:, None], 0.0, 1.0))


def _log_softmax(ops: Backend, logits: Tensor) -> Tensor:
    shifted = logits - ops.max(logits, (1,))[:, None]
    return shifted - ops.log(ops.sum(ops.exp(shifted), (1,)))[:, None]
