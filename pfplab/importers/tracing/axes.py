"""The entries of `OPERATIONS` that only move entries, wherever the batch is."""

from typing import Any

import numpy as np

from pfplab import layers
from pfplab.checks import Shape, is_whole
from pfplab.errors import InputError
from pfplab.importers.tracing.batch import Activation, reshaped
from pfplab.importers.tracing.graph import Join, sequence
from pfplab.layers import Layer

_PART_OF_BATCH = "it takes a part of the batch"


def viewed(old: Activation, new: Activation) -> Layer | None:
    """The layer for an operation that keeps the order of the entries."""
    if old.is_batch_first and new.is_batch_first:  # (batch,) is (batch, 1) here
        return None if new.shape == old.shape or (new.ndim, old.ndim) == (1, 2) else reshaped(new.shape)
    return None if old.example == new.example != (1,) else reshaped((1, *new.example))


def repeated(old: Activation, new: Activation) -> Layer | None:
    """The layer for an operation that repeats a tensor along its axes."""
    steps = (*old.steps_to(example := old.example_in(new)), *copies(example, new.example))
    return sequence(*steps) if steps else None


def copies(old: Shape, new: Shape) -> list[Layer]:
    """The layers that repeat an example of the shape `old` until it has the shape `new`."""
    counts = enumerate((after // before for before, after in zip(old, new, strict=True)), 1)
    return [layers.Concat(((),) * count, axis) for axis, count in counts if count > 1]


def cat(tensors: Any, dim: int = 0) -> Join:
    tensors = [each for each in tensors if isinstance(each, Activation)]  # any others are empty
    shape = list(tensors[0].shape)
    shape[dim] = sum(each.shape[dim] for each in tensors)
    result = tensors[0].with_shape(tuple(shape))
    if dim % result.ndim == result.batch_axis and len(tensors) == 1:
        return lambda branches: layers.Add((tuple(branches[0]),))
    return concatenated([each.steps_to(each.example_in(result)) for each in tensors], result.axis(dim, True))


def stack(tensors: Any, dim: int = 0) -> Join:
    first, at = tensors[0], dim % (tensors[0].ndim + 1)
    part = first.with_shape((*first.shape[:at], 1, *first.shape[at:]))
    return concatenated([(reshaped((1, *part.example)),)] * len(tensors), part.axis(at))


def concatenated(last_steps: list[tuple[Layer, ...]], axis: int) -> Join:
    """A `Concat` whose branches end in these steps."""
    return lambda parts: layers.Concat(tuple((*a, *b) for a, b in zip(parts, last_steps, strict=True)), axis)


def permute(x: Any, *axes: Any, dims: Any = ()) -> Layer | None:
    order = (np.ravel(axes or dims) % x.ndim).tolist()
    kept = (0, *(x.axis(axis, True) for axis in order if axis != x.own_axis))
    return layers.Permute(kept) if list(kept) != sorted(kept) or (x.is_batch_first and order[0] == 0) else None


def on_last_axes(axes: list[int], rank: int, *steps: Layer) -> list[Layer]:
    """The `steps` between permutations that put these `axes` of an example last, and then back."""
    order = [0, *(at + 1 for at in range(rank) if at not in axes), *(at + 1 for at in axes)]
    if order == sorted(order):
        return [*steps]
    return [layers.Permute(tuple(order)), *steps, layers.Permute(tuple(np.argsort(order).tolist()))]


def transpose(x: Any, dim0: int, dim1: int) -> Layer | None:
    dims = list(range(x.ndim))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return permute(x, dims)


def movedim(x: Any, source: Any, destination: Any) -> Layer | None:
    return permute(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def getitem(x: Any, index: Any) -> Layer:
    index = index if isinstance(index, tuple) else (index,)
    if not x.is_batch_first or (index and index[0] is None):
        index = _for_the_network(x, index)
    layer = layers.Slice(index)
    shape = layer.output_shape(x.example if x.ndim > (x.own_axis is not None) else ())
    # One number for each example has the shape (batch, 1), as after `squeeze`.
    if x.shape in ((x.batch,), ()):
        return layers.Reshape(shape or (1,))
    return layer if shape else layers.Slice((*layer.index, None))


def _for_the_network(x: Activation, index: tuple) -> tuple:
    """An index of PyTorch's tensor as one of the network's, whose batch is first."""
    entries = [*index, *[...] * all(entry is not ... for entry in index)]
    at = next(at for at, entry in enumerate(entries) if entry is ...)
    entries[at : at + 1] = [slice(None)] * (x.ndim + 1 - sum(entry is not None for entry in entries))
    if x.batch_axis is not None:
        at = [at for at, entry in enumerate(entries) if entry is not None][x.batch_axis]
        entries[at : at + 1] = _of_all_examples(x, entries[at])
    return (slice(None), *entries)


def _of_all_examples(x: Activation, entry: Any) -> list[int | slice]:
    """The network's entry, if any, for the `entry` of an index on the axis that holds the batch."""
    if not isinstance(entry, slice) or not all(part is None or is_whole(part) for part in (entry.start, entry.stop)):
        raise InputError(_PART_OF_BATCH)
    kept, block = range(x.shape[x.batch_axis or 0])[entry], x.batch * x.run
    if kept.step != 1 or kept.start % block or kept.stop % block or (entry.stop or 0) > kept.stop:
        raise InputError(_PART_OF_BATCH)
    if x.own_axis is not None:
        return []
    return [kept.start // x.batch if len(kept) == x.batch else slice(kept.start // x.batch, kept.stop // x.batch)]


def along(x: Any, dim: int, entry: int | slice) -> Layer:
    if dim % x.ndim == x.own_axis:
        raise InputError(_PART_OF_BATCH)
    return getitem(x, (*[slice(None)] * (dim % x.ndim), entry))


def narrow(x: Any, dim: int, start: int, length: int) -> Layer:
    start %= x.shape[dim]
    return along(x, dim, slice(start, start + length))


def part_of(name: str, before: list[Shape], shape: Shape, x: Any, *args: Any, **kwargs: Any) -> Layer:
    """The result of `shape` of an operation that cuts a tensor into parts, after results of the shapes `before`."""
    if name == "unbind":
        return along(x, kwargs.get("dim", (*args, 0)[0]), len(before))
    dim = kwargs.get("dim", (*args[1:], 0)[0])
    return narrow(x, dim, sum(each[dim] for each in before), shape[dim])
