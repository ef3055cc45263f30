"""Appends the stages that copy, rearrange and reduce, and those of costly rules."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pfplab.backend import NumpyBackend, Window
from pfplab.backend.bicubic import FUNCTIONS
from pfplab.checks import Shape
from pfplab.compiler.options import Options
from pfplab.compiler.plan.stages import Interpolation, Lookup, Stage, loop_stage, merge_axes
from pfplab.compiler.plan.views import (
    STATUS,
    Apply,
    Buffer,
    Expr,
    View,
    constant,
    layout_of,
    map_views,
    packed,
    parts_of,
    reindex,
    substitute,
)
from pfplab.compiler.trace.once import Once

#: A costly rule needs runs of about this many vectors to keep the core busy.
LONG_RUN = 16


class Builder:
    """The `stages` so far. New ones belong to the layer `label`, and have the schedule for `pooling` if it is set."""

    def __init__(self, options: Options, once: Once) -> None:
        self.stages: list[Stage] = []
        self.label, self.pooling = "", False
        self._options, self._once = options, once

    def store(self, out: View, expr: Expr) -> View:
        self._loop([out], [expr])
        return out

    def compute(self, exprs: Sequence[Expr], shape: Shape, order: Sequence[int]) -> list[View]:
        """Store the results of a costly rule, with their axes in `order`."""
        outputs = [packed(shape, order) for _ in exprs]
        if self._vectorised:
            if pooled := [part for part in parts_of(exprs) if isinstance(part, Apply) and part.op == "pooled"]:
                exprs = substitute(exprs, dict(zip(pooled, self._copied(pooled, outputs[0]), strict=True)))
            exprs = map_views(exprs, lambda view: self._in_long_runs(view, outputs[0]))
        while reads := [part for part in parts_of(exprs) if isinstance(part, Apply) and part.op == "interpolate"]:
            exprs = substitute(exprs, self._interpolate(reads, shape, order))
        self._loop(outputs, exprs)
        return outputs

    def reshape(self, expr: Expr, old: Shape, new: Shape) -> Expr:
        try:
            return reindex(expr, lambda array: reshaped_view(array, new))
        except ValueError:  # no strides can express it
            return self.reshape(self.store(packed(old), expr), old, new)

    def windows(self, expr: Expr, shape: Shape, window: Window, fill: float) -> Expr:
        if window.padded(shape) != shape[-2:]:
            padded = packed((*shape[:-2], *window.padded(shape)), layout_of([expr], len(shape)))
            self.store(self._framed(padded, shape, window, fill), expr)
            expr = padded
        unpadded = Window(window.kernel, window.stride, window.dilation)
        return reindex(expr, lambda array: NumpyBackend().windows(array, unpadded, fill))

    def concat(self, parts: Sequence[Expr], lengths: Sequence[int], shape: Shape, axis: int) -> View:
        out, start = packed(shape, layout_of(parts, len(shape))), 0
        for part, length in zip(parts, lengths, strict=True):
            self.store(out[(*[slice(None)] * axis, slice(start, start + length))], part)
            start += length
        return out

    def lookup(self, x: Expr, table: Expr, shape: Shape, table_shape: Shape) -> View:
        """The rows of `table` that the entries of `x` number."""
        (rows, dim), lanes = table_shape[-2:], self._options.lanes if self._vectorised else 1
        out = packed((*shape, dim))
        views = self._row_major(x, shape), self._row_major(table, table_shape), packed((), buffer=STATUS), out
        operands = tuple((view.buffer, view.offset) for view in views)
        self.stages.append(Stage(Lookup(math.prod(shape), rows, dim, lanes), operands, self.label))
        return out

    def reduce(self, expr: Expr, shape: Shape, axes: Shape, reducer: str) -> View:
        order = layout_of([expr], len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        out = packed(tuple(shape[axis] for axis in kept), [kept.index(axis) for axis in order if axis in kept])
        repeated = out.through(lambda array: np.broadcast_to(np.expand_dims(array, axes), shape))
        # A long axis that is innermost in memory stays innermost, and fills the lanes itself.
        along = self._vectorised and order and order[-1] in axes and shape[order[-1]] >= self._options.lanes
        self._loop([repeated], [expr], reducer, sorted(order, key=lambda axis: axis in axes) if along else None)
        return out

    def _interpolate(self, reads: Sequence[Apply], shape: Shape, order: Sequence[int]) -> dict[Expr, View]:
        """Compute the first of some `reads` of tables, and with it all that read the same table at the same place."""
        table, _, *place = cast(tuple[Any, ...], reads[0].args)
        inputs, outputs = ([packed(shape, order) for _ in range(count)] for count in (len(place), FUNCTIONS))
        self._loop(inputs, place)
        coefficients = self._once(constant, self._once(np.expand_dims, table.coefficients, 0))
        operands = tuple((view.buffer, 0) for view in (coefficients, *inputs, *outputs))
        self.stages.append(Stage(Interpolation(math.prod(shape)), operands, self.label))
        return {read: out for read in reads for each, out in enumerate(outputs) if read.args == (table, each, *place)}

    @property
    def _vectorised(self) -> bool:
        schedule = self._options.schedule
        return (schedule.pooling if self.pooling else schedule.elementwise) == "vectorised"

    def _row_major(self, expr: Expr, shape: Shape) -> View:
        out = packed(shape)
        return expr if isinstance(expr, View) and expr.strides == out.strides else self.store(out, expr)

    def _framed(self, padded: View, shape: Shape, window: Window, fill: float) -> View:
        """Fill the padding on the last two axes, and return the inside."""
        (top, below), (left, beside) = window.padding
        bottom, right = top + shape[-2], left + shape[-1]
        rows = padded[..., top:bottom, :]
        self._fill(fill, padded[..., :top, :], padded[..., bottom : bottom + below, :])
        self._fill(fill, rows[..., :left], rows[..., right : right + beside])
        return rows[..., left:right]

    def _fill(self, value: float, *views: View) -> None:
        for view in views:
            if all(view.shape):
                self.store(view, value)

    def _loop(
        self,
        outputs: Sequence[View],
        exprs: Sequence[Expr],
        reducer: str | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        lanes = self._options.lanes if self._vectorised else 1
        self.stages.append(loop_stage(outputs, exprs, self.label, lanes, reducer, order))

    def _in_long_runs(self, view: View, like: View) -> View:
        """`view`, or a copy laid out as `like` if it would cut the vector loop short. Copies are cheap."""
        extents, (strides, _) = merge_axes([view, like], like.order)
        if abs(strides[-1]) <= 1 and (len(extents) == 1 or extents[-1] >= LONG_RUN * self._options.lanes):
            return view
        return self._copied([view], like)[0]

    def _copied(self, exprs: Sequence[Expr], like: View) -> list[View]:
        """Cheap `exprs` in new memory, laid out as `like`.

        A short innermost axis is rounded up to a power of two where the sources have room, as after a convolution with
        few channels. The spare lanes write into the next position, which comes later.
        """
        shape, axis = like.shape, like.order[-1]
        wide = (*shape[:axis], 1 << (shape[axis] - 1).bit_length(), *shape[axis + 1 :])
        widened = map_views(exprs, lambda view: replace(view, shape=wide))
        fits = all(part.is_in_buffer for part in parts_of(widened) if isinstance(part, View))
        if not fits or wide[axis] > self._options.lanes:
            wide, widened = shape, list(exprs)
        outputs = [replace(like, buffer=Buffer(like.buffer.size + wide[axis] - shape[axis])) for _ in exprs]
        self._loop([replace(out, shape=wide) for out in outputs], widened)
        return outputs


def reshaped_view(array: np.ndarray, shape: Shape) -> np.ndarray:
    """``array.reshape(shape, copy=False)``, which NumPy has only from 2.1 on."""
    reshaped = array.reshape(shape)
    if reshaped.size and not np.may_share_memory(reshaped, array):
        raise ValueError("The new shape needs a copy.")
    return reshaped
