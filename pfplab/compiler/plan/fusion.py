"""Passes that decide which operations share a loop."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from pfplab.backend import Window
from pfplab.checks import Shape
from pfplab.compiler.trace.graph import ELEMENTWISE, Node
from pfplab.compiler.trace.tracer import with_rank


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """Contractions of one geometry that are added up, plus a bias.

    Attributes
    ----------
    inputs : tuple of Node
    weights : tuple of ndarray
        For each input, of shape (draws, out, ...).
    bias : ndarray of shape (draws, out)
    geometry : (window, groups), or None for a dense layer
    of_variances : bool
        Whether the first term's weights are variances.
    scale : ndarray of shape (draws, out), optional
        Multiplies the sum of float16 weights.
    differs_by_row : bool
        Whether each row of a batch has its own weights.
    """

    inputs: tuple[Node, ...]
    weights: tuple[np.ndarray, ...]
    bias: np.ndarray
    geometry: tuple[Window, int] | None
    label: str
    of_variances: bool
    scale: np.ndarray | None = None
    differs_by_row: bool = False

    @property
    def window(self) -> Window:
        return self.geometry[0] if self.geometry else Window((1, 1))

    @property
    def groups(self) -> int:
        return self.geometry[1] if self.geometry else 1

    @property
    def input_shape(self) -> Shape:
        """Each input as (rows, channels, height, width), with all leading axes as rows."""
        shape = self.inputs[0].shape
        example = shape[-3:] if self.geometry else (shape[-1], 1, 1)
        return (math.prod(shape) // math.prod(example), *example)


def fuse_contractions(
    users: dict[Node, list[Node]], outputs: set[Node], join: bool, draws_are_rows: bool = False
) -> dict[Node, WeightedSum]:
    """Fold sums of contractions, and constant shifts and scales of their channels, into weighted sums.

    That makes one loop of a variance's two terms and its bias, and folds a batch norm into the
    layer before it. Without `join`, each sum keeps one term. Absorbed nodes are left out of the result.
    With `draws_are_rows`, nothing that differs by draw is folded into weights that all draws share.
    """
    sums: dict[Node, WeightedSum] = {}
    for node in users:
        if node.op == "contract":
            x, weight = node.args
            bias = node.tracer.once(np.zeros, (1, weight.shape[0]))
            of_variances = weight in node.tracer.variances
            differs = draws_are_rows and len(weight.attrs) > 1
            sums[node] = WeightedSum((x,), (weight.attrs,), bias, node.attrs, node.label, of_variances, None, differs)
        elif node.op in ("add", "subtract", "multiply"):
            free = [arg for arg in node.inputs if arg in sums and len(users[arg]) == 1 and arg not in outputs]
            fused = _fuse(node, {arg: sums[arg] for arg in free if arg.shape == node.shape})
            if not fused:
                continue
            varies_by_draw = max(map(len, (fused.bias, *fused.weights))) > 1
            if draws_are_rows and varies_by_draw and not fused.differs_by_row:
                continue
            if join or len(fused.inputs) == 1:
                for arg in free:
                    del sums[arg]
                sums[node] = fused
    return sums


def _fuse(node: Node, parts: dict[Node, WeightedSum]) -> WeightedSum | None:
    once = node.tracer.once
    if len(parts) == 2 and node.op == "add":
        a, b = parts.values()
        same_input = (a.inputs[0].shape, a.weights[0].shape[1:]) == (b.inputs[0].shape, b.weights[0].shape[1:])
        if same_input and (a.geometry, a.differs_by_row) == (b.geometry, b.differs_by_row):
            bias = once(np.add, a.bias, b.bias)
            return replace(a, inputs=a.inputs + b.inputs, weights=a.weights + b.weights, bias=bias)
    if len(parts) != 1:
        return None
    ((source, part),) = parts.items()
    first = node.args[0] is source
    operand = node.args[1 if first else 0]
    if node.op == "subtract" and not first:
        return None
    if not _is_per_channel(operand, len(node.shape), -3 if part.geometry else -1):
        return None
    values = operand.attrs if isinstance(operand, Node) else operand
    bias, *weights = (
        once(_by_channel, node.op, each, values) if each is part.bias or node.op == "multiply" else each
        for each in (part.bias, *part.weights)
    )
    return replace(part, weights=tuple(weights), bias=bias)


def _is_per_channel(operand: Node | float, rank: int, axis: int) -> bool:
    """Whether the operand is a constant that varies along `axis` alone."""
    if not isinstance(operand, Node):
        return True
    return operand.op == "constant" and math.prod(operand.shape) == with_rank(operand.attrs, rank).shape[axis]


def _by_channel(op: str, array: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """An operation on (draws, channels, ...), with one of the `values` for each draw and channel or for all."""
    rows = np.atleast_1d(values)
    return getattr(np, op)(array, rows.reshape(len(rows), -1, *[1] * (array.ndim - 2)))


def split_into_steps(nodes: list[Node], sums: dict[Node, WeightedSum]) -> list[list[Node]]:
    """Group `nodes` into steps, each after all that it reads.

    A step holds operations that lie equally deep in the graph and can share a loop: the elementwise
    ones of one shape, such as the mean and variance of a ReLU, or one layer's weighted sums.
    """
    depths: dict[Node, int] = {}
    steps: dict[object, list[Node]] = defaultdict(list)

    def turn(node: Node) -> int:
        """At each depth come sums, then reindexing and reductions, then elementwise operations."""
        return 0 if node in sums else 2 if node.op in ELEMENTWISE else 1

    def must_wait(node: Node, source: Node) -> bool:
        return turn(node) == 0 or (turn(source) == 2 and (turn(node) == 1 or source.shape != node.shape))

    for node in nodes:
        weighted = sums.get(node)
        sources = weighted.inputs if weighted else node.inputs
        depth = depths[node] = max((depths[source] + must_wait(node, source) for source in sources), default=0)
        if weighted:
            kind = weighted.label, weighted.inputs[0].shape, weighted.geometry, weighted.differs_by_row
            steps[depth, node.shape, kind].append(node)
        else:
            steps[(depth, node.shape) if turn(node) == 2 else node].append(node)
    return sorted(steps.values(), key=lambda step: (depths[step[0]], turn(step[0])))
