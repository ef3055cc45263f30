"""Where a traced tensor has its batch, and how the network holds one example of it.

The recorder's batch size is a prime that divides no other length in the module. So the batch is on the one axis whose
length is a multiple of it, wherever the module has moved or folded it: (steps, batch, features), (batch·heads, ...).
The network holds what a batch of one would give, without that axis if it has nothing but the batch. A random tensor
that does not depend on the input may have no batch, and each example then gets all of it.
"""

import dataclasses
import math

import numpy as np

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.layers import Flatten, Layer, Reshape

MIXES = (
    "it mixes the examples of a batch. The module is given its input with the batch as the first axis, so a sequence "
    "needs batch_first=True or a transpose"
)
FOLDED = "it takes the batch alone as its first axis, not moved or folded into another axis"


@dataclasses.dataclass(frozen=True)
class Activation:
    """A tensor that the network computes, with its `shape` in PyTorch for the trial `batch`.

    Where the batch is folded into an axis, `run` entries in a row belong to one example: the heads of batch·heads, and
    one of heads·batch.
    """

    shape: Shape
    batch: int
    run: int = 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def batch_axis(self) -> int | None:
        return next((axis for axis, length in enumerate(self.shape) if length and not length % self.batch), None)

    @property
    def own_axis(self) -> int | None:
        """The axis that has the batch and nothing else."""
        return self.shape.index(self.batch) if self.batch in self.shape else None

    @property
    def is_batch_first(self) -> bool:
        return self.own_axis == 0

    @property
    def has_one_batch(self) -> bool:
        """False for a tensor with an entry for each pair of examples, or with parts of examples side by side."""
        size, axis = math.prod(self.shape) or 1, self.batch_axis
        return axis is not None and bool(size % self.batch**2) and not self.shape[axis] % (self.batch * self.run)

    @property
    def stride(self) -> int | None:
        """In row-major order, how many entries in a row belong to one example."""
        return None if self.batch_axis is None else self.run * math.prod(self.shape[self.batch_axis + 1 :])

    @property
    def example(self) -> Shape:
        """The shape of one example in the network. One number has the shape (1,)."""
        return self.example_in(self)

    def example_in(self, result: "Activation") -> Shape:
        """The shape that an example needs to line up with an example of `result`, as in broadcasting."""
        lengths = [length // self.batch if at == self.batch_axis else length for at, length in enumerate(self.shape)]
        lengths = [1] * (result.ndim - self.ndim) + lengths
        return tuple(length for at, length in enumerate(lengths) if at != result.own_axis) or (1,)

    def steps_to(self, example: Shape) -> tuple[Layer, ...]:
        """The layers that give an example this shape."""
        return () if example == self.example else (reshaped((self.batch, *example)),)

    def axis(self, dim: int, along_batch: bool = False) -> int:
        """The network's number for PyTorch's axis `dim`, which may hold the batch only if that is folded into it."""
        at, own = dim % self.ndim, self.own_axis
        if at == own or (at == self.batch_axis and not along_batch):
            raise InputError(MIXES)
        if own is None:
            return dim if dim < 0 else dim + 1
        return dim if at > own else at + 1

    def with_shape(self, shape: Shape) -> "Activation":
        return dataclasses.replace(self, shape=tuple(shape))

    def viewed_as(self, shape: Shape) -> "Activation":
        """The same entries in another shape, in row-major order."""
        view = Activation(shape, self.batch)
        if self.stride is None or view.stride is None:
            return view
        run, rest = divmod(self.stride, view.stride)
        if rest or not (view := Activation(shape, self.batch, run)).has_one_batch:
            raise InputError(MIXES)
        return view

    def for_one(self, values: np.ndarray) -> np.ndarray:
        """A constant that broadcasts against this tensor, as one that broadcasts against an example."""
        values = values.reshape((1,) * (self.ndim - values.ndim) + values.shape)
        if (axis := self.batch_axis) is not None and values.shape[axis] > 1:
            before, after = values.shape[:axis], values.shape[axis + 1 :]
            examples = values.reshape(*before, -1, self.batch, self.run, *after)
            first = examples.take([0], axis + 1)
            # A matrix product may round equal rows differently.
            rounding = 1e-5 * np.abs(first).max(where=np.isfinite(first), initial=0) if first.dtype.kind == "f" else 0
            if not np.allclose(examples, first, rtol=0, atol=rounding):
                raise InputError("its constant differs between the examples of a batch")
            values = first.reshape(*before, -1, *after)
        return np.atleast_1d(values if self.own_axis is None else values.squeeze(self.own_axis))


def reshaped(shape: Shape) -> Layer:
    """The layer that gives a batch this `shape`. One number for each example has the shape (batch, 1)."""
    return Flatten() if len(shape) <= 2 else Reshape(tuple(shape[1:]))


def by_example(values: np.ndarray, batch: int, stride: int) -> np.ndarray:
    """A row for each example, from a tensor in which `stride` entries in a row belong to one."""
    return values.reshape(-1, batch, stride).swapaxes(0, 1).reshape(batch, -1)


def collapsed(values: np.ndarray) -> np.ndarray:
    """`values` with length 1 on each axis along which they are only repeated."""
    for axis in range(values.ndim):
        values = first if (values == (first := values.take([0], axis))).all() else values
    return values
