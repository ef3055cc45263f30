"""The named architectures, filled with a checkpoint's parameters."""

import itertools
import re
import warnings
from collections.abc import Callable

from pfplab.backend import Parameter
from pfplab.errors import InputError
from pfplab.layers import Conv2d, Dense, Flatten, Layer, MaxPool2d, ReLU
from pfplab.network import Network

_INPUT_SHAPE = (1, 28, 28)

#: A layer's "weight" and, where it has one, its "bias".
Weights = dict[str, Parameter]


def _lenet5(weights: list[Weights]) -> list[Layer]:
    if [layer["weight"].shape[2:] for layer in weights] != [(5, 5), (5, 5), (), (), ()]:
        raise InputError("It takes two 5×5 convolutions and three dense layers.")
    first, second = (
        Conv2d(layer["weight"], layer.get("bias"), padding=padding)
        for layer, padding in zip(weights, (2, 0), strict=False)
    )
    return [first, ReLU(), MaxPool2d(2), second, ReLU(), MaxPool2d(2), *_mlp(weights[2:])]


def _mlp(weights: list[Weights]) -> list[Layer]:
    if any(len(layer["weight"].shape) != 2 for layer in weights):
        raise InputError("It takes only dense layers.")
    pairs = ((ReLU(), Dense(layer["weight"], layer.get("bias"))) for layer in weights)
    return [Flatten(), *list(itertools.chain(*pairs))[1:]]


ARCHITECTURES: dict[str, Callable[[list[Weights]], list[Layer]]] = {"lenet5": _lenet5, "mlp": _mlp}


def assemble(architecture: str, parameters: dict[str, Parameter]) -> Network:
    """The named network with `parameters`, whose names end in ".weight" or ".bias". Every one must find a place."""
    layers = _group_by_layer(parameters)
    shapes = {name: weights["weight"].shape for name, weights in layers.items()}

    def build(order: list[str]) -> Network:
        return Network(ARCHITECTURES[architecture]([layers[name] for name in order]), _INPUT_SHAPE)

    try:
        net = build(list(layers))  # Pyro stores sites in the order of their use...
    except InputError as error:
        try:
            net = build(sorted(layers, key=lambda name: _depth(shapes[name])))  # ...but point estimates first
        except InputError:
            found = ", ".join(f"{name} {shape}" for name, shape in itertools.islice(shapes.items(), 12))
            raise InputError(f"Its weights are {found}, which do not fit {architecture!r}. {error}") from None
    _check_order_is_certain(shapes)
    bare = [name for name, weights in layers.items() if "bias" not in weights]
    if 0 < len(bare) < len(layers):
        warnings.warn(f"The checkpoint has no bias for {', '.join(bare)}, so none is added there.", stacklevel=3)
    return net


def _group_by_layer(parameters: dict[str, Parameter]) -> dict[str, Weights]:
    layers: dict[str, Weights] = {
        name.removesuffix(".weight"): {"weight": value}
        for name, value in parameters.items()
        if name.endswith(".weight") and len(value.shape) in (2, 4)
    }
    for name, value in parameters.items():
        layer, _, role = name.rpartition(".")
        if layer not in layers or role not in ("weight", "bias"):
            raise InputError(
                f"Its parameter {name!r} of shape {value.shape} is not the '.weight' or '.bias' of a dense or "
                "convolution layer, and the named architectures have no others."
            )
        layers[layer][role] = value
    return layers


def _depth(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Sorts convolutions first, by growing channels, and then dense layers, by shrinking widths."""
    return (0, shape[1], shape[0]) if len(shape) == 4 else (1, -shape[1], -shape[0])


def _check_order_is_certain(shapes: dict[str, tuple[int, ...]]) -> None:
    """Layers of one shape fit in any order, so their names must confirm the order of the file."""
    previous: dict[tuple[int, ...], str] = {}
    for name, shape in shapes.items():
        if shape in previous and _natural(previous[shape]) > _natural(name):
            raise InputError(
                f"{previous[shape]!r} is stored before {name!r} and both have shape {shape}, so their order "
                "is uncertain. Number them in the order of their use, such as fc1 and fc2."
            )
        previous[shape] = name


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
