"""Which fields of a traced network are which of the module's parameters, and so get which posterior."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pfplab.distributions import Distribution, Gaussian, Tied
from pfplab.errors import InputError
from pfplab.importers.tracing.graph import TorchOp
from pfplab.layers.linear import Linear
from pfplab.network import Network, Path
from pfplab.network.structure import walk

Place = tuple[Path, str]


class Field(NamedTuple):
    """A layer's field: the `name` of its parameter and, for a random one, the flat positions of its `entries`."""

    name: str
    entries: np.ndarray | None


def fields_of(net: Network, nodes: list[TorchOp]) -> dict[Place, Field]:
    by_layer = {id(layer): node for node in nodes if node.layer for _, layer in walk([node.layer])}
    return {
        (path, field): Field(name, by_layer[id(layer)].entries.get(field))
        for path, layer in net.walk()
        if id(layer) in by_layer
        for field, name in by_layer[id(layer)].names.items()
        if getattr(layer, field, None) is not None
    }


def with_posterior(net: Network, fields: Mapping[Place, Field], posterior: Mapping[str, Distribution]) -> Network:
    """`net` with the distribution of each random parameter, or of its part, in the `fields` that hold it."""
    uses: dict[str, dict[Place, np.ndarray]] = {name: {} for name in posterior}
    for place, (name, entries) in fields.items():
        if name in posterior:  # a library's layer or a stand-in takes the whole
            whole = np.arange(posterior[name].mean.size).reshape(posterior[name].shape)
            uses[name][place] = whole if entries is None else entries
    given: dict[Place, Distribution] = {}
    linear = {path for path, layer in net.walk() if isinstance(layer, Linear)}
    for name, places in uses.items():
        parts = {entries.tobytes(): entries for entries in places.values()}
        is_disjoint = not parts or np.bincount(np.concatenate([*map(np.ravel, parts.values())])).max() == 1
        for number, (key, entries) in enumerate(parts.items()):
            part = _part(posterior[name], entries, name)
            holders = [place for place in places if len(places) == 1 or places[place].tobytes() == key]
            if len(holders) > 1 or not is_disjoint:
                can_tie = isinstance(part, Gaussian) and all(path in linear for path, _ in holders)
                if not (can_tie and is_disjoint):
                    raise InputError(
                        f"{name} is random, and is used {len(places)} times. Only dense and convolution layers can "
                        "share a Gaussian parameter, and not with its transpose or with a part of it."
                    )
                part = Tied(part.mean, part.var, f"{name}[{number}]" if len(parts) > 1 else name)
            given |= dict.fromkeys(holders, part)
    return net.map_parameters(lambda path, field, old: given.get((path, field), old))


def _part(whole: Distribution, entries: np.ndarray, name: str) -> Distribution:
    if entries.shape == whole.shape and (entries.ravel() == np.arange(entries.size)).all():
        return whole
    if not isinstance(whole, Gaussian):
        raise InputError(f"{name} is cut or rearranged before use, so its posterior must be a diagonal Gaussian.")
    return Gaussian(whole.mean.ravel()[entries], whole.var.ravel()[entries])
