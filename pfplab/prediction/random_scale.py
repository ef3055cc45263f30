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
from pfplab.backend.protocol import positions
from pfplab.backend.tensors import outer

#: Gives how far equally likely Gaussian logits lie from their means, as `pfplab.backend.points.point_offsets` does.
OffsetsOf = Callable[[Backend, Moments], Tensor]

# As a mean, this ranks the scale's dimension first, where the Sobol points are spread best.
_FIRST = 1e30


def scaled_offsets(ops: Backend, logits: Moments, share: float, offsets_of: OffsetsOf) -> Tensor:
    """How far equally likely logits lie from their means, as (batch, classes, points), up to a shift of all classes.

    `offsets_of` gives the same for a Gaussian. It gets u, and one more dimension for r.
    """
    k = logits.mean.shape[1]
    mean = _centred(ops, logits.mean, 1)
    last = ops.store(ops.where(positions(ops, mean) < k, 0.0, 1.0))
    cov = _centred(ops, _centred(ops, logits.cov, 1), 2)
    # The softmax ignores noise that shifts all logits, and with some the covariance has full rank again.
    shift = ops.sum(ops.diagonal(cov), (1,))[:, None, None] / k**2
    cov = ops.store(cov + shift * outer(1 - last))

    # For t ~ N(0, 1/share), the variance of t given z + m·t is s²/share. It is the last pivot of their covariance.
    joint = mean + last
    pivot = ops.cholesky(cov + joint[:, :, None] * joint[:, None] / share)[:, k, k]
    s2 = ops.store(share * pivot * pivot)[:, None, None]

    rest = (cov - s2 * mean[:, :, None] * mean[:, None]) / (1 + s2) + outer(last)
    rest = ops.store(rest)
    offsets = offsets_of(ops, Moments(mean + _FIRST * last, ops.maximum(ops.diagonal(rest), 0.0), rest))
    log_var = ops.log(1 + s2)
    r = ops.exp(ops.sqrt(log_var) * offsets[:, k:] - 0.5 * log_var)
    return (r - 1) * mean[:, :k, None] + r * offsets[:, :k]


def _centred(ops: Backend, x: Tensor, axis: int) -> Tensor:
    """`x` less its average along `axis`, and one more entry there, which is zero."""
    first = x[(*[slice(None)] * axis, slice(1))]
    average = ops.reshape(ops.sum(x, (axis,)), tuple(first.shape)) / x.shape[axis]
    return ops.store(ops.concat([x - average, 0 * first], axis))
