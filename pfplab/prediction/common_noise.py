"""Noise that is common to all logits. The softmax ignores it, but in float32 a large one would blur the rest.

All logits therefore lose a share of the first-ranked one's noise. That only shifts each of the points, as long as the
ranking keeps the old variances and some of that noise stays.
"""

from typing import NamedTuple

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.points import optimistic_logits
from pfplab.backend.protocol import positions

# Noise is worth removing if its variance is this many times that between the logits.
_WORTH_REMOVING = 16
# In float32 this much of its standard deviation stays, so that the Cholesky factor's first pivot is no rounding error.
_LEAST_LEFT = 2.0**-7


class CommonNoise(NamedTuple):
    """What the covariance of Gaussian logits can lose.

    Attributes
    ----------
    between : Tensor of shape (batch, 1)
        The variance of the first-ranked logit's difference from its likely rivals.
    of_columns, of_rows : Tensor of shape (batch, classes)
        Entry (i, j) loses ``of_columns[j] + of_rows[i]``. Both are zero where the common noise is small.
    """

    between: Tensor
    of_columns: Tensor
    of_rows: Tensor

    @classmethod
    def of(cls, ops: Backend, logits: Moments) -> "CommonNoise":
        """For `logits` with a covariance."""
        scores, var = ops.store(optimistic_logits(ops, logits)), ops.store(ops.diagonal(logits.cov))
        first = ops.argsort(ops.store(-scores))[:, :1]
        is_first, with_first = positions(ops, scores) == first, ops.store(ops.take(logits.cov, first)[:, 0])
        of_first = ops.sum(ops.where(is_first, var, 0.0), (1,))[:, None]

        rivals = ops.where(is_first, ops.min(scores, (1,))[:, None], scores)
        weights = ops.where(is_first, 0.0, ops.exp(rivals - ops.max(rivals, (1,))[:, None]))
        of_differences = (var - with_first) - (with_first - of_first)
        between = ops.store((ops.dot(weights, of_differences) / ops.sum(weights, (1,)))[:, None])

        left = ops.sqrt(ops.maximum(between, 0.0) / ops.maximum(of_first, ops.tiny))
        left = ops.maximum(left, _LEAST_LEFT) if ops.single_precision else left
        share = ops.store(ops.where(of_first > _WORTH_REMOVING * between, 1 - left, 0.0))
        of_columns = ops.store(share * with_first)
        return cls(between, of_columns, ops.store(of_columns - share * share * of_first))

    def removed_from(self, cov: Tensor, rows: slice = slice(None)) -> Tensor:
        """These `rows` of the covariance that is left."""
        return cov[:, rows] - self.of_columns[:, None] - self.of_rows[:, rows, None]
