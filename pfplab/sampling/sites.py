"""The one numbering of a forward pass's noise, by which every sampler gives the same draws for a seed."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from pfplab.backend import Backend, Parameter, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Distribution, Tied
from pfplab.sampling.noise import INPUT_SITE, Noise

#: Gives one site's values, with a row for each of some draws.
Site = Callable[[Noise, range], np.ndarray]


class NoiseSites(Backend):
    """Numbers the random parameters and the dropout masks in the order of use. A sampler says what holds them."""

    _site = INPUT_SITE

    def draw(self, parameter: Parameter) -> Tensor:
        if not isinstance(parameter, Distribution):
            return self.constant(parameter)
        site = self._site = self._site + 1
        if isinstance(parameter, Tied):  # every use takes the random numbers of the first
            site = vars(self).setdefault("_ties", {}).setdefault(parameter.name, site)
        return self._random(parameter.shape, lambda noise, draws: noise.values(site, draws, parameter))

    def dropout(self, x: Tensor, p: float) -> Tensor:
        return x * self._mask(x.shape[1:], p)

    def _mask(self, shape: Shape, p: float) -> Tensor:
        site = self._site = self._site + 1
        return self._random(shape, lambda noise, draws: noise.mask(site, draws, shape, p))

    @abstractmethod
    def _random(self, shape: Shape, site: Site) -> Tensor:
        """The tensor that stands for the values of `site`, which have `shape` in each draw."""
