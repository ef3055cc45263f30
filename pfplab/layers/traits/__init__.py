"""What `Layer.structure` returns: short ways to state a layer's linearisation, which is all that the modes read."""

from pfplab.layers.traits.linearisation import Linearisation, Map, Point, Structure
from pfplab.layers.traits.maps import IDENTITY, Coupled, Gain, General, LinearMap, in_sequence
from pfplab.layers.traits.weights import Convolution, Matrix

__all__ = [
    "IDENTITY",
    "Convolution",
    "Coupled",
    "Gain",
    "General",
    "LinearMap",
    "Linearisation",
    "Map",
    "Matrix",
    "Point",
    "Structure",
    "in_sequence",
]
