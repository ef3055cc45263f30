"""The entries of `OPERATIONS` that add, multiply and mask: with constants, or two activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab import layers
from pfplab.backend import Backend, Tensor
from pfplab.errors import InputError
from pfplab.importers.outputs.noise import Formula
from pfplab.importers.tracing.batch import MIXES, Activation, collapsed, reshaped
from pfplab.importers.tracing.graph import Join, sequence
from pfplab.layers import Layer
from pfplab.layers.base import ForwardOnly

VARYING_MASK = "a mask or condition that depends on the input, such as a padding mask, is not supported"

# A score that is lowered by this much gets no attention, whatever the input.
_BLOCKING = -1e8


class Masking(ForwardOnly):
    """Lowers the entries that are not `allowed` to minus infinity, or nearly. It must end up as a softmax's mask.

    `others` is what it does to the other entries, and `finite` what it does to all, if no value is infinite.
    """

    allowed: np.ndarray
    others: Layer | None
    finite: Layer | None

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        raise NotImplementedError


def is_constant(value: Any) -> bool:
    return isinstance(value, int | float | np.ndarray)


def _for_one(x: Activation, constant: Any) -> np.ndarray:
    """A constant that all examples share, as a small array that broadcasts against one."""
    values = np.asarray(constant, float)
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise InputError("its constant is larger than the activation")
    return collapsed(x.for_one(values))  # a number may have been expanded, as a temperature is


def _entrywise(x: Activation, constant: Any, make: Callable[[np.ndarray], Layer]) -> Layer:
    """A layer for a `constant`, which `make` builds from one number, or from one for each channel."""
    values = _for_one(x, constant)
    if math.prod(values.shape[1:]) == 1:
        return make(np.squeeze(values))
    return sequence(layers.Flatten(), make(np.broadcast_to(values, x.example).ravel()), reshaped((1, *x.example)))


def _broadcast(make: Join, x: Activation, other: Activation) -> Join:
    """A join whose two branches first get the shapes in which their examples line up."""
    result = x.with_shape(np.broadcast_shapes(x.shape, other.shape))

    def steps(each: Activation) -> tuple[Layer, ...]:
        example = each.example_in(result)
        only_lacks_axes = each.ndim < result.ndim and example[-len(each.example) :] == each.example
        return () if only_lacks_axes else each.steps_to(example)

    last_steps = steps(x), steps(other)
    return lambda branches: make([[*branch, *last] for branch, last in zip(branches, last_steps, strict=True)])


def add(x: Any, other: Any, alpha: float = 1) -> Layer | Join:
    if is_constant(other):
        return _shifted(x, alpha * np.asarray(other, float))
    if is_constant(x):
        return add(other, x) if alpha == 1 else _entrywise(other, x, lambda values: subtracted_from(values, -alpha))
    if alpha == 1 and x.shape == other.shape and x.ndim > 1:  # one number may be held with an axis or without
        return lambda branches: _residual(*sorted(branches, key=len))
    return _broadcast(lambda branches: layers.Add(tuple(map(tuple, branches)), (1.0, alpha)), x, other)


def _shifted(x: Activation, shift: np.ndarray) -> Layer:
    def plus(values: np.ndarray) -> Layer:
        return _entrywise(x, values, lambda each: layers.Normalize(-each, 1.0))

    if (allowed := shift > _BLOCKING).all() or not shift.ndim:
        return plus(shift)
    others = np.where(allowed, shift, 0)
    finite = plus(shift) if np.isfinite(shift).all() else None
    return Masking(_for_one(x, allowed), plus(others) if others.any() else None, finite)


def subtracted_from(constant: Any, factor: float = 1) -> Layer:
    """constant - factor·x"""
    return layers.Add(((layers.Normalize(constant / factor, 1.0),),), (-factor,))


def _residual(shortcut: list[Layer], body: list[Layer]) -> Layer:
    return layers.Residual(tuple(body), tuple(shortcut) or None)


def mul(x: Any, other: Any) -> Layer | Join:
    if x is other:
        return power(x, 2)
    if is_constant(x) or is_constant(other):
        return scaled(other, x) if is_constant(x) else scaled(x, other)
    return _broadcast(lambda branches: layers.Product(tuple(map(tuple, branches))), x, other)


def scaled(x: Activation, factor: Any) -> Layer:
    return _entrywise(x, factor, times)


def times(factor: np.ndarray) -> Layer:
    if not factor.ndim:
        return layers.Add(((),), (float(factor),))
    return layers.Normalize(0.0, 1 / factor) if (factor > 0).all() else layers.Scale(factor)


def div(x: Any, other: Any, rounding_mode: str | None = None) -> Layer:
    if is_constant(x) and not rounding_mode:
        return sequence(power(other, -1), scaled(other, x))
    if not is_constant(other):
        raise InputError(
            "division by an activation or by a random parameter is supported only in a layer norm or an RMS norm"
        )
    if rounding_mode or not np.all(other):
        raise InputError("only plain division by a constant other than zero is supported")
    return _entrywise(x, other, lambda c: layers.Normalize(0.0, c) if (c > 0).all() else times(1 / c))


def power(x: Any, exponent: Any) -> Layer:
    if not is_constant(exponent) or np.size(exponent) > 1:
        raise InputError("its exponent must be one number")
    return Formula((("log",), ("multiply", np.asarray(exponent, float).item()), ("exp",)))


def matmul(x: Activation, other: Activation) -> Join:
    """The product of two stacks of matrices. A product with one fixed matrix has become ``linear``."""
    if x.batch_axis == x.ndim - 1 or other.batch_axis == other.ndim - 2:
        raise InputError(MIXES)
    result = x.with_shape((*np.broadcast_shapes(x.shape[:-2], other.shape[:-2]), x.shape[-2], other.shape[-1]))
    # Where the batch is the rows or the columns, an example is a matrix of one row or column.
    is_vector = result.own_axis is not None and result.own_axis >= result.ndim - 2
    lined_up = result.with_shape((1,) * result.ndim) if is_vector else result
    last_steps = [each.steps_to(each.example_in(lined_up)) for each in (x, other)]

    def join(branches: list[list[Layer]]) -> Layer:
        product = layers.MatMul(tuple((*branch, *last) for branch, last in zip(branches, last_steps, strict=True)))
        return sequence(product, reshaped((1, *result.example))) if is_vector else product

    return join


def fill(x: Any, value: Any = 0.0) -> Layer:
    if not is_constant(value):
        raise InputError("it fills with an activation")
    return sequence(times(np.zeros(())), _entrywise(x, value, lambda values: layers.Normalize(-values, 1.0)))


def masked_fill(x: Any, mask: Any, value: Any) -> Layer:
    if not is_constant(mask):
        raise InputError(VARYING_MASK)
    if not is_constant(value):
        raise InputError("it fills with an activation")
    finite = None
    if np.isfinite(value):
        shifted = [_entrywise(x, mask * value, lambda values: layers.Normalize(-values, 1.0))] if value else []
        finite = sequence(scaled(x, 1 - mask), *shifted)
    if value <= _BLOCKING:
        return Masking(_for_one(x, 1 - mask), None, finite)
    if finite is None:
        raise InputError(f"it fills with {value}")
    return finite
