"""The operations that layers are written in, and their NumPy implementation."""

from pfplab.backend.protocol import Backend
from pfplab.backend.reference import NumpyBackend
from pfplab.backend.tensors import Moments, Parameter, Tensor
from pfplab.backend.window import Window

__all__ = ["Backend", "Moments", "NumpyBackend", "Parameter", "Tensor", "Window"]
