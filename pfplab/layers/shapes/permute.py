"""A layer that reorders axes."""

from typing import Any

from pfplab.backend import Backend, Tensor
from pfplab.checks import Shape, as_shape
from pfplab.errors import InputError
from pfplab.layers.shapes.reshape import Rearranging
from pfplab.layers.traits import IDENTITY, LinearMap, Structure


class Permute(Rearranging):
    """Reorder the axes, as ``torch.permute``. Exact.

    Parameters
    ----------
    dims : tuple of int
        Every axis of the batched array, the batch first: ``(0, 3, 1, 2)`` turns NHWC into NCHW.
    """

    dims: Any

    def __post_init__(self) -> None:
        self._set(dims=as_shape(self.dims, "Permute's dims", minimum=0))
        if sorted(self.dims) != list(range(len(self.dims))) or self.dims[:1] != (0,):
            raise InputError(f"Permute's dims must name each axis once and keep the batch first, but are {self.dims}.")

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != len(self.dims) - 1:
            raise InputError(f"it takes examples with {len(self.dims) - 1} axes")
        return tuple(shape[axis - 1] for axis in self.dims[1:])

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return ops.transpose(x, self.dims)

    def structure(self, shape: Shape) -> Structure:
        inverse = tuple(self.dims.index(axis) for axis in range(len(self.dims)))
        return IDENTITY if len(shape) == 1 else LinearMap(self.forward, lambda ops, dy: ops.transpose(dy, inverse))
