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

    def correlated(self, normal: Tensor, cov: Tensor, order: Tensor) -> Tensor:
        return np.stack([self._correlated(normal, *example) for example in zip(cov, order, strict=True)])

    def _correlated(self, normal: np.ndarray, cov: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Raises `LinAlgError` for a matrix that is further from positive definite than float32's rounding."""
        from scipy.linalg import blas, lapack  # NumPy would factor a copy in float64, and multiply by the zeros too

        size = len(cov)
        upper = np.empty((size, size), np.float32)  # LAPACK reads it as a lower triangle
        for rows in chunks_within(size, size, FITS_CACHE):
            upper[rows, rows.start :] = cov[order[rows]].take(order[rows.start :], axis=1)
        np.fill_diagonal(upper, upper.diagonal() * (1 + cholesky_jitter(size, True)) + self.tiny)
        root, failed = lapack.spotrf(upper.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The covariance is not positive definite in float32.")
        return blas.strmm(1.0, root, normal, side=True, lower=True, trans_a=True).T
