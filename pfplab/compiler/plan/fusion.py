"""Passes that decide which operations share a loop."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from pfplab.backend import Window
from pfplab.checks import Shape
from pfplab.compiler.trace.graph import ELEMENTWISE, Node
from pfplab.compiler.trace.tracer import rows_of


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
            bias, of_variances = np.zeros((1, weight.shape[0])), weight in node.tracer.variances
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
    if len(parts) == 2 and node.op == "add":
        a, b = parts.values()
        same_input = (a.inputs[0].shape, a.weights[0].shape[1:]) == (b.inputs[0].shape, b.weights[0].shape[1:])
        if same_input and (a.geometry, a.differs_by_row) == (b.geometry, b.differs_by_row):
            return replace(a, inputs=a.inputs + b.inputs, weights=a.weights + b.weights, bias=a.bias + b.bias)
    if len(parts) != 1:
        return None
    ((source, part),) = parts.items()
    first = node.args[0] is source
    values = _per_channel(node.args[1 if first else 0], len(node.shape), -3 if part.geometry else -1)
    if values is None or (node.op == "subtract" and not first):
        return None
    if node.op != "multiply":
        return replace(part, bias=part.bias + values if node.op == "add" else part.bias - values)
    weights = tuple(weight * values.reshape(*values.shape, *[1] * (weight.ndim - 2)) for weight in part.weights)
    return replace(part, weights=weights, bias=part.bias * values)


def _per_channel(operand: Node | float, rank: int, axis: int) -> np.ndarray | None:
    """The operand as (draws, channels or 1), if it is a constant that varies along `axis` alone."""
    if not isinstance(operand, Node):
        return np.full((1, 1), operand)
    if operand.op != "constant":
        return None
    values = rows_of(operand, rank)
    return values.reshape(len(values), -1) if values[0].size == values.shape[axis] else None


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
