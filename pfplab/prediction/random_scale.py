"""A random factor on all of a classifier's logits, on any backend.

A ReLU network passes a positive factor straight through, so part of dropout's noise multiplies all logits together.
That factor is never negative. One Gaussian gives it a tail that flips the class, and overstates the mutual information.

So the logits, less their average, are taken as r·u: r is log-normal with mean 1 and variance s², and u ~ N(m, U) is
independent of it. They keep their mean m and their covariance C with U = (C - s²·m·mᵀ)/(1 + s²), which allows
s² ≤ 1/(mᵀC⁻¹m). A network's *scale share* is the part of that bound which s² takes::

    1/s² = mᵀC⁻¹m/share + 1

The last term keeps s² below 1 where the means vanish in the noise.
"""

from collections.abc import Callable

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import outer

#: Gives how far equally likely Gaussian logits lie from their means, as `pfplab.backend.points.point_offsets` does.
OffsetsOf = Callable[[Backend, Moments], Tensor]

# As a mean, this ranks the scale's dimension first, where the Sobol points are spread best.
_FIRST = 1e30
# Below this, series take the place of log(1 + x) and exp(x) - 1, which float32 would round.
_SMALL = 1e-3


def scaled_offsets(ops: Backend, logits: Moments, share: float, offsets_of: OffsetsOf) -> Tensor:
    """How far equally likely logits lie from their means, as (batch, classes, points), up to a shift of all classes.

    `offsets_of` gives the same for a Gaussian. It gets u, and one more dimension for r.
    """
    k = logits.mean.shape[1]
    mean, cov = _centred(ops, logits.mean, 1), _centred(ops, _centred(ops, logits.cov, 1), 2)
    # The softmax ignores noise that shifts all logits, and with some the covariance has full rank again.
    shift = ops.store(ops.sum(ops.diagonal(cov), (1,))[:, None] / k**2)
    cov += shift[:, :, None]  # in place: in NumPy, fresh memory costs more than the arithmetic on it

    # With an edge e along m, the Cholesky factor of C + e·eᵀ gains a row. Its square is q/(1 + q) for q = eᵀC⁻¹e,
    # even if C is singular. e is as small as the shift, so that it rounds nothing of C away.
    length = ops.store(ops.dot(mean, mean)[:, None])
    edge = ops.store(mean / ops.sqrt(ops.maximum(length, ops.tiny)) * ops.sqrt(ops.maximum(shift, 0.0)))
    row = ops.cholesky(_bordered(ops, cov + outer(edge), edge, 2.0))[:, k, :k]
    square = ops.store(ops.dot(row, row)[:, None])
    part = share * shift * ops.maximum(1 - square, 0.0)
    s2 = ops.store(part / ops.maximum(length * square + part, ops.tiny))[:, :, None]

    cov -= s2 * mean[:, :, None] * mean[:, None]
    cov *= 1 / (1 + s2)
    rest = _bordered(ops, cov, 0 * mean, 1.0)
    ranked = ops.concat([mean, 0 * shift + _FIRST], 1)
    offsets = offsets_of(ops, Moments(ranked, ops.maximum(ops.diagonal(rest), 0.0), rest))
    log_var = ops.where(s2 < _SMALL, s2 * (1 - s2 / 2), ops.log(1 + s2))
    log_r = ops.sqrt(log_var) * offsets[:, k:] - 0.5 * log_var
    rise = ops.store(ops.where(ops.abs(log_r) < _SMALL, log_r * (1 + log_r / 2), ops.exp(log_r) - 1))  # r - 1
    return rise * mean[:, :, None] + (1 + rise) * offsets[:, :k]


def _centred(ops: Backend, x: Tensor, axis: int) -> Tensor:
    """`x` less its average along `axis`."""
    return ops.store(x - ops.sum(x, (axis,))[(*[slice(None)] * axis, None)] / x.shape[axis])


def _bordered(ops: Backend, matrix: Tensor, edge: Tensor, corner: float) -> Tensor:
    """Each `matrix` with its `edge` as one more row and column, which meet in the `corner`."""
    last_row = ops.concat([edge, 0 * edge[:, :1] + corner], 1)
    return ops.concat([ops.concat([matrix, edge[:, :, None]], 2), last_row[:, None]], 1)
