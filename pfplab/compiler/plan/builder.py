"""Appends the stages that copy, rearrange, reduce and contract."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pfplab.backend import NumpyBackend, Window
from pfplab.backend.bicubic import FUNCTIONS
from pfplab.checks import Shape
from pfplab.compiler.options import Options
from pfplab.compiler.plan.fusion import WeightedSum
from pfplab.compiler.plan.layout import choose_kernels, gram_kernel, pack_biases, pack_weights, tiled
from pfplab.compiler.plan.stages import (
    Cholesky,
    Contraction,
    Interpolation,
    Lookup,
    Stage,
    Winograd,
    loop_stage,
    merge_axes,
)
from pfplab.compiler.plan.tiling import round_up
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
from pfplab.compiler.plan.winograd import fastest_form, pack_at_points, pack_bias_at_points
from pfplab.compiler.trace.once import Once

# A costly rule needs runs of about this many vectors to keep the core busy.
_LONG_RUN = 16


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
            return reindex(expr, lambda array: _reshaped_view(array, new))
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

    def cholesky(self, cov: Expr, var: Expr, shape: Shape) -> View:
        """A matrix whose upper triangle is the transposed factor of `cov`, with `var` for its diagonal."""
        (count, k, _), lanes = shape, self._options.lanes
        tile = (4, 2 * lanes) if k > _LONG_RUN * lanes else (1, lanes)
        size = round_up(k, math.lcm(*tile))
        padded = packed((count, size + 1, size))
        self._fill(0.0, padded[:, :, k:], padded[:, k:size, :k])
        self.store(padded[:, :k, :k], cov)
        self.store(padded[:, size, :k], var)
        self.stages.append(Stage(Cholesky(count, size, lanes, tile), ((padded.buffer, 0),), self.label))
        return padded[:, :k, :k]

    def reduce(self, expr: Expr, shape: Shape, axes: Shape, reducer: str) -> View:
        order = layout_of([expr], len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        out = packed(tuple(shape[axis] for axis in kept), [kept.index(axis) for axis in order if axis in kept])
        repeated = out.through(lambda array: np.broadcast_to(np.expand_dims(array, axes), shape))
        # A long axis that is innermost in memory stays innermost, and fills the lanes itself.
        along = self._vectorised and order and order[-1] in axes and shape[order[-1]] >= self._options.lanes
        self._loop([repeated], [expr], reducer, sorted(order, key=lambda axis: axis in axes) if along else None)
        return out

    def matmul(self, factors: Sequence[Expr], shapes: Sequence[Shape], shape: Shape) -> View:
        """The product of (..., m, k) and (..., k, n), as a reduction that keeps a tile of results in registers.

        It reads the factors where they lie, unless the axis that goes into the lanes is not innermost in its factor.
        """
        rank, lanes, depth = len(shape), self._options.lanes, shapes[0][-1]
        axes, orders = (rank - 2, rank - 1), [layout_of([factor], rank) for factor in factors]

        def cycles(side: int) -> float:
            """The multiply-adds with this factor's own axis in the lanes, and the copy that may take."""
            length, is_innermost = shape[axes[side]], orders[side][-1] == axes[side]
            vectors = math.prod(shape) // length * -(-length // lanes)
            return vectors * depth / 2 + (0 if is_innermost else math.prod(shapes[side]))

        side = min((1, 0), key=cycles)
        along, across = axes[side], axes[1 - side]
        orders[side] = [*(axis for axis in orders[side] if axis != along), along]
        a, b = (
            factor
            if isinstance(factor, View) and (own != side or factor.strides[along] == 1)
            else self.store(packed(shapes[own], orders[own]), factor)
            for own, factor in enumerate(factors)
        )
        out = packed(shape, [*range(rank - 2), across, along])

        def spread(view: View, axis: int) -> View:
            return view.through(lambda array: np.broadcast_to(np.expand_dims(array, axis), (*shape, depth)))

        product = Apply("multiply", (spread(a, -2), spread(b.through(lambda array: array.swapaxes(-2, -1)), -3)))
        self._loop([spread(out, -1)], [product], "add", [rank, *range(rank - 2), across, along])
        self.stages[-1] = replace(stage := self.stages[-1], kernel=tiled(stage.kernel, self._options))
        return out

    def gram(self, x: Expr, roots: Expr, shape: Shape, roots_shape: Shape) -> View:
        """The products of all pairs of the k rows of ``x * roots``, which has `shape` (1, k, ...).

        Each lane sums its own part of the rows, in a kernel whose input and weights are the same array.
        """
        if not isinstance(roots, View):  # or each row would compute them again
            roots = self.store(packed(roots_shape, layout_of([roots], len(shape))), roots)
        scaled = Apply("multiply", (x, roots.through(lambda array: np.broadcast_to(array, shape))))
        (_, k, *rest), length = shape, math.prod(shape[2:])
        # The result is symmetric, so long rows come in two halves, and the second skips the first.
        edges = (0, k // 2, k) if k > 1 and length >= _LONG_RUN * self._options.lanes else (0, k)
        blocks = [(a, b, gram_kernel(b - a, k - a, length, self._options)) for a, b in itertools.pairwise(edges)]
        height = max(first + max(kernel.rows, kernel.vectors) for first, _, kernel in blocks)
        rows = packed((height, round_up(length, self._options.lanes)))
        self._fill(0.0, rows[:k, length:], rows[k:, :])
        row = packed(tuple(rest), [axis - 2 for axis in layout_of([scaled], len(shape)) if axis >= 2])
        self.store(View(rows.buffer, shape, (0, rows.strides[0] if k > 1 else 0, *row.strides)), scaled)
        out = packed((k, k))
        for first, stop, kernel in blocks:
            lanes = packed((kernel.rows, kernel.vectors, kernel.lanes))
            views = rows[first:, :], rows[first:, :], constant(np.zeros((1, *kernel.bias_shape))), lanes
            self.stages.append(Stage(kernel, tuple((view.buffer, view.offset) for view in views), self.label))
            sums = self.reduce(lanes[: stop - first, : k - first], (stop - first, k - first, kernel.lanes), (2,), "add")
            self.store(out[first:stop, first:], sums)
            if stop < k:
                self.store(out[stop:, first:stop], sums[:, stop - first :].through(np.transpose))
        return out[None, :, :]

    def contract(
        self, sums: Sequence[WeightedSum], inputs: Sequence[Expr], out_shape: Shape, weights: Expr | None = None
    ) -> list[Expr]:
        """Compute `sums`, which have one geometry, from the `inputs` of all their terms.

        `weights` that depend on the example have the axes (groups, a, b, rows, columns), with a·b outputs in a group
        and one input. `out_shape` then has the axes (images, groups, a, b, height, width).
        """
        kernel, *batched = choose_kernels(sums, self._options)
        first = sums[0]
        kernel = fastest_form(kernel, first, self._options) if weights is None else kernel
        (rows, _, height, width), window, groups = first.input_shape, first.window, first.groups

        def by_group(view: View, count: int) -> View:
            """(rows, height, width, a, b) as (rows, groups, `count` channels, height, width)."""
            axes = (0, 4, 3, 1, 2) if kernel.groups_in_lanes else (0, 3, 4, 1, 2)
            return view.through(lambda array: array.transpose(axes)[:rows, :groups, :count])

        x = packed(kernel.x_shape)
        (out_height, out_width), ((top, _), (left, _)) = window.positions(first.input_shape), window.padding
        if isinstance(kernel, Winograd):  # a tile mixes all of its inputs, so zeros must fill the last one
            window = replace(window, padding=((top, kernel.input_size[0]), (left, kernel.input_size[1])))
        images = self._framed(x.through(lambda array: np.moveaxis(array, (2, 3), (4, 5))), (height, width), window, 0.0)
        for term, expr in enumerate(inputs):
            inside = by_group(images[:, term].through(lambda array: np.moveaxis(array, (3, 4), (1, 2))), kernel.depth)
            self.store(inside, self.reshape(expr, first.inputs[0].shape, inside.shape))

        outputs = [packed((*kernel.out_shape[:4], kernel.vectors * kernel.lanes)) for _ in sums]
        views = [x, *self._parameters(kernel, sums, weights, out_shape), *outputs]
        if isinstance(kernel, Winograd):
            views += [packed((*kernel.points, step)) for step in kernel.point_steps]
        self.stages.append(Stage(kernel, tuple((view.buffer, 0) for view in views), self.label, tuple(batched)))
        results = (by_group(out[:, :out_height, :out_width], first.bias.shape[1] // groups) for out in outputs)
        return [self.reshape(result, result.shape, out_shape) for result in results]

    def _interpolate(self, reads: Sequence[Apply], shape: Shape, order: Sequence[int]) -> dict[Expr, View]:
        """Compute the first of some `reads` of tables, and with it all that read the same table at the same place."""
        table, _, *place = cast(tuple[Any, ...], reads[0].args)
        inputs, outputs = ([packed(shape, order) for _ in range(count)] for count in (len(place), FUNCTIONS))
        self._loop(inputs, place)
        coefficients = self._once(constant, self._once(np.expand_dims, table.coefficients, 0))
        operands = tuple((view.buffer, 0) for view in (coefficients, *inputs, *outputs))
        self.stages.append(Stage(Interpolation(math.prod(shape)), operands, self.label))
        return {read: out for read in reads for each, out in enumerate(outputs) if read.args == (table, each, *place)}

    def _parameters(
        self, kernel: Contraction, sums: Sequence[WeightedSum], weights: Expr | None, out_shape: Shape
    ) -> tuple[View, View]:
        """The weights and the biases, as `kernel` reads them."""
        once, groups = self._once, sums[0].groups
        terms = [weight for weighted in sums for weight in weighted.weights]
        shifts = [*(weighted.bias for weighted in sums), *(each.scale for each in sums if each.scale is not None)]
        if isinstance(kernel, Winograd):
            at_points = once(pack_at_points, kernel, *terms), once(pack_bias_at_points, kernel, *shifts)
            return once(constant, at_points[0]), once(constant, at_points[1])
        if weights is None:
            blocked = once(constant, once(pack_weights, kernel, groups, *terms))
        else:
            blocked = self._pack(weights, out_shape[1:4], kernel)
        return blocked, once(constant, once(pack_biases, kernel, groups, *shifts))

    def _pack(self, weights: Expr, channels: Shape, kernel: Contraction) -> View:
        """`pack_weights` while the pass runs: with the channels last and padded, and then cut into vectors."""
        cells, (groups, a, b) = kernel.window.kernel, channels
        shape = (*cells, kernel.outer, kernel.vectors, kernel.lanes)
        blocked = packed(shape, (2, 3, 0, 1, 4) if kernel.packed else (2, 3, 4, 0, 1))
        used = groups if kernel.groups_in_lanes else a * b
        if not kernel.groups_in_lanes and used == kernel.vectors * kernel.lanes and b % kernel.lanes == 0:
            split = (groups, a, b // kernel.lanes, kernel.lanes, *cells)  # whole vectors need no staging
            target = blocked.through(lambda array: _reshaped_view(array.transpose(2, 3, 4, 0, 1), split))
            return self.store(target, self.reshape(weights, (*channels, *cells), split))
        staged = packed((*cells, kernel.outer, kernel.vectors * kernel.lanes))
        self._fill(0.0, staged[..., used:])
        axes = (3, 2, 0, 1) if kernel.groups_in_lanes else (2, 3, 0, 1)
        target = staged[..., :used].through(lambda array: _reshaped_view(array.transpose(axes), (*channels, *cells)))
        self.store(target, weights)
        return self.store(blocked, packed(shape, buffer=staged.buffer))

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
        if abs(strides[-1]) <= 1 and (len(extents) == 1 or extents[-1] >= _LONG_RUN * self._options.lanes):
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


def _reshaped_view(array: np.ndarray, shape: Shape) -> np.ndarray:
    """``array.reshape(shape, copy=False)``, which NumPy has only from 2.1 on."""
    reshaped = array.reshape(shape)
    if reshaped.size and not np.may_share_memory(reshaped, array):
        raise ValueError("The new shape needs a copy.")
    return reshaped
