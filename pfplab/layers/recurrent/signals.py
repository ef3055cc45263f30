"""The moments inside a recurrent cell. It treats each unit alone, so its correlations are cheap to follow."""

import math
from dataclasses import dataclass
from functools import cached_property

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.layers.activations.normal import magnitude
from pfplab.layers.activations.piecewise import ReLU
from pfplab.layers.activations.sigmoid import Sigmoid, Tanh
from pfplab.layers.base import Layer


@dataclass(frozen=True, eq=False)
class Source:
    """Noise that is independent in each entry, and of every other source."""

    var: Tensor


@dataclass(frozen=True)
class Signal:
    """``mean + Σ slopes[source]·source``, entry by entry. Sums, differences and products give new signals."""

    mean: Tensor
    slopes: dict[Source, Tensor]

    @classmethod
    def of(cls, x: Moments) -> "Signal":
        """A signal whose noise is a source of its own."""
        return cls(x.mean, _new_source(x.var))

    @cached_property
    def var(self) -> Tensor | None:
        return self.covariance(self)

    @property
    def moments(self) -> Moments:
        return Moments(self.mean, self.var)

    def slope(self, source: Source) -> Tensor:
        """With the shape of the mean."""
        slope = self.slopes.get(source, 0.0)
        return slope + 0 * self.mean if isinstance(slope, float) else slope

    def covariance(self, other: "Signal") -> Tensor | None:
        """None if the two have no source in common."""
        return total(*(slope * other.slopes[s] * s.var for s, slope in self.slopes.items() if s in other.slopes))

    def sigmoid(self, ops: Backend) -> "Signal":
        """The probit approximation: m' = sigmoid(c·m) with c = 1/√(1 + πv/8), and its slope in m."""
        return self._squashed(ops, Sigmoid(), steepness=1)

    def tanh(self, ops: Backend) -> "Signal":
        """The same rule, for tanh(x) = 2·sigmoid(2x) - 1."""
        return self._squashed(ops, Tanh(), steepness=2)

    def relu(self, ops: Backend) -> "Signal":
        """The exact rule. What its expected slope does not explain is a new source."""
        out, x = ReLU().moments(ops, self.moments), self.moments
        if x.var is None:
            return Signal.of(out)
        slope = ReLU().expected_slope(ops, x.mean, x.var)
        return Signal(out.mean, self._scaled(slope) | _new_source(ops.maximum(out.var - slope * slope * x.var, 0.0)))

    def __add__(self, other: "Signal") -> "Signal":
        return Signal(self.mean + other.mean, _added(self.slopes, other.slopes))

    def __sub__(self, other: "Signal") -> "Signal":
        return Signal(self.mean - other.mean, _added(self.slopes, other._scaled(-1.0)))

    def __mul__(self, other: "Signal") -> "Signal":
        """Exact for jointly Gaussian factors with covariance c: the mean gains c, and the new source is v₁v₂ + c²."""
        cov, first, second = self.covariance(other), self.var, other.var
        own = None if first is None or second is None else total(first * second, None if cov is None else cov * cov)
        slopes = _added(self._scaled(other.mean), other._scaled(self.mean))
        return Signal(total(self.mean * other.mean, cov), slopes | _new_source(own))

    def _squashed(self, ops: Backend, curve: Layer, steepness: int) -> "Signal":
        if (var := self.var) is None:
            return Signal(curve.forward(ops, self.mean), {})
        damping = 1 / ops.sqrt(1 + math.pi / 8 * steepness**2 * var)
        decay = ops.exp(-magnitude(ops, steepness * (damping * self.mean)))  # p·(1 - p) would cancel
        slope = steepness**2 * damping * decay / ((1 + decay) * (1 + decay))
        return Signal(curve.forward(ops, damping * self.mean), self._scaled(slope))

    def _scaled(self, factor: Tensor) -> dict[Source, Tensor]:
        return {source: factor * slope for source, slope in self.slopes.items()}


def _new_source(var: Tensor | None) -> dict[Source, Tensor]:
    return {} if var is None else {Source(var): 1.0}


def _added(first: dict[Source, Tensor], second: dict[Source, Tensor]) -> dict[Source, Tensor]:
    return {source: total(first.get(source), second.get(source)) for source in first | second}


def signals_of(x: Moments, count: int) -> list[Signal]:
    """The last axis of `x` in `count` equal parts, each with a source of its own."""
    size = x.mean.shape[-1] // count
    parts = (slice(start, start + size) for start in range(0, count * size, size))
    return [Signal.of(Moments(x.mean[..., part], None if x.var is None else x.var[..., part])) for part in parts]
