"""Importance sampling of the softmax: each class moves the points to where it can win, and weights them back.

Class c tilts the Gaussian by exp(t·y), where y is its logit less the average logit under the mean softmax. While the
class is unlikely, p grows as exp(y), and t = 1 is ideal. t is less where the class wins before that. All the moved
softmaxes together cost one matrix product.

The axes and the words are those of `pfplab.prediction.expected_softmax`. Logits are measured from the leader's, which
keeps every small quantity accurate relative to itself.
"""

from typing import NamedTuple, cast

from scipy.special import ndtri

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.protocol import positions
from pfplab.chunks import FITS_CACHE, chunks_within

# No logit moves further than this against another, so that float32 holds the exponential of the move.
_LONGEST_MOVE = 72.0
# A tail is resolved while about this many points fall into it.
_POINTS_IN_A_TAIL = 16
# float32 holds a mean probability above this.
_RAREST = 1e-30


class MovedMeans(NamedTuple):
    """What each class finds at its own points, as (batch, classes). p is the class's probability.

    Attributes
    ----------
    own_gap : Tensor
        A part of log p that is kept apart, where it would round the rest.
    log_mean, log_own : Tensor
        log E[p] and E[p·log p]/E[p], both less `own_gap`.
    loss : Tensor
        E[p·`leader_loss`]/E[p].
    var : Tensor
        The variance of log p, to first order.
    missed : Tensor
        Roughly the information that lies beyond the points, because the move was cut short.
    """

    own_gap: Tensor
    log_mean: Tensor
    log_own: Tensor
    loss: Tensor
    var: Tensor
    missed: Tensor


def moved_means(ops: Backend, logits: Moments, gaps: Tensor, leader: Tensor, offsets: Tensor) -> MovedMeans:
    """For Gaussian `logits` whose points lie `offsets` from the mean. `leader` is 1 where the first gap is zero."""
    points, classes = _Points(ops, logits, gaps, leader, offsets), gaps.shape[1]
    # A few classes at a time and in place: in NumPy, fresh memory costs more than the arithmetic on it.
    blocks = [points.means(rows) for rows in chunks_within(classes, classes, 2 * FITS_CACHE)]
    return blocks[0] if len(blocks) == 1 else MovedMeans(*(ops.concat(parts, 1) for parts in zip(*blocks, strict=True)))


def leader_loss(ops: Backend, q: Tensor, log_rest: Tensor) -> Tensor:
    """1 + (1 - q)·log(1 - q)/q, given that logarithm. A series serves where the two terms cancel."""
    series = q * (1 / 30)
    for coefficient in (1 / 20, 1 / 12, 1 / 6, 1 / 2):
        series += coefficient
        series *= q
    return ops.where(q < 0.1, series, 1 + (1 - q) * log_rest / ops.maximum(q, 0.1))


def over_points(ops: Backend, x: Tensor) -> Tensor:
    """The mean over the last axis."""
    return ops.sum(x, (len(x.shape) - 1,)) * (1 / x.shape[-1])


class _Move(NamedTuple):
    """How some classes move the points.

    Row c of `shifts` is added to the logits. Its least entry is zero, and it has `own_shift` for c and `leader_shift`
    for the leader. At each point, the density of the logits over that of the moved ones has the logarithm
    `log_weights` - `tilt`²·`var`/2.
    """

    shifts: Tensor
    own_shift: Tensor
    leader_shift: Tensor
    log_weights: Tensor
    tilt: Tensor
    var: Tensor
    missed: Tensor


class _Points:
    """The softmax at the points before any move."""

    def __init__(self, ops: Backend, logits: Moments, gaps: Tensor, leader: Tensor, offsets: Tensor) -> None:
        self._ops, self._logits, self._gaps, self._leader = ops, logits, gaps, leader
        var, rivals = logits.var if logits.cov is None else ops.diagonal(logits.cov), 1 - leader

        # The winner is seldom below this floor. Measured from there, the contenders keep their differences in float32.
        floor = ops.max(logits.mean - 4 * ops.sqrt(ops.maximum(var, 0.0)), (1,))
        values = ops.store(ops.store(logits.mean - floor[:, None])[:, :, None] + offsets)
        self._log_powers = values = ops.store(values - ops.max(values, (1,))[:, None])
        self._top, self._powers = -ops.matmul(leader[:, None], values), ops.exp(values)
        total = ops.sum(self._powers, (1,))[:, None]
        self._shares = ops.store(1 / (total * offsets.shape[2]))  # turn powers into a point's part of a mean
        self._probs = ops.store(ops.dot(self._powers, self._shares))
        self._behind = over_points(ops, self._top + ops.log(total)) - gaps
        self._rival_powers = ops.store(self._powers * rivals[:, :, None])
        self._offsets = ops.store(offsets - ops.matmul(leader[:, None], offsets))
        self._average_offset = ops.matmul(self._probs[:, None], self._offsets)

        # Each logit's covariance with the leader's, and with the average logit less the leader's.
        with_leader, of_rivals = self._times_cov(leader), ops.store(self._probs * rivals)
        with_average = self._times_cov(of_rivals) - ops.sum(of_rivals, (1,))[:, None] * with_leader
        with_average = ops.store(with_average - self._of_leader(with_average))
        self._cov_with_average = ops.store(with_leader + with_average)
        self._own_direction = ops.store(var - with_leader) - with_average
        self._leader_direction = ops.store(with_leader - self._of_leader(with_leader))

        # The variances of each logit less the leader's, and less the average logit.
        from_leader = ops.store(var - with_leader) - self._leader_direction
        self._var = ops.maximum(from_leader - 2 * with_average + ops.dot(of_rivals, with_average)[:, None], 0.0)
        self._is_narrow = from_leader < 1

    def means(self, rows: slice) -> MovedMeans:
        """Those of the classes in `rows`. Here, row c of a tensor holds the points as class c has moved them."""
        ops, move, top, is_narrow = self._ops, self._move(rows), self._top, self._is_narrow[:, rows]
        leader_shift = move.leader_shift[:, :, None]
        rivals_sum = ops.matmul(ops.exp(move.shifts), self._rival_powers)
        total = rivals_sum + ops.exp(leader_shift) * ops.exp(-top)
        own_gap = ops.where(is_narrow, self._gaps[:, rows], 0.0) + (move.own_shift - move.leader_shift)
        log_own = ops.where(is_narrow[:, :, None], self._offsets[:, rows] - top, self._log_powers[:, rows])
        log_share = leader_shift - ops.log(total)
        log_own += log_share
        loss = leader_loss(ops, rivals_sum / total, log_share - top)

        log_mass = log_own + move.log_weights
        peak = ops.max(log_mass, (2,))
        log_mass -= peak[:, :, None]
        mass = ops.exp(log_mass)
        mean_mass = over_points(ops, mass)
        log_mean = peak + ops.log(mean_mass) - 0.5 * move.tilt * move.tilt * move.var
        log_own, loss = (ops.dot(mass, values) / (mean_mass * mass.shape[2]) for values in (log_own, loss))
        return MovedMeans(own_gap, log_mean, log_own, loss, move.var, move.missed)

    def _move(self, rows: slice) -> _Move:
        ops, probs, behind = self._ops, self._probs[:, rows], self._behind[:, rows]
        # Each logit's covariance with y, up to a constant in each row, which the softmax ignores.
        directions = ops.store(self._cov(rows) - self._cov_with_average[:, None])
        own, leaders, var = self._own_direction[:, rows], self._leader_direction[:, rows], self._var[:, rows]
        centred, std = self._offsets[:, rows] - self._average_offset, ops.sqrt(var)

        # A class that rises with others never wins alone. Where the points reach its bulk, they show how far to move.
        seen = ops.maximum(ops.dot(self._powers[:, rows] * centred, self._shares) / ops.maximum(probs, _RAREST), 0.0)
        farthest = ops.where(probs > _RAREST, seen + 10 * ops.maximum(seen - 1.5 * std, 0.0), var)
        wanted = ops.minimum(ops.minimum(behind, var), farthest) / ops.maximum(var, ops.tiny)
        below = -ops.min(directions, (2,))
        spread = ops.max(directions, (2,)) + below
        tilt = ops.store(ops.minimum(wanted, _LONGEST_MOVE / ops.maximum(spread, _LONGEST_MOVE)))

        cut_short = (wanted - tilt) * std > float(ndtri(1 - _POINTS_IN_A_TAIL / centred.shape[2]))
        missed = ops.where(cut_short, ops.exp(wanted * (0.5 * wanted * var - behind)), 0.0)
        directions += below[:, :, None]
        directions *= tilt[:, :, None]
        log_weights = -tilt[:, :, None] * centred
        return _Move(directions, (own + below) * tilt, (leaders + below) * tilt, log_weights, tilt, var, missed)

    def _cov(self, rows: slice) -> Tensor:
        if self._logits.cov is not None:
            return self._logits.cov[:, rows]
        at = positions(self._ops, self._gaps)
        return self._ops.where(at[:, rows, None] == at[:, None], cast(Tensor, self._logits.var)[:, None], 0.0)

    def _times_cov(self, x: Tensor) -> Tensor:
        var, cov = self._logits.var, self._logits.cov
        return x * var if cov is None else self._ops.matmul(x[:, None], cov)[:, 0]

    def _of_leader(self, x: Tensor) -> Tensor:
        return self._ops.sum(self._leader * x, (1,))[:, None]
