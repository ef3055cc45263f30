"""A `Network` as the architecture: its layers stay, and a checkpoint's parameters replace theirs."""

from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.checkpoints.ordering import LayerValues, check_order_is_certain, group_by_layer
from pfplab.importers.libraries import laplace
from pfplab.importers.libraries.reading import STATISTICS, Reading
from pfplab.layers import BatchNorm, GaussianHead, Layer
from pfplab.network import Network, Path


def layout_of(net: Network) -> dict[str, Shape]:
    """The shape of each parameter, in order, under a name such as "3.weight"."""
    return {f"{_name(path)}.{role}": p.shape for path, layer in net.walk() for role, p in _weights(layer).items()}


def fill_network(net: Network, reading: Reading, order: Any = None) -> Network:
    """`net` with the parameters that were read. Layers pair up by shape, and those of one shape in order."""
    layers = group_by_layer(reading.parameters, reading.keeps_order, order)
    places = {path: slots for path, layer in net.walk() if (slots := _slots(layer))}
    own = {_name(path): path for path in places}
    if reading.conventions.keys() & laplace.LIBRARY.conventions and reading.parameters.keys() == layout_of(net).keys():
        names = {path: name for name, path in own.items() if name in layers}  # a flat vector was cut to fit `net`
    else:
        names = _pair(places, layers, reading.keeps_order, is_given=order is not None)

    def fill(path: Path, layer: Layer) -> Layer:
        if path not in places:
            return layer
        name = names.get(path, _name(path))
        return layer.with_fields(_fields(layer, name, layers.get(name, {}), reading))

    filled = net.map_layers(fill)
    reading.notes.append(f"Layers in the order of their use: {', '.join(names[p] for p in places if p in names)}.")
    return filled


def _name(path: Path) -> str:
    return ".".join(map(str, path))


def _weights(layer: Layer) -> LayerValues:
    """A regressor's noise is no parameter of the model that another library trained."""
    return {} if isinstance(layer, GaussianHead) else layer.parameters()


def _slots(layer: Layer) -> LayerValues:
    statistics = {role: getattr(layer, role) for role in STATISTICS} if isinstance(layer, BatchNorm) else {}
    return _weights(layer) | statistics


def _size(weights: LayerValues) -> Shape:
    return weights["weight"].shape if "weight" in weights else next(iter(weights.values())).shape


def _pair(
    places: dict[Path, LayerValues], layers: dict[str, LayerValues], keeps_order: bool, is_given: bool
) -> dict[Path, str]:
    names: dict[Path, str] = {}
    for size in dict.fromkeys(map(_size, [*places.values(), *layers.values()])):
        wanted = [path for path, slots in places.items() if _size(slots) == size]
        found = [name for name, weights in layers.items() if _size(weights) == size]
        if len(wanted) != len(found):
            raise InputError(
                f"The network has {len(wanted)} layers with parameters of shape {size}, but the file has "
                f"{len(found)}: {found[:12]}. Give the architecture that was trained."
            )
        if not is_given:
            check_order_is_certain([found], keeps_order)
        names.update(zip(wanted, found, strict=True))
    return names


def _fields(layer: Layer, name: str, weights: LayerValues, reading: Reading) -> LayerValues:
    slots, kind = _slots(layer), type(layer).__name__
    for role in sorted(weights.keys() - slots.keys()):
        key = f"{name}.{role}" if name else role
        reading.drop(key, f"It has {key!r}, but the network's {kind} there has no {role}.")
    for role, own in slots.items():
        if role in weights:
            continue
        untrained = role not in STATISTICS or np.all(own == {"running_mean": 0, "running_var": 1}[role])
        if untrained:
            raise InputError(
                f"It lacks '{name}.{role}', which the network's {kind} has. Save the model's whole state dict in it."
            )
        reading.notes.append(f"{name}.{role} is not in the file, and is the network's own.")
    return {role: value for role, value in weights.items() if role in slots}
