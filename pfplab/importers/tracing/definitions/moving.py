"""Functions that pick or repeat entries, as slices, reshapes and ``cat``. Importing this loads torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pfplab.checks import is_whole


def index_select(x: Tensor, dim: int, index: Any) -> Any:
    if not (positions := np.ravel(index.tolist())).size:
        return NotImplemented
    runs = np.split(positions, 1 + np.flatnonzero(np.diff(positions) != 1))
    return torch.cat([x.narrow(dim, int(run[0]), len(run)) for run in runs], dim)


def getitem(x: Tensor, index: Any) -> Any:
    """An index with one list of positions, as in ``x[:, [0, 2]]``."""
    is_sequence = isinstance(index, tuple) or (isinstance(index, list) and not all(map(is_whole, index)))
    index = index if is_sequence else (index,)
    lists = [at for at, entry in enumerate(index) if not (entry is None or entry is ... or _is_plain(entry))]
    if len(lists) != 1 or (wanted := torch.as_tensor(index[lists[0]])).ndim != 1 or wanted.dtype == torch.bool:
        return NotImplemented
    before, after = index[: lists[0]], index[lists[0] + 1 :]
    x, from_end = x[(*before, slice(None), *after)], any(entry is ... for entry in before)
    axes = sum(not is_whole(entry) for entry in (after if from_end else before))
    dim = -1 - axes if from_end else axes
    return index_select(x, dim, wanted % x.shape[dim])


def _is_plain(entry: Any) -> bool:
    return isinstance(entry, slice) or is_whole(entry)


def flip(x: Tensor, *axes: Any, dims: Any = ()) -> Tensor:
    for dim in np.ravel(axes or dims).tolist():
        x = index_select(x, dim, np.arange(x.shape[dim])[::-1])
    return x


def pad(x: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """Padding with the tensor's own entries."""
    if mode == "constant":
        return NotImplemented
    name: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    for dim, before, after in zip(range(x.ndim)[::-1], pad[::2], pad[1::2], strict=False):
        if before or after:
            positions = np.pad(np.arange(x.shape[dim]), (max(before, 0), max(after, 0)), name)
            x = index_select(x, dim, positions[max(-before, 0) : len(positions) + min(after, 0)])
    return x


def repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None) -> Any:
    if dim is None or not isinstance(repeats, int):
        return NotImplemented
    at = dim % x.ndim
    return x.unsqueeze(at + 1).expand(*x.shape[: at + 1], repeats, *x.shape[at + 1 :]).flatten(at, at + 1)


def roll(x: Tensor, shifts: Any, dims: Any) -> Tensor:
    for shift, dim in zip(*([each] if isinstance(each, int) else each for each in (shifts, dims)), strict=True):
        if shift := shift % x.shape[dim]:
            x = torch.cat(x.split([x.shape[dim] - shift, shift], dim)[::-1], dim)
    return x


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    blocks = x.unflatten(-3, (-1, upscale_factor, upscale_factor)).movedim((-4, -3), (-3, -1))
    return blocks.reshape(*blocks.shape[:-4], x.shape[-2] * upscale_factor, -1)


def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    blocks = x.reshape(*x.shape[:-2], -1, downscale_factor, x.shape[-1] // downscale_factor, downscale_factor)
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    at, count = dimension % x.ndim, (x.shape[dimension] - size) // step + 1
    if size == step:
        whole = x if count * size == x.shape[at] else x.narrow(at, 0, count * size)
        return whole.unflatten(at, (count, size)).movedim(at + 1, -1)
    return torch.stack([x[(*[slice(None)] * at, slice(k, k + (count - 1) * step + 1, step))] for k in range(size)], -1)


def patches(x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    size, dilation, pad, step = ((v, v) if isinstance(v, int) else v for v in (kernel_size, dilation, padding, stride))
    if x.ndim != 4 or max(dilation) > 1:
        return NotImplemented
    x = F.pad(x, (pad[1], pad[1], pad[0], pad[0])) if any(pad) else x
    windows = unfold(unfold(x, 2, size[0], step[0]), 3, size[1], step[1])
    return windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
