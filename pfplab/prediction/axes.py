"""Which axis of an image or a sequence holds its targets. The layers show it where the shape does not."""

from collections.abc import Sequence

import numpy as np

from pfplab.checks import Shape
from pfplab.layers import Dense, Layer, Upsample
from pfplab.layers.base import shapes_through
from pfplab.layers.linear import Linear


def target_axis(shape: Shape, layers: Sequence[Layer] = (), input_shape: Shape = ()) -> int | None:
    """The first or the last axis of an output that the `layers` give. None for an image without a channel axis.

    The targets are the channels of the last convolution. Without one, two axes are (steps, targets), and more are
    (targets, *space) unless the last is the shortest.
    """
    if not (last := len(shape) - 1):
        return 0
    layer, made = last_linear(layers, input_shape) or (None, ())
    is_convolved = layer is not None and not isinstance(layer, Dense)
    if is_convolved:
        if shape == made[1:]:
            return None
        is_first, is_last = shape[0] == made[0] or shape[1:] == made[1:], shape[-1] == made[0] or shape[:-1] == made[1:]
        if is_first != is_last:
            return 0 if is_first else last
    if shape == input_shape[1:]:
        return None
    return last if shape[-1] < min(shape[:-1]) or (last == 1 and not is_convolved) else 0


def last_linear(layers: Sequence[Layer], input_shape: Shape) -> tuple[Layer, Shape] | None:
    """The last dense layer, convolution or upsampling, with the shape of its output. Of branches, the first counts."""
    shapes = shapes_through(layers, input_shape)
    for at, layer in reversed(list(enumerate(layers))):
        if isinstance(layer, Linear | Upsample):
            return layer, shapes[at + 1]
        for branch in layer.branches().values():
            if found := last_linear(branch, shapes[at]):
                return found
    return None


def targets_first(values: np.ndarray, axis: int | None, rank: int) -> np.ndarray:
    """`values` that end in an output's `rank` axes, whose targets are on `axis`, as (..., targets, *space)."""
    return np.expand_dims(values, -rank - 1) if axis is None else np.moveaxis(values, axis - rank, -rank)
