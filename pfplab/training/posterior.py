"""A network's parameters as tensors that an optimiser can move."""

import copy
import dataclasses
import math

import numpy as np
import torch

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.distributions import Discrete, Gaussian
from pfplab.distributions.base import Distribution, mean_of
from pfplab.errors import InputError
from pfplab.files.envelope import Arrays
from pfplab.layers import Layer
from pfplab.layers.norms.batch_norm import BatchNorm, check_count, pooled_axes
from pfplab.moments import moments_over
from pfplab.network import Network
from pfplab.training.discrete import DiscreteFactor
from pfplab.training.priors import PRIORS
from pfplab.training.start import INITIAL_STD, unit_of

_STATISTICS = ("running_mean", "running_var")


class TrainingBatchNorm(BatchNorm):
    """Stands in for a `BatchNorm`: it uses each batch's moments, and updates its running statistics in place."""

    _tracking = True

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return self._forward(ops, x, *self._statistics(ops, Moments(x)))

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return self._moments(ops, x, *self._statistics(ops, x))

    def freeze(self) -> None:
        """Use the running statistics from now on, and keep them as they are."""
        self._set(_tracking=False)

    def _statistics(self, ops: Backend, x: Moments) -> tuple[Tensor, Tensor]:
        """Each channel's mean and variance. In the rule, the variance includes that of the entries."""
        if not self._tracking:
            return ops.constant(self.running_mean), ops.constant(self.running_var)
        axes = pooled_axes(x.mean.shape)
        check_count(count := math.prod(x.mean.shape[axis] for axis in axes))
        mean, var = moments_over(ops, x, axes)
        self._set(**self._blended(mean.numpy(force=True), var.numpy(force=True) * (count / (count - 1))))
        return mean, var


class GaussianFactor(torch.nn.Module):
    """One parameter: its means and, for a Gaussian, the logarithms of its standard deviations.

    Plain arrays, and entries of a Gaussian with zero variance, are fitted as point estimates without a prior.
    """

    def __init__(self, parameter: Parameter) -> None:
        super().__init__()
        self.mean = _trainable(mean_of(parameter))
        self.log_std: Tensor = None
        if isinstance(parameter, Gaussian):
            self.log_std = _trainable(np.log(np.where(parameter.var > 0, parameter.std, 1)))
            self.random = torch.nn.Buffer(torch.from_numpy(np.array(parameter.var > 0)))
            self._is_all_random = bool(self.random.all())

    def moments(self) -> Moments:
        return Moments(self.mean, None if self.log_std is None else torch.exp(2 * self.log_std) * self.random)

    def kl(self, prior_std: float, prior: str) -> Tensor:
        """The divergence of the random entries from the prior."""
        if self.log_std is None:
            return 0.0
        entries = (
            (self.mean, self.log_std) if self._is_all_random else (self.mean[self.random], self.log_std[self.random])
        )
        return PRIORS[prior](*entries, prior_std)

    @torch.no_grad()
    def is_finite(self) -> bool:
        """Whether float32 holds the second moments, and the logarithms of the standard deviations."""
        largest = self.mean.square().sum()
        if self.log_std is not None:
            largest += (torch.exp(2 * self.log_std) - self.log_std).sum()
        return math.isfinite(largest)

    def value(self) -> Parameter:
        """The parameter as it stands now."""
        moments = self.moments()
        mean = moments.mean.numpy(force=True).copy()
        return mean if moments.var is None else Gaussian(mean, moments.var.numpy(force=True))


class CentredFactor(GaussianFactor):
    """A Gaussian about trained weights: ``centre + unit·u``, where u has the prior and takes the steps.

    As in MOPED (Krishnan et al., 2020), the trained weights give the prior's mean and the posterior's first width.
    """

    def __init__(self, centre: np.ndarray, unit: float) -> None:
        super().__init__(Gaussian(np.zeros(centre.shape), INITIAL_STD**2))
        self.centre, self.unit = torch.nn.Buffer(torch.from_numpy(np.array(centre, np.float32))), unit

    def moments(self) -> Moments:
        return Moments(self.centre + self.unit * self.mean, self.unit**2 * torch.exp(2 * self.log_std))


class MeanField(torch.nn.Module):
    """The mean-field posterior of a network, with one factor for each parameter.

    With `about_weights`, the point parameters of dense, convolution and recurrent layers each get a `CentredFactor`.

    Attributes
    ----------
    template : Network
        The layers to run. `lookup` knows their parameters by identity.
    """

    def __init__(self, net: Network, about_weights: bool = False) -> None:
        super().__init__()
        net = _recast(net, BatchNorm, TrainingBatchNorm)
        # A layer that occurs twice gets two sets of parameters, as the sampler and the rules assume.
        self.template = net.map_parameters(lambda _, __, parameter: copy.deepcopy(parameter))
        self._factors = {
            id(parameter): _factor(parameter, unit_of(layer, parameter) if about_weights else None)
            for _, layer in self.template.walk()
            for parameter in layer.parameters().values()
        }
        self.factors = torch.nn.ModuleList(self._factors.values())

    def lookup(self, parameter: Parameter) -> Moments | None:
        """The trainable moments of one of the template's parameters, or None for anything else."""
        factor = self._factors.get(id(parameter))
        return None if factor is None else factor.moments()

    def factor(self, parameter: Parameter) -> GaussianFactor | DiscreteFactor:
        """The factor of one of the template's parameters."""
        return self._factors[id(parameter)]

    def noise(self) -> list[torch.nn.Parameter]:
        """The tensor of a regressor's constant noise, if it has one."""
        is_of_head = self.template.head.is_continuous and self.template.layers[-1].parameters()
        return list(self.factors[-1].parameters()) if is_of_head else []

    def logits(self) -> list[torch.nn.Parameter]:
        """The tensors of the discrete parameters, which need larger steps than the others."""
        return [factor.logits for factor in self._factors.values() if isinstance(factor, DiscreteFactor)]

    def kl(self, prior_std: float, prior: str = "gaussian") -> Tensor:
        """The divergence of the whole posterior from one of `PRIORS`."""
        return sum((factor.kl(prior_std, prior) for factor in self._factors.values()), torch.zeros(()))

    def freeze_statistics(self) -> None:
        """Make the template's batch norms use their running statistics, and stop updating them."""
        for norm in self._norms():
            norm.freeze()

    def statistics(self) -> Arrays:
        """The running statistics of the batch norms, by name."""
        return {f"{name}.{at}": getattr(norm, name) for at, norm in enumerate(self._norms()) for name in _STATISTICS}

    def restore_statistics(self, arrays: Arrays) -> None:
        """Set the running statistics from the arrays of `statistics`."""
        for at, norm in enumerate(self._norms()):
            norm._set(**{name: arrays[f"{name}.{at}"] for name in _STATISTICS})

    def network(self) -> Network:
        """The network with the parameters and the running statistics as they stand now."""
        # Looked up by address: rebuilding a container may copy the parameters that it holds.
        fitted = self.template.map_parameters(
            lambda path, name, _: self.factor(self.template[path].parameters()[name]).value()
        )
        return _recast(fitted, TrainingBatchNorm, BatchNorm)

    def _norms(self) -> list[TrainingBatchNorm]:
        return [layer for _, layer in self.template.walk() if isinstance(layer, TrainingBatchNorm)]


def _factor(parameter: Parameter, unit: float | None) -> GaussianFactor | DiscreteFactor:
    if isinstance(parameter, Discrete):
        return DiscreteFactor(parameter)
    if isinstance(parameter, Distribution) and not isinstance(parameter, Gaussian):
        raise InputError(
            f"Training fits Gaussian and Discrete parameters, but the network has a {type(parameter).__name__}. "
            "Train the model before its posterior is fitted, or replace the parameter with net.map_parameters."
        )
    return GaussianFactor(parameter) if unit is None else CentredFactor(mean_of(parameter), unit)


def _recast(net: Network, old: type[Layer], new: type[Layer]) -> Network:
    """`net` with a `new` layer of the same arguments in place of each `old` one."""
    names = [field.name for field in dataclasses.fields(old)]
    return net.map_layers(
        lambda _, layer: new(**{name: getattr(layer, name) for name in names}) if type(layer) is old else layer
    )


def _trainable(array: np.ndarray) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.from_numpy(np.array(array, np.float32)))
