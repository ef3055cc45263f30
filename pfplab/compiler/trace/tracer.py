"""The backend that records a pass instead of computing it."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, NumpyBackend, Parameter, Tensor, Window
from pfplab.backend.bicubic import FUNCTIONS, Bicubic
from pfplab.backend.protocol import cholesky_jitter, positions
from pfplab.checks import Shape
from pfplab.compiler.trace import special
from pfplab.compiler.trace.graph import Node
from pfplab.compiler.trace.once import Once

_NUMPY = NumpyBackend()
_NEUTRAL = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0}


class Tracer(Backend):
    """Builds a graph of `Node`. Whatever depends on no input is computed at once, in float64.

    Attributes
    ----------
    label : str
    pooling : bool
        What new nodes record of the layer that is running.
    labels : dict
        The labels that each layer, by its id, will take in turn.
    variances : set of Node
        The constants that are a parameter's variances, in any arrangement.
    once : Once
        Does all work on constants, here and in the planner. So a weight that is used many times is stored once.
    """

    def __init__(self, dtype: str = "float32") -> None:
        self.dtype, self.single_precision = dtype, dtype == "float32"
        self.prefers_tables = self.single_precision
        self.variances: set[Node] = set()
        self.label, self.pooling = "input", False
        self.labels: dict[int, list[str]] = {}
        self.tail_limit, self.tiny = (
            (special.TAIL_LIMIT, 1e-30) if self.single_precision else (_NUMPY.tail_limit, _NUMPY.tiny)
        )
        self._known: dict[tuple[object, ...], Node] = {}
        self.once = Once()

    def input(self, name: str, shape: Shape) -> Node:
        """A placeholder for one example of `shape`."""
        return self.node("input", (), (1, *shape), name)

    def node(self, op: str, args: tuple[Any, ...], shape: Shape, attrs: Any = None) -> Node:
        """A node, or the equal one that exists already."""
        key = (op, *(id(arg) if isinstance(arg, Node) else repr(arg) for arg in args), shape, repr(attrs))
        if (node := self._known.get(key)) is None:
            node = self._known[key] = Node(self, op, args, shape, attrs, self.label, self.pooling)
        return node

    def release(self) -> None:
        """Forget all nodes. They point back here, so their constants would otherwise wait for the garbage collector."""
        self._known.clear()
        self.variances.clear()
        self.once = Once()

    def store(self, x: Node) -> Node:
        """`x`, computed once and kept in row-major order even if it is cheap."""
        return x if _is_known(x) else self.node("store", (x,), x.shape)

    def enter(self, layer: object) -> None:
        if isinstance(layer, str):
            self.label, self.pooling = layer, False
        elif waiting := self.labels.get(id(layer)):
            self.label, self.pooling = waiting.pop(0), getattr(layer, "is_pooling", False)

    def constants(self, values: np.ndarray) -> Node:
        """A constant with one row of `values` for each draw, or one row for all."""
        return Node(self, "constant", (), values.shape[1:], np.asarray(values, np.float64), self.label, self.pooling)

    def constant(self, array: np.ndarray) -> Tensor:
        array = np.asarray(array)
        if array.flags.writeable:
            return self.constants(_one_row(array))
        # One node for all reads of a parameter, so that a rule and its linearisation share their sums.
        return self.once(self.constants, self.once(_one_row, array))

    def read(self, parameter: Parameter) -> Moments:
        moments = super().read(parameter)
        if moments.var is not None:
            self.variances.add(moments.var)
        return moments

    def apply(self, op: str, *operands: Any) -> Any:
        """An elementwise operation."""
        args = tuple(map(self._operand, operands))
        nodes = [arg for arg in args if isinstance(arg, Node)]
        shapes = {node.shape for node in nodes}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        if all(node.op == "constant" for node in nodes):
            values: tuple[Any, ...] = (op, len(shape), *(arg.attrs if isinstance(arg, Node) else arg for arg in args))
            return self.constants(self.once(_entrywise, *values)) if nodes else float(_entrywise(*values))
        if op in _NEUTRAL and isinstance(args[1], float) and args[1] == _NEUTRAL[op]:
            return args[0]
        return self.node(op, args, shape)

    def exp(self, x: Tensor) -> Tensor:
        return special.exp(x) if self.single_precision and not _is_known(x) else self.apply("exp", x)

    def log(self, x: Tensor) -> Tensor:
        return special.log(x) if self.single_precision and not _is_known(x) else self.apply("log", x)

    def sqrt(self, x: Tensor) -> Tensor:
        return self.apply("sqrt", x)

    def abs(self, x: Tensor) -> Tensor:
        return self.apply("abs", x)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.apply("maximum", a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.apply("minimum", a, b)

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.apply("where", condition, a, b)

    def normal_tail(self, a: Tensor) -> tuple[Tensor, Tensor]:
        if _is_known(a):
            both = self._fold(_NUMPY.normal_tail, (self._tensor(a),))
            return both[0], both[1]
        if self.single_precision:
            return special.normal_tail(a)
        inside = a < self.tail_limit
        tail, density = 0.5 * self.apply("erfc", a / math.sqrt(2)), self.exp(-0.5 * a * a) / math.sqrt(2 * math.pi)
        return inside * tail, inside * density

    def interpolate(self, table: Bicubic, sheet: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        if _is_known(sheet, x, y):
            values = self._fold(table, (sheet, x, y))
            return tuple(values[function] for function in range(FUNCTIONS))
        place = special.place_in_table(sheet, x, y, table.coefficients.shape)
        return tuple(self.node("interpolate", (table, each, *place), place[0].shape) for each in range(FUNCTIONS))

    def dense(self, x: Tensor, weight: Tensor) -> Tensor:
        if _is_known(x):
            return self._fold(_NUMPY.dense, (x, weight))
        return self.node("contract", (x, weight), (*x.shape[:-1], weight.shape[0]))

    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        weight = weight[:, :, None] if len(weight.shape) == 3 else weight
        if _is_known(x):
            return self._fold(_NUMPY.conv2d, (x, weight), window, groups)
        shape = (*x.shape[:-3], weight.shape[0], *window.positions(x.shape))
        return self.node("contract", (x, weight), shape, (window, groups))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if _is_known(a, b):
            return self._fold(np.matmul, (a, b))
        if min(a.shape[-2], b.shape[-1]) == 1:  # with a vector, a tile has no loads to share
            return super().matmul(a, b)
        return self.node("matmul", (a, b), (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def gram(self, x: Tensor, weights: Tensor) -> Tensor:
        if _is_known(x, weights) or not all(x.shape):
            return super().gram(x, weights)
        roots = self.sqrt(self._tensor(weights))
        roots = self.reshape(roots, (*[1] * (len(x.shape) - len(roots.shape)), *roots.shape))
        return self.node("gram", (x, roots), (1, x.shape[1], x.shape[1]))

    def cholesky(self, cov: Tensor) -> Tensor:
        if _is_known(cov):
            return super().cholesky(cov)
        var = self.diagonal(cov) * (1 + cholesky_jitter(cov.shape[1], self.single_precision))
        upper, at = self.node("cholesky", (cov, var), cov.shape), positions(self, var)
        return self.transpose(self.where(at[:, :, None] <= at[:, None], upper, 0.0), (0, 2, 1))

    def kernel_gradient(self, dy: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
        if _is_known(dy, x):
            return super().kernel_gradient(dy, x, window, groups)
        # It is a convolution too: each of a group's input channels is an image, and `dy` holds the kernels.
        (_, channels, *size), (_, k, outputs, *positions) = x.shape, dy.shape
        swapped = Window((positions[0], positions[1]), window.dilation, window.stride)
        needed = [
            (n - 1) * step + span for n, step, span in zip(window.kernel, swapped.stride, swapped.span, strict=True)
        ]
        kept = [
            max(1, min(n, need - before)) for n, need, (before, _) in zip(size, needed, window.padding, strict=True)
        ]
        rows, columns = (
            (b, max(0, need - b - n)) for n, need, (b, _) in zip(kept, needed, window.padding, strict=True)
        )
        images = self.reshape(x[0, :, : kept[0], : kept[1]], (groups, channels // groups, *kept))
        kernels = self.reshape(dy, (k, groups, outputs // groups, *positions))
        swapped = replace(swapped, padding=(rows, columns))
        shape = (channels // groups, groups, k, outputs // groups, *swapped.positions(images.shape))
        args = self.transpose(images, (1, 0, 2, 3)), self.transpose(kernels, (1, 0, 2, 3, 4))
        sums = self.node("correlate", args, shape, swapped)[..., : window.kernel[0], : window.kernel[1]]
        return self.transpose(sums, (2, 0, 4, 5, 1, 3))[None]

    def sum(self, x: Tensor, axes: Shape) -> Tensor:
        return self._reduce("sum", x, axes)

    def max(self, x: Tensor, axes: Shape) -> Tensor:
        return self._reduce("max", x, axes)

    def lookup(self, x: Tensor, table: Tensor) -> Tensor:
        if _is_known(x, table):
            return self._fold(_NUMPY.lookup, (x, table))
        return self.node("lookup", (x, table), (*x.shape, table.shape[-1]))

    def windows(self, x: Tensor, window: Window, fill: float) -> Tensor:
        if _is_known(x):
            return self._fold(_NUMPY.windows, (x,), window, fill)
        return self.node("windows", (x,), (*x.shape[:-2], *window.positions(x.shape), *window.kernel), (window, fill))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if _is_known(x):
            return self._moved(x, self.once(_reshaped, x.attrs, shape))
        return x if tuple(shape) == x.shape else self.node("reshape", (x,), tuple(shape))

    def transpose(self, x: Tensor, axes: Shape) -> Tensor:
        if _is_known(x):
            return self._fold(np.transpose, (x,), axes)
        return self.node("transpose", (x,), tuple(x.shape[axis] for axis in axes), tuple(axes))

    def index(self, x: Node, index: Any) -> Node:
        """``x[index]``, for numbers, slices, None and an ellipsis."""
        if _is_known(x):
            return self._fold(operator.getitem, (x,), index)
        index = index if isinstance(index, tuple) else (index,)
        return self.node("index", (x,), np.broadcast_to(0, x.shape)[index].shape, index)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if _is_known(*parts):
            return self._fold(_joined, parts, axis)
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.node("concat", tuple(parts), tuple(shape), axis % len(shape))

    def _reduce(self, op: str, x: Node, axes: Shape) -> Node:
        if _is_known(x):
            return self._fold(getattr(_NUMPY, op), (x,), axes)
        axes = tuple(sorted(axis % len(x.shape) for axis in axes))
        return self.node(op, (x,), tuple(n for axis, n in enumerate(x.shape) if axis not in axes), axes)

    def _fold(self, function: Callable[..., Any], nodes: Sequence[Node], *settings: Any) -> Node:
        """``function(*nodes, *settings)`` for each draw of some constants."""
        return self._moved(nodes[0], self.once(_for_each_draw, function, settings, *(node.attrs for node in nodes)))

    def _moved(self, source: Node, values: np.ndarray) -> Node:
        """A constant that counts among the `variances` if its `source` does."""
        result = self.constants(values)
        self.variances.update([result] if source in self.variances else [])
        return result

    def _operand(self, value: Any) -> Node | float:
        if isinstance(value, Node):
            return value
        return self.constant(value) if isinstance(value, np.ndarray) else float(value)

    def _tensor(self, value: Any) -> Node:
        return value if isinstance(value, Node) else self.constant(value)


def with_rank(rows: np.ndarray, rank: int) -> np.ndarray:
    """A constant's values with `rank` axes after the draws, so that they broadcast as the tensor does."""
    return rows.reshape(len(rows), *[1] * (rank + 1 - rows.ndim), *rows.shape[1:])


def _one_row(array: np.ndarray) -> np.ndarray:
    return np.asarray(array[None], np.float64)


def _reshaped(rows: np.ndarray, shape: Shape) -> np.ndarray:
    return rows.reshape(len(rows), *shape)


def _entrywise(op: str, rank: int, *args: np.ndarray | float) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = getattr(np, op)(*(with_rank(arg, rank) if isinstance(arg, np.ndarray) else arg for arg in args))
    return np.asarray(values, np.float64)


def _for_each_draw(function: Callable[..., Any], settings: tuple[Any, ...], *args: np.ndarray) -> np.ndarray:
    draws = range(max(map(len, args)))
    return np.stack([function(*(rows[i % len(rows)] for rows in args), *settings) for i in draws], dtype=np.float64)


def _joined(*parts_and_axis: Any) -> np.ndarray:
    return np.concatenate(parts_and_axis[:-1], parts_and_axis[-1])


def _is_known(*values: Any) -> bool:
    return all(not isinstance(value, Node) or value.op == "constant" for value in values)
