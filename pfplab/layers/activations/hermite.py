"""The covariance between functions of correlated Gaussians, by Mehler's formula.

With f(m + √v·z) = Σ cₖ·Heₖ(z)/√k!, two outputs whose inputs have correlation ρ have the covariance
Σ cₖ(i)·cₖ(j)·ρᵏ over k ≥ 1 (Wright et al., 2024). Each term is positive semi-definite, by Schur's
product theorem, so a sum that stops early is too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import outer
from pfplab.layers.activations.normal import standard_distance
from pfplab.layers.traits import Gain

_CLOSED_FORM_TERMS = 16
_QUADRATURE_TERMS = 6
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@dataclass(frozen=True)
class Series:
    """The coefficients c₁, c₂, ... of each unit, and `rest`, which stands for all later ones at ρ^`rest_power`."""

    terms: list[Tensor]
    rest: Tensor
    rest_power: int

    def covariance(self, ops: Backend, correlation: Tensor) -> Tensor:
        """Of shape (batch, n, n), as `correlation` is."""
        # A high power of a weak correlation is negligible, and as a denormal number it would be slow.
        strong = ops.where(ops.abs(correlation) > 1e-12 ** (1 / self.rest_power), correlation, 0.0)
        total = outer(self.rest) * _power(strong, self.rest_power - len(self.terms))
        for term in reversed(self.terms):
            total = (total + outer(term)) * correlation
        return total


@dataclass(frozen=True, kw_only=True)
class Curve(Gain):
    """The gain of a function that is not linear, which also correlates outputs beyond its slope.

    Parameters
    ----------
    moment_rule : callable
        As `Elementwise.moment_rule`.
    kink, jump : float, optional
        For a function that is linear on both sides of zero: how much its slope, or else its value, rises there.
    """

    moment_rule: Callable[[Backend, Tensor, Tensor], tuple[Tensor, Tensor]]
    kink: float | None = None
    jump: float | None = None

    nonlinear = True

    def _covariance(self, ops: Backend, x: Moments, slope: Tensor, out: Moments) -> Tensor:
        std = ops.sqrt(x.var)
        inverse = ops.where(std > 0, 1 / ops.where(std > 0, std, 1.0), 0.0)
        correlation = ops.maximum(ops.minimum(x.cov * inverse[:, :, None] * inverse[:, None, :], 1.0), -1.0)
        return expand(ops, self, x, slope, out).covariance(ops, correlation)


def expand(ops: Backend, curve: Curve, x: Moments, slope: Tensor, out: Moments) -> Series:
    """The series of `curve` at `x`. Its squares add up to no more than the variance of the rule's result `out`."""
    std, most_left = ops.sqrt(x.var), None
    if curve.kink is not None:
        functions = _hermite_functions(ops, x.mean, std, _CLOSED_FORM_TERMS - 1)
        later = [curve.kink / math.sqrt(k * (k - 1)) * (std * h) for k, h in enumerate(functions, 2)]
        power = 2 * _CLOSED_FORM_TERMS
    elif curve.jump is not None:
        functions = _hermite_functions(ops, x.mean, std, _CLOSED_FORM_TERMS)
        later = [curve.jump / math.sqrt(k) * h for k, h in enumerate(functions[1:], 2)]
        power = 4 * _CLOSED_FORM_TERMS + 1  # a jump's series falls off more slowly than a kink's, and is odd
    else:
        later, power = _by_quadrature(ops, curve, x, std, out), _QUADRATURE_TERMS + 1
        # What the last terms do not account for is the layer's own noise, or rounding, and correlates with nothing.
        most_left = 10 * (later[-2] * later[-2] + later[-1] * later[-1])
    terms, left = [], out.var
    for term in (slope * std, *later):
        # Neither rounding nor an inexact rule may hand out more variance than there is.
        limit = ops.sqrt(left)
        terms.append(ops.maximum(ops.minimum(term, limit), -limit))
        left = ops.maximum(left - term * term, 0.0)
    return Series(terms, ops.sqrt(left if most_left is None else ops.minimum(left, most_left)), power)


def _hermite_functions(ops: Backend, mean: Tensor, std: Tensor, count: int) -> list[Tensor]:
    """φ(z)·Heₖ(-z)/√k! at z = mean/std, for k from 0."""
    distance = standard_distance(ops, mean, std)
    at, density = ops.where(mean > 0, -distance, distance), ops.normal_tail(distance)[1]
    functions = [density, at * density]
    for k in range(2, count):
        functions.append(1 / math.sqrt(k) * at * functions[-1] - math.sqrt(1 - 1 / k) * functions[-2])
    return functions


def _by_quadrature(ops: Backend, curve: Curve, x: Moments, std: Tensor, out: Moments) -> list[Tensor]:
    """c₂, c₃, ... from the rule's mean, which takes half of the variance and so smooths any kink for the nodes."""
    means = x.mean[:, :, None] + std[:, :, None] * ops.constant(_NODES / math.sqrt(2))
    values, _ = curve.moment_rule(ops, means, 0.5 * (std * std)[:, :, None] * ops.constant(np.ones_like(_NODES)))
    orders = range(2, _QUADRATURE_TERMS + 1)
    polynomials = np.polynomial.hermite_e.hermevander(_NODES, _QUADRATURE_TERMS).T * _WEIGHTS / _WEIGHTS.sum()
    projection = np.array([polynomials[k] * math.sqrt(2**k / math.factorial(k)) for k in orders])
    terms = ops.dense(values - values[:, :, len(_NODES) // 2, None], ops.constant(projection))
    # Where the output varies by little more than its rounding, only the slope can be told.
    resolved = ops.sqrt(out.var) > (2.0**-11 if ops.single_precision else 2.0**-36) * ops.abs(out.mean)
    return [ops.where(resolved, terms[:, :, k], 0.0) for k in range(len(orders))]


def _power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half
