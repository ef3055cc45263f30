"""The kinds of kernel that all networks are made of. They know shapes, but no values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

from pfplab.backend.bicubic import FUNCTIONS
from pfplab.checks import Shape
from pfplab.compiler.plan.contractions import Contraction, Winograd
from pfplab.compiler.plan.views import Apply, Buffer, Expr, View, parts_of

# A rule with more instructions is limited by the latency of its arithmetic, not by memory.
_CHEAP_INSTRUCTIONS = 14


@dataclass(frozen=True)
class Constant:
    """A number in a kernel's code, kept as the text of ``float.hex``.

    Equal kernels are compiled once. As a float, 0.0 would equal -0.0 and the value numbered 0, and NaN not itself.
    """

    text: str

    def __float__(self) -> float:
        return float.fromhex(self.text)


#: An operation and its arguments, where an int names an earlier value.
Instruction = tuple[str, tuple[int | Constant, ...]]


@dataclass(frozen=True)
class Loop:
    """A nest of loops that computes entry by entry. The last loop is vectorised by `lanes`.

    Attributes
    ----------
    extents : tuple of int
    strides : tuple of Shape
        For each operand, inputs first, its step in each loop.
    instructions : tuple of Instruction
        Values are numbered from the inputs on.
    results : tuple
        The value to store in each output.
    reducer : {None, "add", "maximum"}
        Combines the values of the loops in which the one output does not move. They come first or last.
    tile : (rows, vectors)
        If they come first: the outputs, along the last two loops, whose totals stay in registers together.
    """

    extents: Shape
    strides: tuple[Shape, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[int | Constant, ...]
    lanes: int
    reducer: str | None
    tile: Shape = (1, 4)

    @property
    def inputs(self) -> int:
        return len(self.strides) - len(self.results)

    @property
    def costly(self) -> bool:
        return len(self.instructions) > _CHEAP_INSTRUCTIONS

    @property
    def work(self) -> int:
        """Operations on single numbers."""
        return math.prod(self.extents) * (len(self.instructions) + len(self.strides))


@dataclass(frozen=True)
class Lookup:
    """Copies `count` rows out of a table of shape (rows, dim).

    The operands are the rows' numbers, the table, the status and the output. An invalid number sets
    `Status.BAD_INDEX`, and reads nothing outside of the table.
    """

    count: int
    rows: int
    dim: int
    lanes: int

    @property
    def work(self) -> int:
        """Numbers that are copied."""
        return self.count * self.dim


@dataclass(frozen=True)
class Interpolation:
    """Evaluates the functions of a `Bicubic` at `count` places.

    The operands are the coefficients, the three results of `special.place_in_table`, and an output for each function.
    """

    count: int

    @property
    def work(self) -> int:
        """Multiply-adds."""
        return self.count * 16 * FUNCTIONS


@dataclass(frozen=True)
class Cholesky:
    """Turns the upper triangle of each of `count` matrices into that of U, with UᵀU the matrix.

    The one operand has the shape (count, size + 1, size). Its last rows hold the diagonals, and are used up. What
    becomes of the lower triangles is undefined. `size` is a multiple of both lengths of the `tile` (rows, columns).
    """

    count: int
    size: int
    lanes: int
    tile: Shape

    @property
    def work(self) -> int:
        """Multiply-adds."""
        return self.count * self.size**3 // 6


AnyKernel: TypeAlias = Loop | Contraction | Lookup | Cholesky | Interpolation


@dataclass(frozen=True, eq=False)
class Stage:
    """One call of a kernel.

    Attributes
    ----------
    operands : tuple of (Buffer, offset)
    label : str
        The layer that it belongs to.
    batched : tuple of Contraction
        Versions of a dense kernel for several examples, the largest first, which share the weights' loads.
    """

    kernel: AnyKernel
    operands: tuple[tuple[Buffer, int], ...]
    label: str
    batched: tuple[Contraction, ...] = ()


def kernels_of(kernel: AnyKernel, batched: Sequence[Contraction]) -> tuple[AnyKernel, ...]:
    """All kernels that one call may run."""
    return (kernel, kernel.product) if isinstance(kernel, Winograd) else (kernel, *batched)


def is_tunable(kernel: AnyKernel) -> TypeGuard[Contraction]:
    """Whether the kernel has a schedule. Of a `Winograd` kernel, only the product has."""
    return isinstance(kernel, Contraction) and not isinstance(kernel, Winograd)


def is_costly(exprs: Sequence[Expr]) -> bool:
    """Whether `exprs` deserve a loop of their own, instead of being computed wherever they are read."""
    ops = [part.op for part in parts_of(exprs) if isinstance(part, Apply)]
    return len(ops) > _CHEAP_INSTRUCTIONS or "interpolate" in ops


def loop_stage(
    outputs: Sequence[View],
    exprs: Sequence[Expr],
    label: str,
    lanes: int,
    reducer: str | None,
    order: Sequence[int] | None = None,
) -> Stage:
    """The stage that stores `exprs` in `outputs`. It visits the axes in `order`, or else in the first output's."""
    parts = parts_of(exprs)
    inputs = [part for part in parts if isinstance(part, View)]
    operations = [part for part in parts if isinstance(part, Apply)]
    values: list[Expr] = [*inputs, *operations]
    numbers = {value: number for number, value in enumerate(values)}

    def number(expr: Expr) -> int | Constant:
        return numbers[expr] if isinstance(expr, View | Apply) else Constant(float(expr).hex())

    views = [*inputs, *outputs]
    extents, strides = merge_axes(views, order or outputs[0].order)
    if not order and extents[-1] > 1 and not strides[-1][-1]:  # a reduction to one entry, without vectors
        extents, strides = (*extents, 1), tuple((*steps, 0) for steps in strides)
    instructions = tuple((part.op, tuple(map(number, part.args))) for part in operations)
    lanes = 1 if any(op == "erfc" for op, _ in instructions) else lanes  # a C function, which takes one number
    kernel = Loop(extents, strides, instructions, tuple(map(number, exprs)), lanes, reducer)
    return Stage(kernel, tuple((view.buffer, view.offset) for view in views), label)


def merge_axes(views: Sequence[View], order: Sequence[int]) -> tuple[Shape, tuple[Shape, ...]]:
    """The extents of the fewest loops that visit `views` in `order`, and each view's strides in them."""
    extents: list[int] = []
    steps: list[list[int]] = []
    for axis in order:
        length, step = views[0].shape[axis], [view.strides[axis] for view in views]
        if length == 1:
            continue
        if steps and steps[-1] == [stride * length for stride in step]:
            length *= extents.pop()
            steps.pop()
        extents.append(length)
        steps.append(step)
    if not steps:  # a single entry
        extents.append(1)
        steps.append([0] * len(views))
    return tuple(extents), tuple(zip(*steps, strict=True))
