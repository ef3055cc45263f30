"""From a graph to a list of kernel calls.

Reindexing only changes strides, and cheap arithmetic is done wherever its result is read. So memory
is written only by contractions, reductions, costly rules and the copies that lay out their inputs.
"""

import math
from collections.abc import Sequence

import numpy as np

from pfplab.backend import NumpyBackend, Window
from pfplab.checks import Shape
from pfplab.compiler.fusion import WeightedSum, cluster_elementwise, fuse_contractions
from pfplab.compiler.graph import ELEMENTWISE, Node, in_order, users_of
from pfplab.compiler.half import halve
from pfplab.compiler.layout import choose_kernels, pack_channels, pack_weights
from pfplab.compiler.options import Options
from pfplab.compiler.stages import Stage, is_costly, loop_stage, merge_axes
from pfplab.compiler.views import Apply, Buffer, Expr, View, layout_of, map_views, packed, reindex

# A costly rule needs runs of about this many vectors to keep the core busy.
_LONG_RUN = 8


class Planner:
    """Plans the `stages` that compute the named outputs."""

    def __init__(self, outputs: dict[str, Node], options: Options) -> None:
        self.stages: list[Stage] = []
        self._options, self._half = options, options.precision == "float16"
        self._values: dict[Node, Expr] = {}
        self._label = ""
        self._outputs = set(outputs.values())
        self._users = users_of(in_order(outputs.values()))
        self._sums = fuse_contractions(self._users, self._outputs, join=not self._half)
        for step in cluster_elementwise(self._live_nodes(), self._sums):
            self._plan(step)
        for name, node in outputs.items():
            self._label = node.label
            self._store(packed(node.shape, buffer=Buffer(math.prod(node.shape), name)), self._values[node])

    def _live_nodes(self) -> list[Node]:
        """The nodes that no weighted sum has absorbed."""
        live = set(self._outputs)
        for node in reversed(self._users):
            if node in live:
                live.update(self._sums[node].inputs if node in self._sums else node.inputs)
        return [node for node in self._users if node in live]

    def _plan(self, step: list[Node]) -> None:
        node = step[0]
        self._label = node.label
        if node in self._sums:
            self._values[node] = self._contract(self._sums[node], node.shape)
        elif node.op in ELEMENTWISE:
            self._elementwise(step)
        else:
            self._values[node] = self._rearrange(node, [self._values[source] for source in node.inputs])

    def _rearrange(self, node: Node, sources: list[Expr]) -> Expr:
        match node.op:
            case "input":
                return packed(node.shape, buffer=Buffer(math.prod(node.shape), node.attrs))
            case "constant":
                return _constant(node.attrs)
            case "index":
                return map_views(sources, lambda view: view[node.attrs])[0]
            case "transpose":
                return reindex(sources[0], lambda array: array.transpose(node.attrs))
            case "reshape":
                return self._reshape(sources[0], node.inputs[0].shape, node.shape)
            case "windows":
                return self._windows(sources[0], node.inputs[0].shape, *node.attrs)
            case "concat":
                return self._concat(node, sources)
            case _:
                return self._reduce(node, sources[0])

    def _elementwise(self, step: list[Node]) -> None:
        shape, members = step[0].shape, set(step)

        def argument(arg: Node | float) -> Expr:
            if not isinstance(arg, Node):
                return arg
            value = self._values[arg]
            return value if arg.shape == shape else reindex(value, lambda array: np.broadcast_to(array, shape))

        for node in step:
            self._values[node] = Apply(node.op, tuple(map(argument, node.args)))
        results = [node for node in step if node in self._outputs or not members.issuperset(self._users[node])]
        exprs = [self._values[node] for node in results]
        if not is_costly(exprs):
            return
        self._label = step[len(step) // 2].label
        # Axes that the next step slices go outermost, so that each slice is one run.
        sliced = {axis for node in results for user in self._users[node] for axis in _sliced_axes(user)}
        order = sorted(layout_of(exprs, len(shape)), key=lambda axis: axis not in sliced)
        outputs = [packed(shape, order) for _ in results]
        exprs = map_views(exprs, lambda view: self._in_long_runs(view, outputs[0]))
        self.stages.append(loop_stage(outputs, exprs, self._label))
        self._values.update(zip(results, outputs, strict=True))

    def _in_long_runs(self, view: View, like: View) -> View:
        """`view`, or a copy laid out as `like` if it would cut the vector loop short. Copies are cheap."""
        extents, (strides, _) = merge_axes([view, like], like.order)
        if abs(strides[-1]) <= 1 and (len(extents) == 1 or extents[-1] >= _LONG_RUN * self._options.lanes * 2):
            return view
        return self._store(packed(like.shape, like.order), view)

    def _contract(self, weighted: WeightedSum, out_shape: Shape) -> Expr:
        window, groups = weighted.geometry or (Window((1, 1)), 1)
        source = weighted.inputs[0].shape
        example = source[-3:] if weighted.geometry else (source[-1], 1, 1)
        rows, (_, height, width) = math.prod(source) // math.prod(example), example
        weighted, *scale = (halve(weighted) if self._half else None) or (weighted,)
        kernel, *batched = choose_kernels((rows, *example), weighted, self._options)
        self._label = weighted.label

        def by_group(array: np.ndarray, count: int) -> np.ndarray:
            """(rows, height, width, a, b) as (rows, groups, `count` channels, height, width)."""
            ordered = array.transpose(0, 4, 3, 1, 2) if kernel.groups_in_lanes else array.transpose(0, 3, 4, 1, 2)
            return ordered[:rows, :groups, :count]

        x = packed(kernel.x_shape)
        if window.padded(example) != (height, width):
            self._store(x, 0.0)
        (top, _), (left, _) = window.padding
        for term, node in enumerate(weighted.inputs):
            inside = x[:, term, top : top + height, left : left + width].through(lambda a: by_group(a, kernel.depth))
            self._store(inside, self._reshape(self._values[node], source, inside.shape))

        weight = _constant(pack_weights(weighted, kernel, groups))
        bias = _constant(np.stack([pack_channels(v, kernel, groups) for v in (weighted.bias, *scale)], axis=1))
        out = packed((*kernel.out_shape[:4], kernel.vectors * kernel.lanes))
        operands = tuple((view.buffer, 0) for view in (x, weight, bias, out))
        self.stages.append(Stage(kernel, operands, self._label, tuple(batched)))
        out_height, out_width = window.positions(example)
        result = out[:, :out_height, :out_width].through(lambda a: by_group(a, weighted.bias.shape[1] // groups))
        return self._reshape(result, result.shape, out_shape)

    def _reshape(self, expr: Expr, old: Shape, new: Shape) -> Expr:
        try:
            return reindex(expr, lambda array: array.reshape(new, copy=False))
        except ValueError:  # no strides can express it
            return self._reshape(self._store(packed(old), expr), old, new)

    def _windows(self, expr: Expr, shape: Shape, window: Window, fill: float) -> Expr:
        if window.padded(shape) != shape[-2:]:
            (top, _), (left, _) = window.padding
            padded = self._store(packed((*shape[:-2], *window.padded(shape)), layout_of([expr], len(shape))), fill)
            self._store(padded[..., top : top + shape[-2], left : left + shape[-1]], expr)
            expr = padded
        unpadded = Window(window.kernel, window.stride, window.dilation)
        return reindex(expr, lambda array: NumpyBackend().windows(array, unpadded, fill))

    def _concat(self, node: Node, sources: Sequence[Expr]) -> View:
        axis, start = node.attrs, 0
        out = packed(node.shape, layout_of(sources, len(node.shape)))
        for part, expr in zip(node.inputs, sources, strict=True):
            self._store(out[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))], expr)
            start += part.shape[axis]
        return out

    def _reduce(self, node: Node, expr: Expr) -> View:
        shape = node.inputs[0].shape
        kept = [axis for axis in range(len(shape)) if axis not in node.attrs]
        out = packed(node.shape, [kept.index(axis) for axis in layout_of([expr], len(shape)) if axis in kept])
        spread = out.through(lambda array: np.broadcast_to(np.expand_dims(array, node.attrs), shape))
        self.stages.append(loop_stage([spread], [expr], self._label, "add" if node.op == "sum" else "maximum"))
        return out

    def _store(self, out: View, expr: Expr) -> View:
        self.stages.append(loop_stage([out], [expr], self._label))
        return out


def _constant(values: np.ndarray) -> View:
    rows = values.reshape(len(values), -1)
    return packed(values.shape[1:], buffer=Buffer(rows.shape[1], values=rows))


def _sliced_axes(node: Node) -> list[int]:
    """The axes of its input that an "index" node cuts."""
    if node.op != "index":
        return []
    shape = node.inputs[0].shape
    index = [entry for entry in node.attrs if entry is not None]
    if ... in index:
        at = index.index(...)
        index[at : at + 1] = [slice(None)] * (len(shape) - len(index) + 1)
    return [axis for axis, entry in enumerate(index) if entry != slice(None)]
