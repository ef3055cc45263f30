"""Passes that decide which operations share a loop."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from pfplab.backend import Window
from pfplab.compiler.graph import ELEMENTWISE, Node
from pfplab.compiler.tracer import rows_of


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
    """

    inputs: tuple[Node, ...]
    weights: tuple[np.ndarray, ...]
    bias: np.ndarray
    geometry: tuple[Window, int] | None
    label: str
    of_variances: bool


def fuse_contractions(users: dict[Node, list[Node]], outputs: set[Node], join: bool) -> dict[Node, WeightedSum]:
    """Fold sums of contractions, and constant shifts and scales of their channels, into weighted sums.

    That makes one loop of a variance's two terms and its bias, and folds a batch norm into the
    layer before it. Without `join`, each sum keeps one term. Absorbed nodes are left out of the result.
    """
    sums: dict[Node, WeightedSum] = {}
    for node in users:
        if node.op == "contract":
            x, weight = node.args
            bias, of_variances = np.zeros((1, weight.shape[0])), weight in node.tracer.variances
            sums[node] = WeightedSum((x,), (weight.attrs,), bias, node.attrs, node.label, of_variances)
        elif node.op in ("add", "subtract", "multiply"):
            free = [arg for arg in node.inputs if arg in sums and len(users[arg]) == 1 and arg not in outputs]
            fused = _fuse(node, {arg: sums[arg] for arg in free if arg.shape == node.shape})
            if fused and (join or len(fused.inputs) == 1):
                for arg in free:
                    del sums[arg]
                sums[node] = fused
    return sums


def _fuse(node: Node, parts: dict[Node, WeightedSum]) -> WeightedSum | None:
    if len(parts) == 2 and node.op == "add":
        a, b = parts.values()
        same_input = (a.inputs[0].shape, a.weights[0].shape[1:]) == (b.inputs[0].shape, b.weights[0].shape[1:])
        if same_input and a.geometry == b.geometry:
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


def cluster_elementwise(nodes: list[Node], sums: dict[Node, WeightedSum]) -> list[list[Node]]:
    """Split `nodes` into steps, each after all that it reads.

    A step is one operation, or the elementwise operations of one shape that lie equally deep in the
    graph and so can share a loop: the mean and variance of a ReLU, say.
    """
    depths: dict[Node, int] = {}
    steps: dict[object, list[Node]] = defaultdict(list)

    def fusable(node: Node) -> bool:
        return node.op in ELEMENTWISE and node not in sums

    for node in nodes:
        sources = sums[node].inputs if node in sums else node.inputs
        joins = (fusable(node) and fusable(source) and source.shape == node.shape for source in sources)
        depths[node] = max((depths[s] + (not joined) for s, joined in zip(sources, joins, strict=True)), default=0)
        steps[(depths[node], node.shape) if fusable(node) else node].append(node)
    return sorted(steps.values(), key=lambda step: depths[step[0]])
