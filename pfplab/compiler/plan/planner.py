"""From a graph to a list of kernel calls.

Reindexing only changes strides, and cheap arithmetic is done wherever its result is read. So memory
is written only by contractions, reductions, costly rules and the copies that lay out their inputs.
"""

import math

import numpy as np

from pfplab.backend import NumpyBackend, Window
from pfplab.checks import Shape
from pfplab.compiler.options import Options
from pfplab.compiler.plan.copies import remove_copies
from pfplab.compiler.plan.fusion import WeightedSum, fuse_contractions, split_into_steps
from pfplab.compiler.plan.layout import ends_in_square, halve, is_batched
from pfplab.compiler.plan.products import ProductBuilder
from pfplab.compiler.plan.stages import Stage, is_costly
from pfplab.compiler.plan.views import Apply, Buffer, Expr, constant, layout_of, map_views, packed, parts_of, reindex
from pfplab.compiler.trace.graph import ELEMENTWISE, Node, in_order, users_of

# Compile time grows faster than a loop's length, so a long chain of elementwise layers gets several.
_LONGEST_LOOP = 512


def plan(outputs: dict[str, Node], options: Options, draws_are_rows: bool = False) -> list[Stage]:
    """The stages that compute the named outputs. `draws_are_rows` is as for `place`."""
    return remove_copies(_Planner(outputs, options, draws_are_rows).builder.stages)


class _Planner:
    def __init__(self, outputs: dict[str, Node], options: Options, draws_are_rows: bool) -> None:
        self._once = next(iter(outputs.values())).tracer.once
        self.builder = ProductBuilder(options, self._once)
        self._schedule, self._half = options.schedule, options.precision == "float16"
        self._values: dict[Node, Expr] = {}
        self._outputs = set(outputs.values())
        self._users = users_of(in_order(outputs.values()))
        self._sums = fuse_contractions(self._users, self._outputs, not self._half, draws_are_rows)
        for step in split_into_steps(self._live_nodes(), self._sums):
            node = step[len(step) // 2]
            self.builder.label = self._sums[node].label if node in self._sums else node.label
            self.builder.pooling = node.pooling and node not in self._sums
            if node in self._sums:
                self._contract(step)
            elif node.op in ELEMENTWISE:
                for start in range(0, len(step), _LONGEST_LOOP):
                    self._elementwise(step[start : start + _LONGEST_LOOP])
            elif node not in self._values:
                self._values[node] = self._rearrange(node, [self._values[source] for source in node.inputs])
        for name, node in outputs.items():
            self.builder.store(packed(node.shape, buffer=Buffer(math.prod(node.shape), name)), self._values[node])

    def _live_nodes(self) -> list[Node]:
        """The nodes that no weighted sum has absorbed."""
        live = set(self._outputs)
        for node in reversed(self._users):
            if node in live:
                live.update(self._sums[node].inputs if node in self._sums else node.inputs)
        return [node for node in self._users if node in live]

    def _contract(self, step: list[Node]) -> None:
        sums = [self._sums[node] for node in step]
        loops = self._schedule.loops
        joint = loops == "one" or (loops == "auto" and is_batched(sums[0]) and ends_in_square(sums))
        for nodes in [step] if joint and not self._half else [[node] for node in step]:
            sums = [halve(self._sums[node], self._once) if self._half else self._sums[node] for node in nodes]
            inputs = [self._values[source] for weighted in sums for source in weighted.inputs]
            self._values.update(zip(nodes, self.builder.contract(sums, inputs, nodes[0].shape), strict=True))

    def _elementwise(self, step: list[Node]) -> None:
        shape, members = step[0].shape, set(step)
        for node in step:
            self._values[node] = Apply(node.op, tuple(self._broadcast(arg, shape) for arg in node.args))
        results = [node for node in step if node in self._outputs or not members.issuperset(self._users[node])]
        exprs = [self._values[node] for node in results]
        if not is_costly(exprs):
            return
        readers = [[user for user in self._users[node] if user not in members] for node in results]
        if self._outputs.isdisjoint(results) and (window := self._only_window(readers)):
            # Computing the rule window by window spares the pooling after it a copy.
            results = [reader for (reader,) in readers]
            exprs = map_views(exprs, lambda view: view.through(lambda a: NumpyBackend().windows(a, window, 0.0)))
            shape = results[0].shape
            outermost = [len(shape) - 1, len(shape) - 2]
        else:  # axes that the next step slices go outermost, so that each slice is one run
            outermost = sorted({axis for users in readers for user in users for axis in _sliced_axes(user)})
        order = outermost + [axis for axis in layout_of(exprs, len(shape)) if axis not in outermost]
        self._values.update(zip(results, self.builder.compute(exprs, shape, order), strict=True))

    def _broadcast(self, arg: Node | float, shape: Shape) -> Expr:
        if not isinstance(arg, Node):
            return arg
        value = self._values[arg]
        if arg.shape == shape:
            return value
        if any(part.op in ("sqrt", "divide") for part in parts_of([value]) if isinstance(part, Apply)):
            out = packed(arg.shape, layout_of([value], len(arg.shape)))
            value = self._values[arg] = self.builder.store(out, value)  # or each repetition would compute it again
        return reindex(value, lambda array: np.broadcast_to(array, shape))

    def _only_window(self, readers: list[list[Node]]) -> Window | None:
        """The window through which alone some values are read, cell by cell, with no overlap and no padding."""
        if self._schedule.pooling == "generic" or any(len(users) != 1 or users[0].op != "windows" for users in readers):
            return None
        window, *others = {users[0].attrs[0] for users in readers}
        plain = not any(map(any, window.padding)) and all(map(int.__ge__, window.stride, window.span))
        sliced = all(user.op == "index" for (reader,) in readers for user in self._users[reader])
        return window if plain and sliced and not others else None

    def _rearrange(self, node: Node, sources: list[Expr]) -> Expr:
        shape = node.inputs[0].shape if sources else ()
        match node.op:
            case "input":
                return packed(node.shape, buffer=Buffer(math.prod(node.shape), node.attrs))
            case "constant":
                return self._once(constant, node.attrs)
            case "store":
                return self.builder.store(packed(shape), sources[0])
            case "index":
                (value,) = map_views(sources, lambda view: view[node.attrs])
                is_pooled = node.pooling and len(node.shape) == 4 and isinstance(value, Apply)
                return Apply("pooled", (value,)) if is_pooled else value
            case "transpose":
                return reindex(sources[0], lambda array: array.transpose(node.attrs))
            case "reshape":
                return self.builder.reshape(sources[0], shape, node.shape)
            case "windows":
                return self.builder.windows(sources[0], shape, *node.attrs)
            case "lookup":
                return self.builder.lookup(sources[0], sources[1], shape, node.inputs[1].shape)
            case "cholesky":
                return self.builder.cholesky(sources[0], sources[1], shape)
            case "gram":
                return self.builder.gram(sources[0], sources[1], shape, node.inputs[1].shape)
            case "matmul":
                return self.builder.matmul(sources, [factor.shape for factor in node.inputs], node.shape)
            case "correlate":
                geometry, bias = (node.attrs, shape[1]), np.zeros((1, math.prod(node.shape[1:4])))
                weighted = WeightedSum((node.inputs[0],), (np.zeros(()),), bias, geometry, node.label, False)
                return self.builder.contract([weighted], sources[:1], node.shape, sources[1])[0]
            case "concat":
                lengths = [part.shape[node.attrs] for part in node.inputs]
                return self.builder.concat(sources, lengths, node.shape, node.attrs)
        return self.builder.reduce(sources[0], shape, node.attrs, {"sum": "add", "max": "maximum"}[node.op])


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
