"""The tracer of a forward pass whose random parameters and masks are constants with a row for each draw."""

from collections.abc import Callable

import numpy as np

from pfplab.backend import Tensor
from pfplab.checks import Shape
from pfplab.compiler.trace.graph import Node
from pfplab.compiler.trace.tracer import Tracer
from pfplab.sampling.noise import Noise
from pfplab.sampling.sites import NoiseSites, Site

#: Gives constants with a row for each of some draws.
Redraw = Callable[[Noise, range], list[np.ndarray]]


class SamplingTracer(NoiseSites, Tracer):
    """Records the forward pass for several draws at once. They are the draws of `pfplab.sample`."""

    def __init__(self, dtype: str, noise: Noise, draws: range) -> None:
        super().__init__(dtype)
        self._noise, self._draws = noise, draws

    def values_of(self, site: Site) -> Node:
        """The constant that holds a site's draws."""
        return self.constants(self.once(_drawn, site, self._noise, self._draws))

    def redrawing(self, constants: list[np.ndarray]) -> Redraw:
        """The function that gives the planned `constants` for other draws."""
        return self.once.replay((self._noise, self._draws), constants)

    def _random(self, shape: Shape, site: Site) -> Tensor:
        return self.values_of(site)


def _drawn(site: Site, noise: Noise, draws: range) -> np.ndarray:
    return np.asarray(site(noise, draws), np.float64)
