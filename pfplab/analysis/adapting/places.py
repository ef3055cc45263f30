"""Where in a network a pass can be corrected, cut short or made cheaper."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.checks import Shape
from pfplab.covariance.work import MAXIMUM_COST
from pfplab.distributions import Distribution
from pfplab.layers import Layer, MaxPool1d, MaxPool2d
from pfplab.layers.traits import Convolution, Coupled, Matrix, Structure
from pfplab.network import Network, Path, inputs_by_path
from pfplab.network.adaptation import Shortcut
from pfplab.network.randomness import is_random

# A short sweep may start before this many of the last matrices.
_STARTS = 3
# The correlation of more features than this takes too long to decompose.
_MOST_FEATURES = 4096
# Weights of rank one take about as long as this many input channels.
_RANK_ONE_COST = 8


class Place(NamedTuple):
    """A layer with the shape of its input, and the place before it in the same list of layers."""

    path: Path
    layer: Layer
    shape: Shape
    structure: Structure | None
    previous: "Place | None"


def places_of(net: Network) -> list[Place]:
    """Every layer, in the order of `Network.walk`."""
    found: dict[Path, Place] = {}
    for path, (layer, shape) in inputs_by_path(net).items():
        previous = found.get((*path[:-1], int(path[-1]) - 1))
        found[path] = Place(path, layer, shape, layer.known_structure(shape), previous)
    return list(found.values())


def nonlinear_layers(places: list[Place]) -> dict[Path, Shape]:
    """The layers whose means depend on their input's variance. An activation and its pooling count as one."""
    nonlinear = (place for place in places if place.structure and place.structure.nonlinear)
    return {each.path: each.shape for each in nonlinear if not (_pools(each) and _is_activation(each.previous))}


def short_starts(net: Network) -> list[int]:
    """The last layers whose inputs are features with a correlation to fit, or else the end of the network."""
    small = [i for i, shape in enumerate(net.shapes) if len(shape) == 1 and shape[0] <= _MOST_FEATURES]
    inner = [i for i in small if 0 < i < len(net.layers)]
    matrices = [i for i in inner if isinstance(net[i].known_structure(net.shapes[i]), Matrix)]
    return matrices[-_STARTS:] or [i for i in small if i == len(net.layers)]


def shortcuts_before(places: list[Place], start: int) -> list[Shortcut]:
    """The shortcuts that save work in the layers before `start`, the largest saving first."""
    savings: dict[Shortcut, int] = {}
    noisy = False
    for place in (place for place in places if int(place.path[0]) < start):
        savings |= {Shortcut(place.path, kind): saved for kind, saved in _savings(place, noisy) if saved > 0}
        noisy = noisy or (not place.layer.branches() and is_random(Network([place.layer], place.shape)))
    return sorted(savings, key=savings.__getitem__, reverse=True)


def _savings(place: Place, noisy: bool) -> Iterator[tuple[str, int]]:
    """Each kind of shortcut for a layer, with roughly the multiply-adds that it saves if the input is `noisy`."""
    structure, outputs = place.structure, math.prod(place.layer.output_shape(place.shape))
    # Averaged weights would drop any further noise of the layer.
    if isinstance(structure, Convolution | Matrix) and not (structure.noisy or structure.has_joint_noise):
        terms = ["own"] * isinstance(structure.weight, Distribution) + ["passed"] * noisy
        units, channels = structure.weight.shape[:2]
        if isinstance(structure, Convolution):
            cells, filtered = math.prod(structure.window.kernel), min(outputs, outputs // units * place.shape[0])
            yield from ((term, outputs * channels * (cells - 1) - filtered * cells) for term in terms)
        if isinstance(structure, Matrix) or structure.groups == 1:
            yield from ((f"{term}-rank", outputs * (channels - _RANK_ONE_COST)) for term in terms)
    is_max_pool = structure is not None and structure.factored_rule is not None
    if is_max_pool and noisy and _is_activation(place.previous) and _rises(place.previous):
        yield "pool", MAXIMUM_COST * (math.prod(place.shape) - outputs)
    if noisy and type(place.layer) in (MaxPool1d, MaxPool2d) and vars(place.layer)["rule"] != "largest-mean":
        yield "largest", MAXIMUM_COST * (math.prod(place.shape) - outputs)


def _pools(place: Place) -> bool:
    """Whether a nonlinear layer has only slopes backwards, as maxima and other reductions do."""
    return isinstance(place.structure, Coupled)


def _is_activation(place: Place | None) -> bool:
    return bool(place and place.structure and place.structure.nonlinear and place.structure.entrywise)


def _rises(place: Place | None) -> bool:
    """Whether an activation never falls, so that it commutes with a maximum."""
    assert place is not None
    x = np.sinh(np.linspace(-8, 8, 321)).reshape(-1, 1, 1, 1).repeat(place.shape[0], axis=1)
    return bool((np.diff(place.layer.forward(NumpyBackend(), x), axis=0) >= 0).all())
