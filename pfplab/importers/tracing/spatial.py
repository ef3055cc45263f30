"""The entries of `OPERATIONS` that pool or resize signals and images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab import layers
from pfplab.errors import InputError
from pfplab.layers import Layer


def max_pool(
    kind: Callable[..., Layer],
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Layer:
    return kind(kernel_size, stride or None, padding, dilation, ceil_mode)


def avg_pool(
    kind: Callable[..., Layer],
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Layer:
    if divisor_override:
        raise InputError("divisor_override is not supported")
    return kind(kernel_size, stride or None, padding, ceil_mode, count_include_pad)


def adaptive_pool(kind: Callable[..., Layer], x: Any, output_size: Any, return_indices: bool = False) -> Layer:
    rank = 1 if kind in (layers.AvgPool1d, layers.MaxPool1d) else 2
    sizes = list(zip(x.shape[-rank:], np.broadcast_to(output_size, rank).tolist(), strict=True))
    if kind is layers.AvgPool2d and all(new == 1 for _, new in sizes):
        return layers.GlobalAvgPool2d()
    if any(old % (new or old) for old, new in sizes):
        raise InputError("its output size must divide its input size")
    return kind(tuple(old // (new or old) for old, new in sizes))


def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Layer:
    if x.ndim not in (3, 4):
        raise InputError("only signals and images can be resized, not volumes")
    if antialias or mode == "area":
        raise InputError(f"{'antialias=True' if antialias else 'mode=area'} is not supported. Average pooling is")
    if recompute_scale_factor and size is None:
        size, scale_factor = layers.Upsample(None, scale_factor).output_shape(x.shape[1:])[1:], None
    return layers.Upsample(size, scale_factor, mode, bool(align_corners))
