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
        self._site += 1
        if not isinstance(parameter, Tied):
            return self._values(parameter, self._site)
        ties = vars(self).setdefault("_ties", {})
        if parameter.name not in ties:
            ties[parameter.name] = parameter, self._site, self._values(parameter, self._site)
        first, site, values = ties[parameter.name]  # every use takes the random numbers of the first
        is_same = np.array_equal(first.mean, parameter.mean) and np.array_equal(first.var, parameter.var)
        return values if is_same else self._values(parameter, site)

    def dropout(self, x: Tensor, p: float) -> Tensor:
        return x * self._mask(x.shape[1:], p)

    def _values(self, parameter: Distribution, site: int) -> Tensor:
        return self._random(parameter.shape, lambda noise, draws: noise.values(site, draws, parameter))

    def _mask(self, shape: Shape, p: float) -> Tensor:
        site = self._site = self._site + 1
        return self._random(shape, lambda noise, draws: noise.mask(site, draws, shape, p))

    @abstractmethod
    def _random(self, shape: Shape, site: Site) -> Tensor:
        """The tensor that stands for the values of `site`, which have `shape` in each draw."""
