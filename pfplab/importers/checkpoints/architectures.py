"""The named architectures, filled with a checkpoint's parameters."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.checkpoints.ordering import LayerValues, check_order_is_certain, group_by_layer
from pfplab.importers.libraries.reading import Reading
from pfplab.layers import Conv2d, Dense, Flatten, Layer, MaxPool2d, ReLU
from pfplab.network import Network

_IMAGE, _PIXELS = (1, 28, 28), 784


def _lenet5(weights: list[LayerValues]) -> list[Layer]:
    if [layer["weight"].shape[2:] for layer in weights] != [(5, 5), (5, 5), (), (), ()]:
        raise InputError("It takes two 5×5 convolutions and three dense layers.")
    first, second = (
        Conv2d(layer["weight"], layer.get("bias"), padding=padding)
        for layer, padding in zip(weights, (2, 0), strict=False)
    )
    return [first, ReLU(), MaxPool2d(2), second, ReLU(), MaxPool2d(2), *_mlp(weights[2:])]


def _mlp(weights: list[LayerValues]) -> list[Layer]:
    if any(len(layer["weight"].shape) != 2 for layer in weights):
        raise InputError("It takes only dense layers.")
    pairs = ((ReLU(), Dense(layer["weight"], layer.get("bias"))) for layer in weights)
    return [Flatten(), *list(itertools.chain(*pairs))[1:]]


ARCHITECTURES: dict[str, Callable[[list[LayerValues]], list[Layer]]] = {"lenet5": _lenet5, "mlp": _mlp}


def assemble(architecture: str, reading: Reading, order: Any = None) -> Network:
    """The named network with the parameters that were read. Every one must find a place."""
    layers = group_by_layer(reading.parameters, reading.keeps_order, order)
    for name, weights in layers.items():
        if "weight" not in weights or len(weights["weight"].shape) not in (2, 4) or weights.keys() - {"weight", "bias"}:
            raise InputError(
                f"Its parameter {f'{name}.{next(iter(weights))}'!r} is not of a dense or convolution layer, and the "
                "named architectures have no others. For batch norm, give a Network or the torch module instead."
            )
    if not layers:
        raise InputError("It holds no weight of a dense or convolution layer.")
    shapes = {name: weights["weight"].shape for name, weights in layers.items()}

    def build(names: list[str]) -> Network:
        built = ARCHITECTURES[architecture]([layers[name] for name in names])
        return Network(built, _input_shape(shapes[names[0]]))

    names, as_saved = list(layers), reading.keeps_order
    try:
        net = build(names)
    except InputError as error:
        try:
            if order is not None:
                raise
            names, as_saved = _by_shape(shapes), False
            net = build(names)
        except InputError:
            found = ", ".join(f"{name} {shape}" for name, shape in itertools.islice(shapes.items(), 12))
            raise InputError(f"Its weights are {found}, which do not fit {architecture!r}. {error}") from None
    if order is None:
        equal = [[name for name in names if shapes[name] == shape] for shape in dict.fromkeys(shapes.values())]
        is_settled = as_saved and (net.input_shape == _IMAGE or net.input_shape != net.output_shape)
        check_order_is_certain(equal if is_settled else equal + _loops(names, shapes), reading.keeps_order)
    bare = [name for name, weights in layers.items() if "bias" not in weights]
    if 0 < len(bare) < len(layers):
        reading.warn(f"The checkpoint has no bias for {', '.join(bare)}, so none is added there.")
    if any(source.is_optional for source in reading.sources.values()):
        reading.warn(
            "blitz stores a dense layer's bias even with bias=False. Every bias was taken as used; "
            "if one was not, give a Network or the torch module as the architecture."
        )
    reading.notes.append(f"Layers in the order of their use: {', '.join(names)}.")
    return net


def _input_shape(first_weight: Shape) -> Shape:
    return first_weight[1:] if len(first_weight) == 2 and first_weight[1] != _PIXELS else _IMAGE


def _by_shape(shapes: dict[str, Shape]) -> list[str]:
    """Convolutions first, by growing channels, and then dense layers, each taking the width of the one before."""
    names = sorted((name for name in shapes if len(shapes[name]) == 4), key=lambda name: shapes[name][1::-1])
    dense = {name: shape for name, shape in shapes.items() if len(shape) == 2}
    inputs, outputs = (Counter(shape[axis] for shape in dense.values()) for axis in (1, 0))
    width = max(inputs - outputs or inputs, default=0)
    while dense:
        names.append(min(dense, key=lambda name: (dense[name][1] != width, dense[name][0] != width)))
        width = dense.pop(names[-1])[0]
    return names


def _loops(names: list[str], shapes: dict[str, Shape]) -> list[list[str]]:
    """The runs of dense layers with equal input and output width, whose position the shapes leave open."""
    dense = [name for name in names if len(shapes[name]) == 2]
    last = {shapes[name][0]: position for position, name in enumerate(dense)}
    return [dense[start : last.get(shapes[name][1], -1) + 1] for start, name in enumerate(dense)]
