"""From a graph of recorded operations to nested layers."""

import dataclasses
from collections.abc import Callable

from pfplab.errors import InputError
from pfplab.layers import Layer, Normalize

Join = Callable[[list[list[Layer]]], Layer]


@dataclasses.dataclass(eq=False)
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
    #: The module that ran it, and whether it depends on the network's input.
    place: str = ""
    has_input: bool = False
    #: The axis of a log_softmax, which gets no layer.
    axis: int | None = None


def ancestry(output: TorchOp, recorded: list[TorchOp]) -> list[TorchOp]:
    """The nodes that `output` needs, in the order in which they ran."""
    needed = {output}
    for node in reversed(recorded):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in recorded if node in needed]


def nest(nodes: list[TorchOp]) -> list[Layer]:
    """The layers from the first node to the last. Branches become containers, so they must nest like brackets."""
    order = {node: position for position, node in enumerate(nodes)}
    fork: dict[TorchOp, TorchOp] = {}  # the last node through which every path to a node goes
    for node in nodes[1:]:
        tips = set(node.inputs)
        while len(tips) > 1:
            latest = max(tips, key=order.__getitem__)
            tips = tips - {latest} | {fork[latest]}
        fork[node] = tips.pop()
    placed: set[TorchOp] = set()

    def between(start: TorchOp, node: TorchOp) -> list[Layer]:
        layers: list[Layer] = []
        while node is not start:
            if node in placed:
                raise InputError(
                    f"{node.label} feeds skip connections that cross. They may follow or enclose one another only."
                )
            placed.add(node)
            layer = node.join([between(fork[node], end) for end in node.inputs]) if node.join else node.layer
            if isinstance(layer, Normalize) and layers and isinstance(after := layers[-1], Normalize):
                layers[-1] = Normalize(layer.mean + after.mean * layer.std, layer.std * after.std)
            elif layer is not None:
                layers.append(layer)
            node = fork[node]
        return layers[::-1]

    return between(nodes[0], nodes[-1])
