"""The predictive distribution of a regressor: for each example and target, a mixture of normals."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import erf, logsumexp, ndtr, ndtri

from pfplab.backend import Moments, NumpyBackend
from pfplab.chunks import FITS_CACHE, chunks_within
from pfplab.layers.links import GRID, Link, apply_link, mean_variance

_BISECTIONS = 48
# Up to this many components, CRPS sums over all pairs. Beyond, an integral on as many nodes is cheaper.
_CRPS_NODES = 129
_SMALLEST_STD = 1e-150


class Normals(NamedTuple):
    """One mixture in each row. `mean` and `std` have shape (rows, components), and all rows share `weight`."""

    weight: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return ndtr((y[:, None] - self.mean) / self.std) @ self.weight

    def log_density(self, y: np.ndarray) -> np.ndarray:
        z = (y[:, None] - self.mean) / self.std
        return logsumexp(np.log(self.weight / math.sqrt(2 * math.pi)) - np.log(self.std) - z * z / 2, axis=1)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        """By bisection between the components' own quantiles."""
        own = self.mean + self.std * ndtri(p)[:, None]
        if len(self.weight) == 1:
            return own[:, 0]
        centre, scale = self._bulk()
        low, high = (np.arcsinh((end - centre) / scale) for end in (own.min(axis=1), own.max(axis=1)))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(centre + scale * np.sinh(middle)) < p
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return centre + scale * np.sinh((low + high) / 2)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|Y - y| - E|Y - Y'|/2, where the second term is also the integral of F(1 - F)."""
        miss = _mean_absolute(self.mean - y[:, None], self.std) @ self.weight
        if len(self.weight) <= _CRPS_NODES:
            pairs = zip(self.weight, self.mean.T[:, :, None], self.std.T[:, :, None], strict=True)
            spread = sum(w * _mean_absolute(self.mean - m, np.hypot(self.std, s)) for w, m, s in pairs)
            return miss - spread @ self.weight / 2
        centre, scale = self._bulk()
        ends = (self.mean - 8 * self.std).min(axis=1), (self.mean + 8 * self.std).max(axis=1)
        low, high = (np.arcsinh((end - centre) / scale) for end in ends)
        nodes, step = np.linspace(low, high, _CRPS_NODES, retstep=True)
        below = np.array([self.cdf(centre + scale * np.sinh(t)) for t in nodes]).clip(0, 1)
        return miss - scale * step * (below * (1 - below) * np.cosh(nodes)).sum(axis=0)

    def _bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre and a width that heavy tails do not move. Even steps in arcsinh from there resolve both."""
        centre = self.mean @ self.weight
        return centre, np.abs(self.mean - centre[:, None]) @ self.weight + np.exp(np.log(self.std) @ self.weight)


@dataclass(frozen=True, eq=False)
class Predictive:
    """y = f + ε with ε ~ N(0, exp(link(s))), where (f, s) comes from one of n equally likely bivariate normals.

    All arrays have shape (n, batch, targets). A pass has n = 1, and draws have no variances.
    """

    f_mean: np.ndarray
    f_var: np.ndarray
    s_mean: np.ndarray
    s_var: np.ndarray
    cov: np.ndarray
    #: Which of the head's targets each entry is, for a `link` that has a constant for each.
    target: np.ndarray
    link: Link = field(default=(), kw_only=True)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.f_mean, self.f_var, self.s_mean, self.s_var, self.cov, self.target

    def with_arrays(self, arrays: Iterable[np.ndarray]) -> "Predictive":
        """The same distribution for other examples."""
        return Predictive(*arrays, link=self.link)

    def without_noise(self) -> "Predictive":
        zero = np.broadcast_to(0.0, self.f_mean.shape)
        return Predictive(self.f_mean, self.f_var, np.broadcast_to(-np.inf, zero.shape), zero, zero, self.target)

    def noise_variance(self) -> np.ndarray:
        """The mean variance of ε, of shape (batch, targets)."""
        out = np.empty(self.s_mean.shape[1:])
        for rows in chunks_within(len(out), self.s_mean[:, :1].size * (len(GRID) if self.link else 1), 2 * FITS_CACHE):
            s = Moments(self.s_mean[:, rows], self.s_var[:, rows])
            out[rows] = mean_variance(NumpyBackend(), self.link, s, self.target[:, rows]).mean(axis=0)
        return out

    def apply(self, function: Callable[[Normals, np.ndarray], np.ndarray], argument: np.ndarray) -> np.ndarray:
        """A method of `Normals` for every example and target. `argument` and the result are (batch, targets)."""
        grid = GRID if self.s_var.any() else np.zeros(1)
        out = np.empty(argument.shape)
        for target in range(argument.shape[1]):
            for rows in chunks_within(len(out), len(self.f_mean) * len(grid), 2 * FITS_CACHE):
                with np.errstate(over="ignore", under="ignore", divide="ignore"):
                    out[rows, target] = function(self._normals(rows, target, grid), argument[rows, target])
        return out

    def _normals(self, rows: slice, target: int, grid: np.ndarray) -> Normals:
        """Given s, the target is normal."""
        f_mean, f_var, s_mean, s_var, cov, which = (array[:, rows, target].T[:, :, None] for array in self.arrays)
        s_std = np.sqrt(s_var)
        slope = np.divide(cov, s_std, out=np.zeros(cov.shape), where=s_std > 0)
        log_var = apply_link(NumpyBackend(), self.link, s_mean + s_std * grid, which)
        std = np.hypot(np.sqrt(np.maximum(f_var - slope * slope, 0)), np.exp(log_var / 2))
        weight = np.tile(np.exp(-grid * grid / 2), len(self.f_mean))
        shape = (len(std), len(weight))
        return Normals(
            weight / weight.sum(), (f_mean + slope * grid).reshape(shape), std.reshape(shape) + _SMALLEST_STD
        )


def _mean_absolute(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """E|N(mean, std²)|."""
    z = mean / std / math.sqrt(2)
    return mean * erf(z) + std * math.sqrt(2 / math.pi) * np.exp(-z * z)
