"""A weight that several layers share."""

from typing import Any

from pfplab.checks import frozen
from pfplab.distributions.base import Distribution, Numbers
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.errors import InputError


class Tied(Distribution):
    """A Gaussian weight or bias of dense and convolution layers, drawn once for all the layers that hold it.

    Any other parameter is drawn anew for each use. Of the covariance modes, only the sweep follows a tie.

    Parameters
    ----------
    mean, var : array_like
        As for `Gaussian`.
    name : str
        Parameters of the same name have the same noise, entry by entry. They must have the same shape.
    """

    def __init__(self, mean: Any, var: Any, name: str) -> None:
        if not isinstance(name, str):
            raise InputError(f"Tied's name must be a string, but is {name!r}.")
        checked = Gaussian(mean, var)
        self.mean, self.var, self.name = frozen(checked.mean, "The mean"), frozen(checked.var, "The variance"), name

    def draw(self, normal: Numbers, uniform: Numbers) -> Any:
        return unchecked(self.mean, self.var).draw(normal, uniform)

    def scaled(self, mean_factor: float, var_factor: float) -> "Tied":
        return Tied(self.mean * mean_factor, self.var * var_factor, self.name)

    def arrays(self) -> dict[str, Any]:
        return {"mean": self.mean, "var": self.var, "name": self.name}
