"""Random numbers that depend on the seed, the site and the draw, and on nothing else."""

import math
from collections.abc import Callable

import numpy as np

from pfplab.backend import Parameter
from pfplab.checks import Shape, as_int
from pfplab.gaussian import Gaussian, covariance_root

# Draws come in blocks of about this many numbers, each from its own generator, so that any range
# of draws is cheap to make alone. Changing it changes what a seed gives.
_BLOCK_ENTRIES = 1 << 14

#: The site of the input's noise. Random parameters and dropout masks follow, in the order of use.
INPUT_SITE = 0


class Noise:
    """The randomness of a sampling run. Every array has one row for each of `draws`."""

    def __init__(self, seed: int) -> None:
        self.seed = as_int(seed, "seed", minimum=0)

    def normal(self, site: int, draws: range, shape: Shape) -> np.ndarray:
        """Standard normal numbers."""
        return self._blocks(site, draws, shape, np.random.Generator.standard_normal)

    def uniform(self, site: int, draws: range, shape: Shape) -> np.ndarray:
        """Uniform numbers in [0, 1)."""
        return self._blocks(site, draws, shape, np.random.Generator.random)

    def values(self, site: int, draws: range, x: Parameter) -> np.ndarray:
        """Draws of a Gaussian, with its covariance if it has one. A plain array is repeated."""
        if not isinstance(x, Gaussian):
            return np.broadcast_to(np.asarray(x, np.float64), (len(draws), *x.shape))
        normal = self.normal(site, draws, x.shape)
        if x.cov is None:
            return x.mean + np.sqrt(x.var, dtype=np.float64) * normal
        return x.mean + np.einsum("bij,nbj->nbi", covariance_root(x.cov), normal)

    def mask(self, site: int, draws: range, shape: Shape, p: float) -> np.ndarray:
        """Dropout masks: 0 with probability `p`, and otherwise 1/(1 - p)."""
        return (self.uniform(site, draws, shape) >= p) * (1 / (1 - p) if p < 1 else 0.0)

    def _blocks(self, site: int, draws: range, shape: Shape, generate: Callable[..., np.ndarray]) -> np.ndarray:
        rows = max(1, _BLOCK_ENTRIES // max(1, math.prod(shape)))
        out = np.empty((len(draws), *shape))
        for block in range(draws.start // rows, -(-draws.stop // rows)):
            first = block * rows
            start, stop = max(first, draws.start), min(first + rows, draws.stop)
            generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(site, block)))
            out[start - draws.start : stop - draws.start] = generate(generator, (stop - first, *shape))[start - first :]
        return out
