"""From logits to probabilities, inside a network."""

import math

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.points import MAX_CLASSES, POINTS, sobol_points
from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.layers.arguments import as_example_axis
from pfplab.layers.base import Layer
from pfplab.layers.traits import Coupled, Map, Structure

# Below this offset, eight terms of the series of exp(x) - 1 are right to 4e-11 of its value.
_SMALL, _TERMS = 0.25, 8


class Softmax(Layer):
    """``exp(xₖ) / Σⱼ exp(xⱼ)`` along one axis.

    The moments are those over 256 fixed Sobol points: approximate, right to second
    order in the standard deviations, and with means that sum to one.

    The results of a classifier that ends in this layer are probabilities which remember their logits,
    so `pfplab.predict` and training never apply it twice. There it also uses the logits' covariance.

    Parameters
    ----------
    dim : int
        Counted on the batched array, so that 1 is the classes or channels and -1 the last axis.
    """

    dim: int = 1

    def __post_init__(self) -> None:
        self._set(dim=as_example_axis(self.dim, "Softmax's dim"))

    def classes(self, shape: Shape) -> int:
        """How many entries of an example of `shape` sum to one."""
        if abs(self.dim) > len(shape):
            raise InputError(f"it has no axis {self.dim} beside the batch")
        return shape[self.dim % (len(shape) + 1) - 1]

    def output_shape(self, shape: Shape) -> Shape:
        if self.classes(shape) > MAX_CLASSES:
            raise InputError(f"it takes at most {MAX_CLASSES:,} classes")
        return shape

    def working_size(self, shape: Shape) -> int:
        return math.prod(shape) * POINTS

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return _softmax(ops, x, self.dim % len(x.shape))

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if x.var is None:
            return Moments(self.forward(ops, x.mean))
        rank = len(x.mean.shape)
        axis, classes = self.dim % rank, self.classes(tuple(x.mean.shape[1:]))
        normal = sobol_points(classes).T.reshape(classes, *[1] * (rank - axis - 1), POINTS)
        return softmax_moments(ops, x.mean, ops.sqrt(x.var)[..., None] * ops.constant(normal), axis)

    def structure(self, shape: Shape) -> Structure:
        return Coupled(self._linearise)

    def _linearise(self, ops: Backend, x: Moments, out: Moments) -> tuple[Map, Tensor]:
        """The slopes diag(p) - p·pᵀ at the mean probabilities."""
        p, axis = out.mean, self.dim % len(x.mean.shape)

        def transpose(sensitivities: Tensor) -> Tensor:
            weighted = sensitivities * p[:, None]
            return weighted - p[:, None] * _kept(ops, ops.sum(weighted, (axis + 1,)), axis + 1)

        own = p * p * x.var
        others = ops.maximum(_kept(ops, ops.sum(own, (axis,)), axis) - own, 0.0)
        return transpose, (1 - p) * (1 - p) * own + p * p * others


def softmax_moments(ops: Backend, logits: Tensor, offsets: Tensor, axis: int) -> Moments:
    """The moments of the softmax along `axis` at ``logits + offsets``, over the extra last axis of `offsets`."""
    logits = logits - _kept(ops, ops.max(logits, (axis,)), axis)  # or large logits would round the offsets away
    centre = _softmax(ops, logits, axis)
    direct = _softmax(ops, logits[..., None] + offsets, axis) - centre[..., None]

    # For small offsets that difference is mostly rounding. With e = exp(offset) - 1 it is p(e - ē)/(1 + ē).
    small, growth = ops.minimum(ops.maximum(offsets, -_SMALL), _SMALL), 0.0
    for term in range(_TERMS, 0, -1):
        growth = small * (1 / term) * (1 + growth)
    average = _kept(ops, ops.sum(centre[..., None] * growth, (axis,)), axis)
    is_small = _kept(ops, ops.max(ops.abs(offsets), (axis,)), axis) < _SMALL
    change = ops.where(is_small, centre[..., None] * (growth - average) / (1 + average), direct)

    last, weight = (len(logits.shape),), 1 / offsets.shape[-1]
    shift = ops.sum(change, last) * weight
    spread = change - shift[..., None]
    return Moments(ops.maximum(centre + shift, 0.0), ops.sum(spread * spread, last) * weight)


def _softmax(ops: Backend, x: Tensor, axis: int) -> Tensor:
    powers = ops.exp(x - _kept(ops, ops.max(x, (axis,)), axis))
    return powers / _kept(ops, ops.sum(powers, (axis,)), axis)


def _kept(ops: Backend, reduced: Tensor, axis: int) -> Tensor:
    return ops.reshape(reduced, (*reduced.shape[:axis], 1, *reduced.shape[axis:]))
