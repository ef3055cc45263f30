"""The entries of `OPERATIONS` that resize signals and images, or pad them with their own entries."""

from typing import Any

import numpy as np

from pfplab import layers
from pfplab.errors import InputError
from pfplab.layers import Layer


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


def pixel_shuffle(x: Any, upscale_factor: int) -> Layer:
    (height, width), r = _image_size(x), upscale_factor
    return _rearranged(x, (-1, r, r, height, width), (0, 3, 1, 4, 2), (-1, height * r, width * r))


def pixel_unshuffle(x: Any, downscale_factor: int) -> Layer:
    (height, width), r = (length // downscale_factor for length in _image_size(x)), downscale_factor
    return _rearranged(x, (-1, height, r, width, r), (0, 2, 4, 1, 3), (-1, height, width))


def padded_with_itself(x: Any, pad: Any, mode: str) -> Layer:
    """``pad`` in the modes "reflect", "replicate" and "circular": slices of the input on each side of it."""
    steps = []
    for axis, before, after in zip(range(x.ndim - 1, 0, -1), pad[::2], pad[1::2], strict=False):
        name = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
        sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), name)  # type: ignore[call-overload]
        sources = sources[max(-before, 0) : len(sources) + min(after, 0)]
        runs = np.split(sources, 1 + np.flatnonzero(np.diff(sources) != 1))
        parts = ([layers.Slice((*[slice(None)] * axis, slice(int(run[0]), int(run[-1]) + 1)))] for run in runs)
        steps += [layers.Concat(tuple(map(tuple, parts)), axis)] if before or after else []
    return layers.Add((tuple(steps),))


def _image_size(x: Any) -> tuple[int, int]:
    if x.ndim < 4:
        raise InputError("it takes the batch for the channels")
    return x.shape[-2:]


def _rearranged(x: Any, split: tuple[int, ...], order: tuple[int, ...], joined: tuple[int, ...]) -> Layer:
    """Reshape the last three axes to `split`, put those in `order`, and reshape them to `joined`."""
    kept = x.shape[1:-3]
    permute = layers.Permute((*range(1 + len(kept)), *(1 + len(kept) + axis for axis in order)))
    return layers.Add(((layers.Reshape((*kept, *split)), permute, layers.Reshape((*kept, *joined))),))
