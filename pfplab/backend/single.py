"""NumPy in float32, for formulas that compiled code runs in float32 too."""

import numpy as np

from pfplab.backend.protocol import cholesky_jitter
from pfplab.backend.reference import NumpyBackend
from pfplab.backend.tensors import Tensor
from pfplab.chunks import FITS_CACHE, chunks_within


class SingleNumpyBackend(NumpyBackend):
    """Rounds its constants, and whatever it stores, to float32. It serves the mean softmax, and no layer."""

    tiny, single_precision = 1e-30, True

    def constant(self, array: np.ndarray) -> Tensor:
        return np.asarray(array, np.float32)

    def store(self, x: Tensor) -> Tensor:
        return self.constant(x)

    def cholesky(self, cov: Tensor) -> Tensor:
        return np.stack([_factor(matrix, None) for matrix in cov])

    def correlated(self, normal: Tensor, cov: Tensor, order: Tensor) -> Tensor:
        from scipy.linalg.blas import strmm  # NumPy would multiply by the zeros too

        roots = map(_factor, cov, order)
        return np.stack([strmm(1.0, root, normal, side=True, lower=True, trans_a=True).T for root in roots])


def _factor(cov: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """A matrix whose lower triangle is the Cholesky factor of `cov`, with its entries in `order`.

    Raises `LinAlgError` for a matrix that is further from positive definite than 1.6% of its variances.
    """
    from scipy.linalg.lapack import spotrf  # NumPy would factor a copy in float64

    size = len(cov)
    upper = np.empty((size, size), np.float32)  # LAPACK reads it as a lower triangle
    for jitter in cholesky_jitter(size, True) * 16.0 ** np.arange(3):
        for rows in chunks_within(size, size, FITS_CACHE):
            later = slice(rows.start, None)
            upper[rows, later] = cov[rows, later] if order is None else cov[order[rows]].take(order[later], axis=1)
        np.fill_diagonal(upper, upper.diagonal() * (1 + jitter) + SingleNumpyBackend.tiny)
        root, failed = spotrf(upper.T, lower=True, clean=order is None, overwrite_a=True)
        if not failed:
            return root
    raise np.linalg.LinAlgError("The covariance is not positive definite in float32.")
