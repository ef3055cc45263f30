"""A traced rule as plain tensor expressions, for graphs that others schedule."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from pfplab.checks import Shape
from pfplab.compiler.codegen import scalar
from pfplab.compiler.plan.views import packed
from pfplab.compiler.trace.graph import ELEMENTWISE, Node, in_order, users_of

#: Gives a tensor's entry at some indices.
Reader = Callable[[Sequence[Any]], Any]


def to_tensors(outputs: Sequence[Node], sources: Mapping[Node, Any], dtype: str) -> list[Any]:
    """A TE tensor for each of `outputs`, given one for each input and constant."""
    readers: dict[Node, Reader] = {}
    for node, users in users_of(in_order(outputs)).items():
        if node in sources:
            readers[node] = _reader(sources[node])
        else:
            read = _define(node, [readers[source] for source in node.inputs], dtype)
            # Expressions are trees, so a value that is read twice is stored instead of repeated.
            stored = len(users) > 1 or node.op in ("contract", "sum", "max")
            readers[node] = _reader(_compute(node.shape, read, node.op)) if stored else read
    return [_compute(node.shape, readers[node], name) for node, name in zip(outputs, ("mean", "var"), strict=True)]


def _define(node: Node, sources: list[Reader], dtype: str) -> Reader:
    if node.op in ELEMENTWISE:
        return lambda index: _elementwise(node, dict(zip(node.inputs, sources, strict=True)), index, dtype)
    shape = node.inputs[0].shape
    match node.op:
        case "contract":
            return lambda index: _contract(node, *sources, index)  # type: ignore[call-arg, arg-type]
        case "sum" | "max":
            return lambda index: _reduce(node, sources[0], index)
        case "windows":
            window, fill = node.attrs
            return lambda i: _padded(sources[0], shape, window, i[:-4], i[-4:-2], i[-2:], scalar.constant(fill, dtype))
        case "lookup":
            return lambda index: _lookup(sources[0](index[:-1]), sources[1], node.inputs[1].shape[0], index[-1], dtype)
        case "concat":
            return lambda index: _concat(node, sources, list(index))
    views = {
        "index": lambda view: view[node.attrs],
        "transpose": lambda view: view.through(lambda array: array.transpose(node.attrs)),
        "reshape": lambda view: packed(node.shape),
    }
    view = views[node.op](packed(shape))

    def read(index: Sequence[Any]) -> Any:
        flat = sum((i * stride for i, stride in zip(index, view.strides, strict=True)), view.offset)
        return sources[0]([flat // math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape)])

    return read


def _elementwise(node: Node, sources: Mapping[Node, Reader], index: Sequence[Any], dtype: str) -> Any:
    def value(arg: Node | float) -> Any:
        if not isinstance(arg, Node):
            return scalar.constant(arg, dtype)
        own = index[len(index) - len(arg.shape) :]
        return sources[arg]([i if length > 1 else 0 for i, length in zip(own, arg.shape, strict=True)])

    return scalar.operation(node.op, [value(arg) for arg in node.args], dtype)


def _contract(node: Node, x: Reader, weight: Reader, index: Sequence[Any]) -> Any:
    outputs, *lengths = node.inputs[1].shape
    depth, *cell = axes = [te.reduce_axis((0, length)) for length in lengths]
    if node.attrs is None:
        return te.sum(x([*index[:-1], depth]) * weight([index[-1], depth]), axis=axes)
    window, groups = node.attrs
    factor = weight([index[-3], *axes])
    channel = index[-3] // (outputs // groups) * lengths[0] + depth
    entry = _padded(x, node.inputs[0].shape, window, [*index[:-3], channel], index[-2:], cell, 0.0)
    return te.sum(entry * factor, axis=axes)


def _padded(x: Reader, shape: Shape, window: Any, leading: Any, position: Any, cell: Any, fill: Any) -> Any:
    """The entry in `cell` of the window at `position`."""
    geometry = zip(position, cell, window.stride, window.dilation, window.padding, strict=True)
    row, column = (at * stride + step * dilation - before for at, step, stride, dilation, (before, _) in geometry)
    inside = tirx.all(row >= 0, row < shape[-2], column >= 0, column < shape[-1])
    return tirx.if_then_else(inside, x([*leading, row, column]), fill)


def _reduce(node: Node, x: Reader, index: Sequence[Any]) -> Any:
    axes = {axis: te.reduce_axis((0, node.inputs[0].shape[axis])) for axis in node.attrs}
    full = list(index)
    for axis, variable in axes.items():
        full.insert(axis, variable)
    return (te.sum if node.op == "sum" else te.max)(x(full), axis=list(axes.values())) if axes else x(full)


def _lookup(x: Any, table: Reader, rows: int, column: Any, dtype: str) -> Any:
    """An expression can raise no error, so an invalid index gives NaN."""
    row = scalar.row_number(x, rows, dtype)
    return tirx.Select(tirx.EQ(tirx.Cast(dtype, row), x), table([row, column]), scalar.constant(math.nan, dtype))


def _concat(node: Node, parts: list[Reader], index: list[Any]) -> Any:
    axis, value = node.attrs, None
    starts = np.cumsum([0, *(part.shape[axis] for part in node.inputs)]).tolist()
    for read, start in zip(parts, starts, strict=False):
        entry = read([*index[:axis], index[axis] - start, *index[axis + 1 :]])
        value = entry if value is None else tirx.if_then_else(index[axis] >= start, entry, value)
    return value


def _compute(shape: Shape, read: Reader, name: str) -> Any:
    return te.compute(shape, lambda *index: read(index), name)


def _reader(tensor: Any) -> Reader:
    return lambda index: tensor(*index)
