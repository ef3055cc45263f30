"""Transposes of the backend's linear operations, written in those operations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pfplab.backend.primitives import Primitives
from pfplab.backend.tensors import Tensor
from pfplab.backend.window import Window
from pfplab.checks import Shape


def each_direction(ops: Primitives, linear: Callable[..., Tensor], *stacks: Tensor) -> Tensor:
    """Apply a `linear` function of batches to tensors of shape (batch, directions, ...)."""
    batch, directions = stacks[0].shape[:2]
    out = linear(*(ops.reshape(stack, (batch * directions, *stack.shape[2:])) for stack in stacks))
    return ops.reshape(out, (batch, directions, *out.shape[1:]))


def broadcast(ops: Primitives, x: Tensor, shape: Shape) -> Tensor:
    """`x` with its axes of length 1 repeated, so that an example has `shape`: the transpose of a sum."""
    repeats = [length if own == 1 else 1 for own, length in zip(x.shape[1:], shape, strict=True)]
    return x if math.prod(repeats) == 1 else x * ops.constant(np.ones(repeats))


def padded(ops: Primitives, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """`x` between zeros along `axis`, or cut short where a count is negative."""
    if min(before, after) < 0:
        x = x[(*[slice(None)] * axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))]
    if max(before, after) <= 0:
        return x
    # Windows of one cell write the zeros, where a product with 0 would turn infinity into NaN.
    order = (*(other for other in range(len(x.shape)) if other != axis), axis)
    window = Window((1, 1), padding=((0, 0), (max(before, 0), max(after, 0))))
    framed = ops.windows(ops.transpose(x, order)[..., None, :], window, 0.0)[..., 0, :, 0, 0]
    return ops.transpose(framed, tuple(map(order.index, range(len(order)))))


def transposed_conv2d(ops: Primitives, dy: Tensor, weight: Tensor, window: Window, groups: int, size: Shape) -> Tensor:
    """The transpose of ``ops.conv2d`` for inputs whose last two axes have `size`.

    It is an ordinary convolution with the mirrored kernel. With a stride, each position within a step has one of its
    own, with the cells that reach that position, so that no zeros are inserted and multiplied.
    """
    by_group = ops.reshape(weight, (groups, weight.shape[0] // groups, weight.shape[1], math.prod(window.kernel)))
    flipped, (batch, *_), channels = ops.transpose(by_group, (0, 2, 1, 3)), dy.shape, groups * weight.shape[1]
    height, width = (-(-length // stride) for length, stride in zip(size, window.stride, strict=True))

    def convolved(row: _Phase, column: _Phase) -> Tensor:
        """With the channels last, which is how compiled convolutions lay them out."""
        taps = len(row.cells), len(column.cells)
        kernel = ops.dense(flipped, ops.constant(np.kron(row.cells, column.cells)))
        kernel = ops.reshape(kernel, (channels, flipped.shape[2], *taps))
        out = ops.conv2d(dy, kernel, Window(taps, padding=(row.padding, column.padding)), groups)
        return ops.transpose(out[:, :, row.skip : row.skip + height, column.skip : column.skip + width], (0, 2, 3, 1))

    rows, columns = (_phases(window, axis, count, dy.shape[2 + axis]) for axis, count in enumerate((height, width)))
    grid = [[convolved(row, column) if row and column else None for column in columns] for row in rows]
    out = next(part for line in grid for part in line if part is not None)
    if window.stride != (1, 1):
        lines = (ops.concat([0 * out if part is None else part for part in line], 3) for line in grid)
        out = ops.concat([ops.reshape(line, (batch, height, width * len(columns), channels)) for line in lines], 2)
        out = ops.reshape(out, (batch, height * len(rows), width * len(columns), channels))
    return ops.transpose(out, (0, 3, 1, 2))[..., : size[0], : size[1]]


def transposed_windows(ops: Primitives, cells: Tensor, window: Window, size: Shape) -> Tensor:
    """The transpose of ``ops.windows`` for images of `size`: add each window's `cells` to where they came from."""
    batch, channels, height, width, rows, columns = cells.shape
    if window == Window(window.kernel, window.kernel):  # the windows are tiles, so the cells only change places
        tiles = ops.reshape(ops.transpose(cells, (0, 2, 4, 3, 5, 1)), (batch, height * rows, width * columns, channels))
        tiles = ops.transpose(tiles, (0, 3, 1, 2))
        return padded(ops, padded(ops, tiles, 2, 0, size[0] - height * rows), 3, 0, size[1] - width * columns)
    stacked = ops.reshape(ops.transpose(cells, (0, 1, 4, 5, 2, 3)), (batch, channels * rows * columns, height, width))
    picks = np.tile(np.eye(rows * columns), (channels, 1)).reshape(-1, 1, rows, columns)
    return transposed_conv2d(ops, stacked, ops.constant(picks), window, channels, size)


class _Phase(NamedTuple):
    """Along one axis, the convolution that gives every stride-th entry of a transpose."""

    cells: np.ndarray  # of (taps, kernel): 1 where a tap is that cell of the kernel
    padding: tuple[int, int]
    skip: int


def _phases(window: Window, axis: int, count: int, positions: int) -> list[_Phase | None]:
    """For each position within a step: how `count` entries come from `positions` outputs, or None if no cell does."""
    stride, before = window.stride[axis], window.padding[axis][0]
    offsets, phases = window.dilation[axis] * np.arange(window.kernel[axis]), list[_Phase | None]()
    for position in range(stride):
        sources, misses = np.divmod(position + before - offsets, stride)
        if misses.all():
            phases.append(None)
            continue
        first, last = int(sources[misses == 0].min()), int(sources[misses == 0].max())
        cells = (np.arange(first, last + 1)[:, None] == sources) & (misses == 0)
        phases.append(_Phase(cells.astype(float), (max(-first, 0), max(count + last - positions, 0)), max(first, 0)))
    return phases
