"""The covariance matrices of a batch of vectors, of shape (batch, n, n)."""

import numpy as np

from pfplab.backend.protocol import Backend
from pfplab.backend.tensors import Moments, Tensor
from pfplab.checks import check_size


def covariance_of(ops: Backend, x: Moments) -> Tensor:
    """`x.cov`, or else the diagonal matrix of the variances. An example that is one number counts as a vector."""
    if x.cov is not None:
        return x.cov
    var: Tensor = x.var if len(x.mean.shape) > 1 else ops.reshape(x.var, (x.mean.shape[0], 1))
    return _identity(ops, var.shape[1]) * var[:, None, :]


def with_covariance(ops: Backend, x: Moments, cov: Tensor | None) -> Moments:
    """`x` with `cov` between different entries, and its own variances on the diagonal."""
    if cov is None or x.var is None:
        return x
    return Moments(x.mean, x.var, ops.where(_identity(ops, x.var.shape[1]) > 0, x.var[:, None, :], cov))


def check_width(width: int) -> None:
    """Refuse vectors whose covariance would be too large."""
    check_size((width, width), "One example's covariance", remedy="Pass covariance='output' or 'diagonal'.")


def _identity(ops: Backend, width: int) -> Tensor:
    check_width(width)
    return ops.constant(np.eye(width))
