"""The noise that correlated weights and biases add to a dense layer's outputs.

For inputs of mean m and covariance S, and with the bias as the weight of a constant 1, it is exactly::

    Cov(y[c], y[d]) = Σᵢⱼ (m[i]·m[j] + S[i, j])·Cov(W[c, i], W[d, j])

A Laplace posterior is widest where the features never go, so that sum cancels. The part of m is therefore taken as
a sum of squares, which holds in float32.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.backend.tensors import total
from pfplab.distributions import Correlated, FullGaussian, KroneckerGaussian
from pfplab.errors import InputError


class WeightNoise(ABC):
    """What one kind of correlated weight, and any correlated bias, add for a batch of vectors."""

    @property
    @abstractmethod
    def working_size(self) -> int:
        """The entries of the largest array that `variance` needs for one example."""

    @abstractmethod
    def variance(self, ops: Backend, x: Moments) -> Tensor:
        """Each output's variance, for independent inputs."""

    @abstractmethod
    def covariance(self, ops: Backend, x: Moments) -> Tensor:
        """The covariance between the outputs. The inputs are independent unless `x` has a `cov`."""


def noise_of(weight: Parameter, bias: Parameter | None) -> WeightNoise | None:
    """The noise of a dense layer's correlated parameters, or None if it has none."""
    correlated_bias = bias if isinstance(bias, FullGaussian) else None
    if isinstance(weight, KroneckerGaussian):
        return _KroneckerNoise(weight, correlated_bias)
    if isinstance(weight, FullGaussian):
        if correlated_bias and len(correlated_bias.factors) != len(weight.factors):
            raise InputError(
                f"Dense's weight and bias share their factors' noise, but have {len(weight.factors)} and "
                f"{len(correlated_bias.factors)} factors. Give zeros for the factors that one of them lacks."
            )
        return _FullNoise(weight, correlated_bias)
    if isinstance(weight, Correlated) or isinstance(bias, Correlated):
        raise InputError(
            "With a correlated parameter, Dense's weight must be a KroneckerGaussian or a FullGaussian, "
            f"but is {type(weight).__name__}."
        )
    return None


@dataclass(frozen=True)
class _KroneckerNoise(WeightNoise):
    """The outputs' noise is independent along the columns of `left`. That of the bias is apart from it."""

    weight: KroneckerGaussian
    bias: FullGaussian | None

    @property
    def working_size(self) -> int:
        return max(self.weight.shape)

    def variance(self, ops: Backend, x: Moments) -> Tensor:
        left = ops.constant(self.weight.left)
        var = ops.dense(self._along_left(ops, Moments(x.mean, x.var)), left * left)
        return var if self.bias is None else var + ops.constant(self.bias.var)

    def covariance(self, ops: Backend, x: Moments) -> Tensor:
        left = ops.constant(self.weight.left)
        cov = ops.dense(self._along_left(ops, x)[:, None, :] * left, left)
        if self.bias is None:
            return cov
        factors = self.bias.factors.astype(np.float64)
        return cov + ops.constant(factors.T @ factors)

    def _along_left(self, ops: Backend, x: Moments) -> Tensor:
        basis, spread = ops.constant(self.weight.right.T), None
        if x.cov is not None:
            spread = ops.maximum(ops.sum(ops.dense(x.cov, basis) * ops.constant(self.weight.right), (1,)), 0.0)
        elif x.var is not None:
            spread = ops.dense(x.var, basis * basis)
        mean = ops.dense(x.mean, basis)
        return ops.dense(total(mean * mean, spread), ops.constant(self.weight.variances))


@dataclass(frozen=True)
class _FullNoise(WeightNoise):
    """Each factor is one source of noise for the weight and the bias together."""

    weight: FullGaussian
    bias: FullGaussian | None

    @property
    def working_size(self) -> int:
        return len(self.weight.factors) * self.weight.shape[0]

    def variance(self, ops: Backend, x: Moments) -> Tensor:
        effects = self._effects(ops, x.mean)
        spread = None if x.var is None else ops.dense(x.var, ops.constant(self.weight.var))
        return total(ops.sum(effects * effects, (1,)), spread)

    def covariance(self, ops: Backend, x: Moments) -> Tensor:
        cov, (outputs, inputs) = ops.gram(ops.transpose(self._effects(ops, x.mean), (0, 2, 1)), 1.0), self.weight.shape
        if x.cov is not None:
            spread, pairs = ops.reshape(x.cov, (x.cov.shape[0], inputs * inputs)), self.weight.covariances
        elif x.var is not None:
            spread, pairs = x.var, self.weight.column_covariances
        else:
            return cov
        return cov + ops.reshape(ops.dense(spread, ops.constant(pairs.reshape(outputs * outputs, -1))), cov.shape)

    def _effects(self, ops: Backend, mean: Tensor) -> Tensor:
        """How far each factor moves each output, as (batch, factors, outputs)."""
        count, outputs, inputs = self.weight.factors.shape
        effects = ops.dense(mean, ops.constant(self.weight.factors.reshape(count * outputs, inputs)))
        effects = effects if self.bias is None else effects + ops.constant(self.bias.factors.ravel())
        return ops.reshape(effects, (mean.shape[0], count, outputs))
