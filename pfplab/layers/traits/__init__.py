"""What `Layer.structure` returns: short ways to state a layer's linearisation, which is all that the modes read."""

from pfplab.layers.traits.maps import Coupled, Gain, LinearMap
from pfplab.layers.traits.weights import Convolution, Matrix

__all__ = ["Convolution", "Coupled", "Gain", "LinearMap", "Matrix"]
