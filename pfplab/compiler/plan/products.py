"""Appends the stages of weighted sums and of other products."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pfplab.checks import Shape
from pfplab.compiler.plan.builder import LONG_RUN, Builder, reshaped_view
from pfplab.compiler.plan.contractions import Contraction, Winograd
from pfplab.compiler.plan.fusion import WeightedSum
from pfplab.compiler.plan.layout import choose_kernels, gram_kernel, pack_biases, pack_weights, tiled
from pfplab.compiler.plan.stages import Cholesky, Stage
from pfplab.compiler.plan.tiling import round_up
from pfplab.compiler.plan.views import Apply, Expr, View, constant, layout_of, packed
from pfplab.compiler.plan.winograd import fastest_form, pack_at_points, pack_bias_at_points


class ProductBuilder(Builder):
    """A `Builder` that also lays out and multiplies matrices."""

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
        edges = (0, k // 2, k) if k > 1 and length >= LONG_RUN * self._options.lanes else (0, k)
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

    def cholesky(self, cov: Expr, var: Expr, shape: Shape) -> View:
        """A matrix whose upper triangle is the transposed factor of `cov`, with `var` for its diagonal."""
        (count, k, _), lanes = shape, self._options.lanes
        tile = (4, 2 * lanes) if k > LONG_RUN * lanes else (1, lanes)
        size = round_up(k, math.lcm(*tile))
        padded = packed((count, size + 1, size))
        self._fill(0.0, padded[:, :, k:], padded[:, k:size, :k])
        self.store(padded[:, :k, :k], cov)
        self.store(padded[:, size, :k], var)
        self.stages.append(Stage(Cholesky(count, size, lanes, tile), ((padded.buffer, 0),), self.label))
        return padded[:, :k, :k]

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
            target = blocked.through(lambda array: reshaped_view(array.transpose(2, 3, 4, 0, 1), split))
            return self.store(target, self.reshape(weights, (*channels, *cells), split))
        staged = packed((*cells, kernel.outer, kernel.vectors * kernel.lanes))
        self._fill(0.0, staged[..., used:])
        axes = (3, 2, 0, 1) if kernel.groups_in_lanes else (2, 3, 0, 1)
        target = staged[..., :used].through(lambda array: reshaped_view(array.transpose(axes), (*channels, *cells)))
        self.store(target, weights)
        return self.store(blocked, packed(shape, buffer=staged.buffer))
