"""The flat list of operations that a network is lowered to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.errors import CompileError

#: Operations on single entries. Comparisons give 0 or 1; `special` explains the last five.
#: The first two arguments of "interpolate" are a `Bicubic` and the number of one of its functions.
ELEMENTWISE = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "abs", "sqrt", "exp", "log", "erfc", "rint"),
    *("less", "less_equal", "equal", "where", "scale_by_rounded", "exponent", "mantissa", "as_index", "interpolate"),
}


@dataclass(eq=False)
class Node:
    """A tensor of the pass for one example, whose batch axis has length 1.

    Attributes
    ----------
    tracer : Tracer
        What made it, and records arithmetic on it.
    op : str
        "input", "constant", an elementwise operation, "contract", "correlate" (a convolution of two
        activations), "matmul", "gram", "cholesky", or a reduction or reindexing of the backend protocol.
    args : tuple of Node or float
    attrs
        The operation's settings. A constant keeps its values here, with one row for each draw.
    label : str
        The layer that asked for it.
    pooling : bool
        Whether that layer pools, so that `Schedule.pooling` applies.
    """

    tracer: Any = field(repr=False)
    op: str
    args: tuple[Any, ...] = field(repr=False)
    shape: Shape
    attrs: Any = field(repr=False)
    label: str
    pooling: bool

    __array_ufunc__ = None  # NumPy's numbers leave mixed arithmetic to the methods below
    __hash__ = object.__hash__

    @property
    def inputs(self) -> list["Node"]:
        return [arg for arg in self.args if isinstance(arg, Node)]

    def __add__(self, other: Any) -> "Node":
        return self.tracer.apply("add", self, other)

    def __sub__(self, other: Any) -> "Node":
        return self.tracer.apply("subtract", self, other)

    def __rsub__(self, other: Any) -> "Node":
        return self.tracer.apply("subtract", other, self)

    def __mul__(self, other: Any) -> "Node":
        return self.tracer.apply("multiply", self, other)

    def __truediv__(self, other: Any) -> "Node":
        return self.tracer.apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> "Node":
        return self.tracer.apply("divide", other, self)

    def __neg__(self) -> "Node":
        return self * -1.0

    def __abs__(self) -> "Node":
        return self.tracer.abs(self)

    def __pow__(self, power: float) -> "Node":
        if power == 0.5:
            return self.tracer.sqrt(self)
        if power < 0:
            return 1 / self**-power
        if power < 1 or power != int(power):
            raise CompileError(f"The power {power} cannot be compiled. Write it with ops.exp and ops.log.")
        return self if power == 1 else self * self ** (power - 1)

    def __lt__(self, other: Any) -> "Node":
        return self.tracer.apply("less", self, other)

    def __le__(self, other: Any) -> "Node":
        return self.tracer.apply("less_equal", self, other)

    def __gt__(self, other: Any) -> "Node":
        return self.tracer.apply("less", other, self)

    def __ge__(self, other: Any) -> "Node":
        return self.tracer.apply("less_equal", other, self)

    def __eq__(self, other: Any) -> Any:
        return self.tracer.apply("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return 1 - self.tracer.apply("equal", self, other)

    def __getitem__(self, index: Any) -> "Node":
        return self.tracer.index(self, index)

    def __bool__(self) -> bool:
        raise CompileError(f"{self.label} branches on a tensor's value, which cannot be compiled. Use ops.where.")

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise CompileError(f"{self.label} passes a tensor to NumPy, which cannot be compiled. Use the methods of ops.")

    __radd__ = __add__
    __rmul__ = __mul__


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """The nodes that `outputs` need, each after its inputs."""
    done: dict[Node, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        waiting = [node for node in stack[-1].inputs if node not in done]
        if waiting:
            stack.extend(waiting[::-1])
        else:
            done[stack.pop()] = None
    return list(done)


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The nodes that read each of `nodes`, which are in order."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for source in node.inputs:
            users[source].append(node)
    return users
