"""The product of two branches."""

from collections.abc import Sequence
from functools import partial

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import product_variance, total
from pfplab.backend.transposes import each_direction
from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.layers.containers.base import Branch, ListedContainer, broadcast_shape, summed_to, with_rank
from pfplab.layers.traits import Linearisation, Point


class Product(ListedContainer):
    """``factors[0](x) · factors[1](x)``, entry by entry, as in a gate.

    The rule is exact if the two are independent::

        m' = m₁·m₂          v' = m₂²·v₁ + m₁²·v₂ + v₁·v₂

    The slopes are m₂ and m₁, and v₁·v₂ is the layer's own noise. In every mode the mean lacks the factors' covariance.

    Parameters
    ----------
    factors : two lists of Layer
        The branches; an empty one is the input itself. The shapes that they give for one example
        broadcast as in NumPy. Paths call them "branch0" and "branch1".
    """

    factors: tuple[Branch, ...]

    _field = "factors"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.factors) != 2:
            raise InputError(f"Product takes two branches, but got {len(self.factors)}. Nest products for more.")

    def joined_shape(self, shapes: list[Shape]) -> Shape:
        return broadcast_shape(shapes)

    def merge(self, ops: Backend, parts: Sequence[Tensor]) -> Tensor:
        first, second = (with_rank(ops, part, max(len(each.shape) for each in parts)) for part in parts)
        return first * second

    def merge_moments(self, ops: Backend, *parts: Moments) -> Moments:
        first, second = parts
        var = product_variance(first, second, lambda *pair: self.merge(ops, pair))
        return Moments(self.merge(ops, [first.mean, second.mean]), var)

    def _linearised(self, shape: Shape, point: Point) -> Linearisation:
        ops, (first, second), rank = point.ops, point.inputs, len(point.out.mean.shape)
        shapes = [tuple(x.mean.shape[1:]) for x in point.inputs]
        slopes = [with_rank(ops, x.mean, rank) for x in (second, first)]
        own = None if first.var is None or second.var is None else self.merge(ops, [first.var, second.var])

        def pull(slope: Tensor, shape: Shape, sensitivities: Tensor) -> Tensor:
            return each_direction(ops, lambda dy: summed_to(ops, dy, shape), sensitivities * slope[:, None])

        def push(*directions: Tensor) -> Tensor:
            aligned = (each_direction(ops, lambda dx: with_rank(ops, dx, rank), each) for each in directions)
            return total(*(each * slope[:, None] for each, slope in zip(aligned, slopes, strict=True)))

        def independent(*variances: Tensor | None) -> Tensor | None:
            pairs = zip(variances, slopes, strict=True)
            return total(own, *(self.merge(ops, [var, slope * slope]) for var, slope in pairs if var is not None))

        return Linearisation(
            pull=[partial(pull, *pair) for pair in zip(slopes, shapes, strict=True)],
            push=push,
            independent=independent,
            keeps_independent=shapes[0] == shapes[1],
            slopes=slopes if shapes[0] == shapes[1] == shape else None,
        )
