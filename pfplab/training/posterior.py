"""A network's parameters as tensors that an optimiser can move."""

import copy
import dataclasses
import math

import numpy as np
import torch

from pfplab.backend import Moments, Parameter, Tensor
from pfplab.gaussian import Gaussian
from pfplab.layers import Layer
from pfplab.layers.batch_norm import BatchNorm, TrackingBatchNorm
from pfplab.network import Network


class Factor(torch.nn.Module):
    """One parameter: its means and, for a Gaussian, the logarithms of its standard deviations.

    What has no variance keeps none, be it a plain array or single entries of a Gaussian. It is
    fitted as a point, without a prior.
    """

    def __init__(self, parameter: Parameter) -> None:
        super().__init__()
        self.mean = _trainable(parameter.mean if isinstance(parameter, Gaussian) else parameter)
        self.log_std: Tensor = None
        if isinstance(parameter, Gaussian):
            self.log_std = _trainable(np.log(np.where(parameter.var > 0, parameter.std, 1)))
            self.random = torch.tensor(parameter.var > 0, dtype=torch.float32)

    def moments(self) -> Moments:
        return Moments(self.mean, None if self.log_std is None else torch.exp(2 * self.log_std) * self.random)

    def kl(self, prior_std: float) -> Tensor:
        """The divergence from N(0, p²): the sum of ((m² + s²)/p² - 1)/2 - log(s/p) over the entries."""
        if self.log_std is None:
            return 0.0
        log_ratio = self.log_std - math.log(prior_std)
        terms = ((self.mean / prior_std).square() + torch.exp(2 * log_ratio) - 1) / 2 - log_ratio
        return (terms * self.random).sum()

    def value(self) -> Parameter:
        """The parameter as it stands now."""
        moments = self.moments()
        mean = moments.mean.detach().numpy().copy()
        return mean if moments.var is None else Gaussian(mean, moments.var.detach().numpy())


class Posterior(torch.nn.Module):
    """The mean-field posterior of a network, with one `Factor` for each parameter.

    Attributes
    ----------
    template : Network
        The layers to run. `lookup` knows their parameters by identity.
    """

    def __init__(self, net: Network) -> None:
        super().__init__()
        net = _recast(net, BatchNorm, TrackingBatchNorm)
        # A layer that occurs twice gets two sets of parameters, as the sampler and the rules assume.
        self.template = net.map_parameters(lambda _, __, parameter: copy.deepcopy(parameter))
        parameters = [parameter for _, layer in self.template.walk() for parameter in layer.parameters().values()]
        self._factors = {id(parameter): Factor(parameter) for parameter in parameters}
        self.factors = torch.nn.ModuleList(self._factors.values())

    def lookup(self, parameter: Parameter) -> Moments | None:
        """The trainable moments of one of the template's parameters, or None for anything else."""
        factor = self._factors.get(id(parameter))
        return None if factor is None else factor.moments()

    def kl(self, prior_std: float) -> Tensor:
        """The divergence of the whole posterior from a prior of N(0, prior_std²) on every entry."""
        return sum((factor.kl(prior_std) for factor in self._factors.values()), torch.zeros(()))

    def freeze_statistics(self) -> None:
        """Make the template's batch norms use their running statistics, and stop updating them."""
        for _, layer in self.template.walk():
            if isinstance(layer, TrackingBatchNorm):
                layer.freeze()

    def network(self) -> Network:
        """The network with the parameters and the running statistics as they stand now."""
        # Looked up by address: rebuilding a container may copy the parameters that it holds.
        fitted = self.template.map_parameters(
            lambda path, name, _: self._factors[id(self.template[path].parameters()[name])].value()
        )
        return _recast(fitted, TrackingBatchNorm, BatchNorm)


def _recast(net: Network, old: type[Layer], new: type[Layer]) -> Network:
    """`net` with a `new` layer of the same arguments in place of each `old` one."""
    names = [field.name for field in dataclasses.fields(old)]
    return net.map_layers(
        lambda _, layer: new(**{name: getattr(layer, name) for name in names}) if type(layer) is old else layer
    )


def _trainable(array: np.ndarray) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.from_numpy(np.array(array, np.float32)))
