"""What all containers have: branches, and a merge, which is a layer with an input for each branch."""

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.layers.base import Layer, as_layers, shapes_through
from pfplab.layers.traits import General, Linearisation, Point, Structure

Branch = tuple[Layer, ...]


class Container(Layer):
    """Computes ``merge(f₁(x), f₂(x), ...)`` for branches f. A subclass gives the merge's rule and linearisation."""

    @abstractmethod
    def routes(self) -> dict[str, Branch]:
        """Every branch by name, in the order in which they run. An empty one passes its input on."""

    @abstractmethod
    def joined_shape(self, shapes: list[Shape]) -> Shape:
        """One example's shape after `merge`."""

    @abstractmethod
    def merge(self, ops: Backend, parts: Sequence[Tensor]) -> Tensor:
        """The forward pass of the merge, from the result of each route."""

    @abstractmethod
    def merge_moments(self, ops: Backend, *parts: Moments) -> Moments:
        """The moment rule of the merge, for uncorrelated parts."""

    @abstractmethod
    def _linearised(self, shape: Shape, point: Point) -> Linearisation:
        """The linearisation of the merge, where the container takes examples of `shape`."""

    def output_shape(self, shape: Shape) -> Shape:
        return self.joined_shape([shapes[-1] for shapes in self._shapes(shape)])

    def working_size(self, shape: Shape) -> int:
        routes = zip(self.routes().values(), self._shapes(shape), strict=True)
        inner = (layer.working_size(s) for route, shapes in routes for layer, s in zip(route, shapes, strict=False))
        return max([math.prod(self.output_shape(shape)), *inner])

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return self.merge(ops, [_run(ops, route, "forward", x) for route in self.routes().values()])

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return self.merge_moments(ops, *(_run(ops, route, "moments", x) for route in self.routes().values()))

    def structure(self, shape: Shape) -> Structure:
        return General(functools.partial(self._linearised, shape), tuple(self.routes().values()), self.merge_moments)

    def _shapes(self, shape: Shape) -> list[list[Shape]]:
        """The shapes along each route. They are kept, or the time would grow exponentially with the nesting."""
        known = vars(self).setdefault("_known_shapes", {})
        if shape not in known:
            known[shape] = [_shapes_along(name, route, shape) for name, route in self.routes().items()]
        return known[shape]


class ListedContainer(Container):
    """Any number of branches in one field. Paths call them "branch0", "branch1" and so on."""

    _field: ClassVar[str]

    def __post_init__(self) -> None:
        name, given = type(self).__name__, getattr(self, self._field)
        given = list(given) if isinstance(given, Iterable) else []
        if not given:
            raise InputError(f"{name} takes a list of branches, each a list of layers: {name}([[...], [...]]).")
        self._set(**{self._field: tuple(as_layers(b, f"{name}'s branch{i}") for i, b in enumerate(given))})

    def routes(self) -> dict[str, Branch]:
        return {f"branch{i}": branch for i, branch in enumerate(getattr(self, self._field))}

    def branches(self) -> dict[str, Branch]:
        return self.routes()

    def with_branches(self, branches: dict[str, Branch]) -> Layer:
        return dataclasses.replace(self, **{self._field: tuple((self.routes() | branches).values())})


def _run(ops: Backend, route: Branch, method: str, x: Any) -> Any:
    for layer in route:
        ops.enter(layer)
        x = getattr(layer, method)(ops, x)
    return x


def _shapes_along(name: str, route: Branch, shape: Shape) -> list[Shape]:
    try:
        return shapes_through(route, shape)
    except InputError as error:
        raise InputError(f"in its {name}, {str(error).replace('Layer', 'layer', 1)}") from None


def broadcast_shape(shapes: list[Shape]) -> Shape:
    """The shape to which the examples of the branches broadcast."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"its branches give the shapes {shapes}, which do not broadcast") from None


def with_rank(ops: Backend, x: Tensor, rank: int) -> Tensor:
    """A batch with axes of length 1 before those of an example, as broadcasting adds them."""
    missing = rank - len(x.shape)
    return ops.reshape(x, (x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def summed_to(ops: Backend, x: Tensor, shape: Shape) -> Tensor:
    """`x` summed over the axes along which an example of `shape` was broadcast."""
    lengths = (x.shape[0], *[1] * (len(x.shape) - 1 - len(shape)), *shape)
    axes = tuple(axis for axis, length in enumerate(lengths) if length != x.shape[axis])
    return ops.reshape(ops.sum(x, axes) if axes else x, (x.shape[0], *shape))
