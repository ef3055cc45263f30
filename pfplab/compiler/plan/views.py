"""Strided views of memory, and expressions over them that are not computed yet."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pfplab.checks import Shape


@dataclass(frozen=True, eq=False)
class Buffer:
    """A contiguous block of memory.

    Attributes
    ----------
    size : int
        Entries for one example.
    port : str, optional
        The name of the input or output that it is.
    values : ndarray of shape (draws, ...), optional
        Its contents, if it is a constant. Any other buffer is part of the workspace.
    """

    size: int
    port: str | None = None
    values: np.ndarray | None = None


#: The flags in which a call says what went wrong. All examples and draws share them.
STATUS = Buffer(0, "status")


@dataclass(frozen=True)
class View:
    """Entries of a buffer, addressed as NumPy does but with strides in entries."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    def through(self, reindex: Callable[[np.ndarray], np.ndarray]) -> "View":
        """The view after a NumPy operation that copies nothing. It runs on a dummy array, to get the strides."""
        memory = np.empty(self.buffer.size + 1, np.uint8)
        result = reindex(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        strides = tuple(stride if n > 1 else 0 for stride, n in zip(result.strides, result.shape, strict=True))
        return View(self.buffer, result.shape, strides, result.ctypes.data - memory.ctypes.data)

    def __getitem__(self, index: tuple[object, ...]) -> "View":
        whole = index if any(entry is ... for entry in index) else (*index, ...)  # never a scalar, which is a copy
        return self.through(lambda array: array[whole])  # type: ignore[index]

    @property
    def is_in_buffer(self) -> bool:
        """Whether all entries lie inside the buffer."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(bound(0, reach) for reach in reaches) for bound in (min, max))
        return first >= 0 and last < self.buffer.size

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost. Repeated axes count as outermost."""
        return sorted(range(len(self.shape)), key=lambda axis: -(abs(self.strides[axis]) or math.inf))


@dataclass(frozen=True, eq=False)
class Apply:
    """An elementwise operation on views of one shape."""

    op: str
    args: tuple["Expr", ...]


Expr: TypeAlias = View | Apply | float


def packed(shape: Shape, order: Sequence[int] | None = None, buffer: Buffer | None = None) -> View:
    """A view without gaps, of a new buffer by default. `order` lists the axes from the outermost."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = size if shape[axis] > 1 else 0
        size *= shape[axis]
    return View(buffer or Buffer(size), shape, tuple(strides))


def constant(values: np.ndarray) -> View:
    """A view of a new constant with one row of `values` for each draw."""
    return packed(values.shape[1:], buffer=Buffer(math.prod(values.shape[1:]), values=values))


def parts_of(exprs: Iterable[Expr]) -> list[View | Apply]:
    """The views and operations in `exprs`, each once and after its arguments."""
    done: dict[View | Apply, None] = {}
    stack: list[tuple[Apply | None, Iterator[Expr]]] = [(None, iter(exprs))]
    while stack:
        parent, args = stack[-1]
        arg = next(args, None)
        if arg is None:
            stack.pop()
            if parent:
                done[parent] = None
        elif isinstance(arg, View):
            done[arg] = None
        elif isinstance(arg, Apply) and arg not in done:
            stack.append((arg, iter(arg.args)))
    return list(done)


def map_views(exprs: Sequence[Expr], change: Callable[[View], View]) -> list[Expr]:
    """`exprs` with every view changed."""
    return substitute(exprs, {part: change(part) for part in parts_of(exprs) if isinstance(part, View)})


def substitute(exprs: Sequence[Expr], stored: Mapping[Expr, View]) -> list[Expr]:
    """`exprs` with views in place of the parts that are `stored`."""
    new: dict[Expr, Expr] = {**stored}
    for part in parts_of(exprs):
        if isinstance(part, Apply) and part not in new:
            new[part] = Apply(part.op, tuple(new.get(arg, arg) for arg in part.args))
    return [new.get(expr, expr) for expr in exprs]


def reindex(expr: Expr, how: Callable[[np.ndarray], np.ndarray]) -> Expr:
    """`expr` after a NumPy operation that copies nothing."""
    return map_views([expr], lambda view: view.through(how))[0]


def layout_of(exprs: Iterable[Expr], rank: int) -> list[int]:
    """The order in memory of the largest view that `exprs` read, preferring activations to constants."""

    def size(view: View) -> int:
        return math.prod(length for length, stride in zip(view.shape, view.strides, strict=True) if stride)

    views = [part for part in parts_of(exprs) if isinstance(part, View)]
    return max(views, key=lambda view: (view.buffer.values is None, size(view))).order if views else list(range(rank))
