"""Reading a layer's linearisation, and warning where a mode cannot follow all of a layer's noise."""

import math
from collections.abc import Sequence

from pfplab.backend import Backend, Moments
from pfplab.distributions.base import varies
from pfplab.errors import warn_user
from pfplab.layers import Layer
from pfplab.layers.subclassing import describe_unknown, is_built_in
from pfplab.layers.traits import Point, Structure


def structure_at(layer: Layer, x: Moments) -> Structure | None:
    """What `layer` declares for the examples of `x`."""
    return layer.known_structure(tuple(x.mean.shape[1:]))


def is_matrix(structure: Structure | None) -> bool:
    """Whether a layer forms weighted sums over the last axis, as a dense layer does."""
    return structure is not None and structure.weight is not None and len(structure.weight.shape) == 2


def point_at(ops: Backend, layer: Layer, structure: Structure, inputs: Sequence[Moments], shares: bool) -> Point:
    """Where to linearise `layer`, or the merge of its routes, for these inputs without their covariances."""
    return Point(ops, structure.merge or layer.moments, [Moments(x.mean, x.var) for x in inputs], shares)


def rule_alone(ops: Backend, layer: Layer, structure: Structure | None, x: Moments, is_correlated: bool) -> Moments:
    """The layer's rule, for a mode that carries no covariance through it. It warns if that loses any."""
    out = layer.moments(ops, Moments(x.mean, x.var))
    if is_correlated or (structure is None and out.var is not None and not is_built_in(type(layer))):
        warn_of_lost_covariance(layer, structure)
    return out


def warn_of_lost_covariance(layer: Layer, structure: Structure | None) -> None:
    """Say that a mode has nothing but the layer's moment rule."""
    if structure is None:
        cause = f"{describe_unknown(type(layer))}, so the covariance that it passes on is unknown"
        remedy = "Give it a method `structure` (see pfp.layers.traits), or pass covariance='diagonal'."
    else:
        cause, remedy = f"This mode carries no covariance through {layer!r}", "pfp.compare shows what that costs."
    warn_user(f"{cause}. Its inputs and its outputs count as independent. {remedy}")


def warn_of_unshared_noise(layer: Layer, structure: Structure | None, x: Moments) -> None:
    """Say so if several outputs share a random parameter, and the layer's structure does not tell how."""
    if structure is None or structure.routes or structure.weight is not None or structure.most_factors:
        return
    shape = layer.output_shape(tuple(x.mean.shape[1:]))
    for name, value in layer.parameters().items():
        if math.prod(value.shape) < math.prod(shape) and varies(value) and not structure.shares_noise(shape):
            warn_user(
                f"Several outputs of {type(layer).__name__} share its random {name}, but that noise counts as "
                "independent for each. Declare it with `shared` of pfp.layers.traits.Gain."
            )
