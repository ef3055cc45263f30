"""Warnings about Flipout, which gives each position of a convolution its own noise. pfplab draws whole weights."""

import math
from typing import Any

from pfplab.distributions import Distribution
from pfplab.layers.linear import Linear
from pfplab.names import listed
from pfplab.network import Network, Path, inputs_by_path

_CONSEQUENCE = (
    "pfplab's pass and its sampler both draw whole weights from the same posterior, so their uncertainty can be "
    "several times that of the library's own passes."
)

#: The warning for a file that looks the same with and without Flipout.
UNRECORDED = (
    "The file does not record whether its convolutions use Flipout or local reparameterisation, which give each "
    f"position its own noise. If they do, note that {_CONSEQUENCE} "
    "Give the trained module as the architecture to settle it."
)


def is_flipout(module: Any) -> bool:
    """Whether a library's live layer multiplies its noise by random signs."""
    return any(cls.__name__.endswith("Flipout") for cls in type(module).__mro__)


def flipout_warning(names: list[str]) -> str:
    """The warning for the Flipout layers of a live module."""
    return f"Flipout, in {listed(names)}, gives each position its own signs for the noise. {_CONSEQUENCE}"


def shared_weights(net: Network) -> list[Path]:
    """The layers that apply a random weight at several positions. Only there does Flipout make a difference."""
    return [
        path
        for path, (layer, shape) in inputs_by_path(net).items()
        if isinstance(layer, Linear)
        and isinstance(layer.weight, Distribution)
        and math.prod(layer.output_shape(shape)) > layer.output_units
    ]
