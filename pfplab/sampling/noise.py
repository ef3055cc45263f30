"""Random numbers that depend on the seed, the site and the draw, and on nothing else."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from pfplab.backend import Parameter
from pfplab.checks import Shape, as_choice, as_int
from pfplab.distributions import Distribution
from pfplab.sampling import sobol

# Draws come in blocks of about this many numbers, each from its own generator, so that any range
# of draws is cheap to make alone. Changing it changes what a seed gives.
_BLOCK_ENTRIES = 1 << 14

#: The site of the input's noise. Random parameters and dropout masks follow, in the order of use.
INPUT_SITE = 0

METHODS = ("independent", "antithetic", "sobol")

_SMALLEST = 2.0**-53


class Noise:
    """The random numbers of each site, that is, each random tensor. Every array has a row for each of `draws`."""

    def __init__(self, seed: int, method: str = "independent") -> None:
        self.seed, self.method = as_int(seed, "seed", minimum=0), as_choice(method, METHODS, "method")

    def normal(self, site: int, draws: range, shape: Shape) -> np.ndarray:
        """Standard normal numbers."""
        if self.method == "sobol":
            return ndtri(self._sobol(site, draws, shape))
        return self._pseudorandom(site, draws, shape, np.random.Generator.standard_normal, centre=0.0)

    def uniform(self, site: int, draws: range, shape: Shape) -> np.ndarray:
        """Uniform numbers from 0 to 1."""
        if self.method == "sobol":
            return self._sobol(site, draws, shape)
        return self._pseudorandom(site, draws, shape, np.random.Generator.random, centre=0.5)

    def values(self, site: int, draws: range, x: Parameter) -> np.ndarray:
        """Draws of a distribution. A plain array is repeated."""
        if not isinstance(x, Distribution):
            return np.broadcast_to(np.asarray(x, np.float64), (len(draws), *x.shape))
        return x.draw(partial(self.normal, site, draws), partial(self.uniform, site, draws))

    def mask(self, site: int, draws: range, shape: Shape, p: float) -> np.ndarray:
        """Dropout masks: 0 with probability `p`, and otherwise 1/(1 - p)."""
        return (self.uniform(site, draws, shape) >= p) * (1 / (1 - p) if p < 1 else 0.0)

    def _pseudorandom(
        self, site: int, draws: range, shape: Shape, generate: Callable[..., np.ndarray], centre: float
    ) -> np.ndarray:
        """Independent numbers, or antithetic ones: each odd draw mirrors the one before it about `centre`."""
        if self.method == "independent":
            return self._blocks(site, draws, shape, generate)
        pairs = self._blocks(site, range(draws.start // 2, (draws.stop + 1) // 2), shape, generate).repeat(2, axis=0)
        pairs[1::2] = 2 * centre - pairs[1::2]
        return pairs[draws.start % 2 :][: len(draws)]

    def _sobol(self, site: int, draws: range, shape: Shape) -> np.ndarray:
        """Each point lies anywhere in its cell, so a single draw is exactly uniform and the tails are not cut."""
        out = self._blocks(site, draws, (math.prod(shape),), np.random.Generator.random)
        for first in range(draws.start - draws.start % sobol.POINTS, draws.stop, sobol.POINTS):
            start, stop = max(first, draws.start), min(first + sobol.POINTS, draws.stop)
            generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(site, first, 0)))
            cells = sobol.scrambled_cells(generator, range(start - first, stop - first), out.shape[1])
            out[start - draws.start : stop - draws.start] += cells
        return np.clip(out / sobol.POINTS, _SMALLEST, 1 - _SMALLEST).reshape(len(draws), *shape)

    def _blocks(self, site: int, draws: range, shape: Shape, generate: Callable[..., np.ndarray]) -> np.ndarray:
        rows = max(1, _BLOCK_ENTRIES // max(1, math.prod(shape)))
        out = np.empty((len(draws), *shape))
        for block in range(draws.start // rows, -(-draws.stop // rows)):
            first = block * rows
            start, stop = max(first, draws.start), min(first + rows, draws.stop)
            generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(site, block)))
            generate(generator, (start - first, *shape))  # skips the block's earlier draws
            generate(generator, out=out[start - draws.start : stop - draws.start])
        return out
