"""The moments of fixed draws, which stand in for the result of a pass."""

from functools import cached_property
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape, check_size
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.moments import centre


class DrawnGaussian(Gaussian):
    """The moments of fixed draws. They are computed when first read: `predict` takes the draws themselves.

    Attributes
    ----------
    draws : ndarray of shape (n, batch, ...)
        As from `pfplab.sample`.
    """

    draws: np.ndarray

    def __init__(self, draws: np.ndarray) -> None:
        vars(self).update(draws=draws)

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(self.draws).mean(axis=0, dtype=np.float64).astype(self.draws.dtype)

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(self.draws).var(axis=0, dtype=np.float64).astype(self.draws.dtype)

    @cached_property
    def cov(self) -> np.ndarray | None:  # type: ignore[override]
        if len(self.shape) != 2:
            return None
        check_size((*self.shape, self.shape[1]), "The covariance", remedy="Select fewer examples first.")
        offsets = (np.asarray(self.draws) - np.asarray(self.draws).mean(axis=0, dtype=np.float64)).transpose(1, 2, 0)
        return (offsets @ offsets.swapaxes(1, 2) / len(self.draws)).astype(self.draws.dtype)

    @property
    def shape(self) -> Shape:
        return self.draws.shape[1:]

    @property
    def _head(self) -> Any:
        return getattr(self.draws, "_head", None)

    def __getitem__(self, index: Any) -> Gaussian:
        """Parts keep their draws, and so their task, unless NumPy would move the draws' axis."""
        if len(self.shape) != 2 and isinstance(index, tuple) and not all(isinstance(at, slice) for at in index[1:]):
            return super().__getitem__(index)
        return DrawnGaussian(self.unedited_draws()[:, *(index if isinstance(index, tuple) else (index,))])

    def unedited_draws(self) -> np.ndarray:
        """`draws`, unless the user has changed their moments, which the draws would not follow."""
        fresh = DrawnGaussian(self.draws)
        for name in vars(self).keys() & {"mean", "var", "cov"}:
            if (value := getattr(self, name)) is not None and not np.array_equal(value, getattr(fresh, name)):
                raise InputError(
                    f"This result stands for fixed draws, but its {name} has been edited. Edit its .draws and give "
                    "those, or give pfp.Gaussian(out.mean, out.var) with the edited arrays."
                )
        return self.draws


def drawn_moments(ops: Backend, draws: Tensor, with_covariance: bool = False) -> Moments:
    """The moments of a `DrawnGaussian` on any backend, for one example's draws of shape (1, n, ...)."""
    n, (mean, offsets) = draws.shape[1], centre(ops, draws, (1,))
    cov = ops.matmul(ops.transpose(offsets, (0, 2, 1)), offsets) / n if with_covariance else None
    return Moments(mean[:, 0], ops.sum(offsets * offsets, (1,)) / n, cov)
