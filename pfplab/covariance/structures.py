"""Reading a layer's trait, and telling the user where it has none that serves."""

import math

from pfplab.backend import Moments
from pfplab.distributions.base import varies
from pfplab.errors import warn_user
from pfplab.layers import Layer
from pfplab.layers.subclassing import describe_unknown
from pfplab.layers.traits import Branches, Gain, Structure, Weights


def structure_at(layer: Layer, x: Moments) -> Structure | None:
    """What `layer` declares for the examples of `x`."""
    return layer.known_structure(tuple(x.mean.shape[1:]))


def warn_of_lost_covariance(layer: Layer, structure: Structure | None) -> None:
    """Say that a mode has nothing but the layer's moment rule."""
    if structure is None:
        cause = f"{describe_unknown(type(layer))}, so the covariance that it passes on is unknown"
        remedy = "Give it a method `structure` (see pfp.layers.traits), or pass covariance='diagonal'."
    else:
        cause, remedy = f"This mode carries no covariance through {layer!r}", "pfp.compare shows what that costs."
    warn_user(f"{cause}. Its inputs and its outputs count as independent. {remedy}")


def warn_of_unshared_noise(layer: Layer, structure: Structure | None, x: Moments) -> None:
    """Say so if several outputs share a random parameter, and the layer's trait does not tell how."""
    if isinstance(structure, Weights | Branches | None) or (isinstance(structure, Gain) and structure.shared):
        return
    outputs = math.prod(layer.output_shape(tuple(x.mean.shape[1:])))
    for name, value in layer.parameters().items():
        if varies(value) and math.prod(value.shape) < outputs:
            warn_user(
                f"Several outputs of {type(layer).__name__} share its random {name}, but that noise counts as "
                "independent for each. Declare it with `shared` of pfp.layers.traits.Gain."
            )
