"""From a graph of recorded operations to nested layers."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.layers import Add, Concat, Flatten, Layer, Normalize, Reshape, Slice

Join = Callable[[list[list[Layer]]], Layer]
Edges = Mapping["TorchOp", tuple["TorchOp", ...]]


@dataclasses.dataclass(eq=False, repr=False)
class TorchOp:
    """One operation: a `layer` on one input, a `join` of several, or a `problem` if the output turns out to need it."""

    label: str
    inputs: tuple["TorchOp", ...] = ()
    layer: Layer | None = None
    join: Join | None = None
    problem: str | None = None
    #: The operation's name, and the module's name for each of the layer's parameters.
    operation: str = ""
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    #: For a field that is a random parameter after cutting or rearranging: the flat position of each entry in that.
    entries: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    #: The module's parameters from which its constants were computed.
    reads: frozenset[str] = frozenset()
    #: The module that ran it, and whether it depends on the network's input.
    place: str = ""
    has_input: bool = False
    #: The shape of one example of its result.
    shape: Shape = ()
    #: The axis of a log_softmax, which gets no layer, or that of a stack which comes before the batch.
    axis: int | None = None
    #: For an operation that treats all entries alike: its result as a function of its inputs, in PyTorch.
    function: Callable[..., Any] | None = None

    def then(self, *layers: Layer) -> "TorchOp":
        """A node that applies `layers` to this one's result."""
        node = self
        for layer in layers:
            node = TorchOp(self.label, (node,), layer, place=self.place, has_input=self.has_input)
        return node

    def become(self, source: "TorchOp", *layers: Layer) -> None:
        """Compute the result from `source`, with these `layers`."""
        self.inputs, self.layer = (source.then(*layers[:-1]),), layers[-1] if layers else None
        self.join = self.problem = self.function = None
        self.operation = ""


def sequence(*steps: Layer) -> Layer:
    """One layer that applies these in turn."""
    return steps[0] if len(steps) == 1 else Add((steps,))


def ancestry(output: TorchOp, edges: Edges | None = None, start: TorchOp | None = None) -> list[TorchOp]:
    """The nodes that `output` needs after any `start`, each after its inputs. `edges` may replace their inputs."""
    done: dict[TorchOp, None] = {}
    pending = [output]
    while pending:
        node = pending.pop()
        if node is not start and node not in done:
            inputs = node.inputs if edges is None else edges[node]
            if missing := [each for each in inputs if each is not start and each not in done]:
                pending += [node, *reversed(missing)]
            else:
                done[node] = None
    return list(done)


def feeding(nodes: list[TorchOp], is_target: Callable[[TorchOp], bool]) -> set[TorchOp]:
    """Those of the `nodes`, each after its inputs, whose result goes into a target by any path."""
    found: set[TorchOp] = set()
    for node in reversed(nodes):
        if node in found or is_target(node):
            found.update(node.inputs)
    return found


class Forks:
    """For each of the `nodes`, the last node through which every path to it goes."""

    def __init__(self, nodes: list[TorchOp], edges: Edges) -> None:
        self._order = {node: position for position, node in enumerate(nodes)}
        self.before: dict[TorchOp, TorchOp] = {}
        for node in nodes:
            if inputs := [each for each in edges[node] if each in self._order]:
                self.before[node] = self.common(inputs)

    def common(self, nodes: Iterable[TorchOp]) -> TorchOp:
        """The last node through which every path to any of these `nodes` goes, which may be one of them."""
        tips = set(nodes)
        while len(tips) > 1:
            latest = max(tips, key=self._order.__getitem__)
            tips = tips - {latest} | {self.before[latest]}
        return tips.pop()


def nest(output: TorchOp) -> list[Layer]:
    """The layers from the input to `output`. Branches become containers, and no node is placed twice."""
    edges = _with_constants_attached(ancestry(output))
    forks = Forks(nodes := ancestry(output, edges), edges)

    def between(start: TorchOp, node: TorchOp) -> list[Layer]:
        layers: list[Layer] = []
        while node is not start:
            if node.join and _uncross(node, fork := forks.before[node], edges):
                forks.before |= Forks([fork, *ancestry(node, edges, fork)], edges).before
            fork = forks.before[node]
            layer = node.join([between(fork, end) for end in edges[node]]) if node.join else node.layer
            if isinstance(layer, Normalize) and layers and isinstance(after := layers[-1], Normalize):
                layers[-1] = Normalize(layer.mean + after.mean * layer.std, layer.std * after.std)
            elif layer is not None:
                layers.append(layer)
            node = fork
        return layers[::-1]

    return between(nodes[0], output)


def _with_constants_attached(nodes: list[TorchOp]) -> dict[TorchOp, tuple[TorchOp, ...]]:
    """The inputs of each node. A `Constant` has none, and gets the last node that comes before all of its uses."""
    edges = {node: node.inputs for node in nodes}
    forks = Forks([node for node in nodes if node.has_input], edges)
    beside: dict[TorchOp, set[TorchOp]] = {node: set() for node in nodes}
    for node in reversed(nodes):
        for each in (each for each in node.inputs if not each.has_input):
            beside[each] |= beside[node] | {other for other in node.inputs if other.has_input}
    return edges | {node: (forks.common(beside[node]),) for node in nodes if not (node.inputs or node.has_input)}


def _uncross(join: TorchOp, fork: TorchOp, edges: dict[TorchOp, tuple[TorchOp, ...]]) -> bool:
    """Whether the branches of `join` shared any nodes. They now start from one tensor that carries what they need.

    A copy of a shared node in each branch would draw its weights anew.
    """
    branches = Counter(node for end in edges[join] for node in ancestry(end, edges, fork))
    if not (shared := {node for node, count in branches.items() if count > 1}):
        return False
    readers = [node for node in (*branches, join) if node not in shared]
    needed = {each for node in readers for each in edges[node]}
    carried = [node for node in (fork, *branches) if node in needed and (node is fork or node in shared)]
    are_channels = all(node.shape[1:] == fork.shape[1:] != () for node in carried)
    flat = () if are_channels else (Flatten(),)
    lengths = [math.prod(node.shape) if flat else node.shape[0] for node in carried]
    bundle = TorchOp(join.label, shape=(sum(lengths), *(() if flat else fork.shape[1:])))
    bundle.join = lambda parts: Concat(tuple((*part, *flat) for part in parts))
    edges[bundle] = tuple(carried)
    places = dict(zip(carried, itertools.pairwise(itertools.accumulate(lengths, initial=0)), strict=True))

    def unpacked(node: TorchOp) -> TorchOp:
        steps = (Slice(np.s_[:, slice(*places[node])]), *[Reshape(node.shape)] * (bool(flat) and len(node.shape) > 1))
        last = bundle.then(*steps)
        edges.update({each: each.inputs for each in ancestry(last, start=bundle)})
        return last

    for reader in readers:
        edges[reader] = tuple(unpacked(each) if each in places else each for each in edges[reader])
    return True
