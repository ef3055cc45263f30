"""How the input, weights and output of weighted sums lie in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.compiler.options import Options
from pfplab.compiler.plan.contractions import POINTWISE, Contraction, Gram
from pfplab.compiler.plan.fusion import WeightedSum
from pfplab.compiler.plan.stages import Loop
from pfplab.compiler.plan.tiling import Tiling, best_tile, round_up
from pfplab.compiler.trace.once import Once
from pfplab.errors import warn_user

#: The numbers of examples that dense kernels take at once, besides one.
BATCH_TILES = (12, 4)
_WIDEST_SLIDE = 11
_LARGEST_HALF = 2.0**15


def is_batched(weighted: WeightedSum) -> bool:
    """Whether an example uses each weight just once, so that only a batch can share their loads."""
    rows, _, height, width = weighted.input_shape
    return rows * height * width == 1 and weighted.window == POINTWISE and not weighted.differs_by_row


def ends_in_square(sums: Sequence[WeightedSum]) -> bool:
    """Whether the last weights are the squares of the first, as those of a variance and its mean are."""
    first, last = sums[0].weights[0], sums[-1].weights[-1]
    return len(sums) > 1 and np.allclose(first * first, last, rtol=1e-12, atol=0)


def choose_kernels(sums: Sequence[WeightedSum], options: Options) -> list[Contraction]:
    """The kernel that computes `sums` for one example, then any for several."""
    first, lanes, schedule = sums[0], options.lanes, options.schedule
    (rows, channels, *size), window, groups = first.input_shape, first.window, first.groups
    outputs, terms = first.bias.shape[1] // groups, tuple(len(weighted.inputs) for weighted in sums)
    groups_in_lanes = outputs * round_up(groups, lanes) < groups * round_up(outputs, lanes)
    outer, across = (outputs, groups) if groups_in_lanes else (groups, outputs)
    if options.cpu.vector_bytes == 64 and 2 * across <= lanes and not is_batched(first):
        lanes //= 2  # many cores take twice as long for a whole register, and none takes less
    vectors, counts = -(-across // lanes), (1, *BATCH_TILES) if is_batched(first) else (rows,)

    # With one input channel to a vector, loading the inputs would take longer than multiplying them.
    narrow = channels == groups and (vectors == 1 or groups_in_lanes)
    slides = narrow and window.stride[1] == window.dilation[1] == 1 and 1 < window.kernel[1] <= _WIDEST_SLIDE

    def joint(rows: int) -> bool:
        return len(sums) > 1 and (rows == 1 or schedule.loops == "one")

    def tiling(extents: Shape, exact: Shape) -> Tiling:
        registers = options.cpu.registers if schedule.blocking else 1
        together = sum(terms) if joint(extents[0]) else 1
        slide = window.kernel[1] if slides else 1
        return best_tile(extents, registers, exact, not groups_in_lanes, together, slide, options.cpu.positions)

    if is_batched(first):  # all versions read the same weights, so they agree on the padding
        vectors = min(
            range(vectors, vectors + 4), key=lambda v: sum(tiling((n, 1, 1, v), (0, 3)).cycles / n for n in counts)
        )
        tiles = [tiling((n, 1, 1, vectors), (0, 3)).tile for n in counts]
        height = width = 1
    else:
        extents = (rows, *window.positions(first.input_shape), vectors)
        tiles = [tiling(extents, ()).tile]
        padded_rows, height, width, vectors = map(round_up, extents, tiles[0])
        counts = (padded_rows,)

    reach = ((n - 1) * step + span for n, step, span in zip((height, width), window.stride, window.span, strict=True))
    kernel = Contraction(
        rows=1,
        height=height,
        width=width,
        outer=outer,
        vectors=vectors,
        lanes=lanes,
        terms=terms,
        depth=channels // groups,
        window=replace(window, padding=((0, 0), (0, 0))),
        input_size=tuple(map(max, reach, window.padded(tuple(size)))),
        tile=tiles[0],
        groups_in_lanes=groups_in_lanes,
        slides=slides,
        packed=schedule.packing,
        half=first.scale is not None,
    )
    squares = ends_in_square(sums)
    return [
        replace(kernel, rows=n, tile=tile, joint=joint(n), squares=squares and joint(n))
        for n, tile in zip(counts, tiles, strict=True)
    ]


def product_tile(rows: int, vectors: int, options: Options) -> Shape:
    """The register tile for a matrix product with so many `rows` and `vectors` of outputs."""
    registers = options.cpu.registers if options.schedule.blocking else 1
    return best_tile((rows, 1, 1, vectors), registers, most_positions=options.cpu.positions).tile


def gram_kernel(rows: int, columns: int, length: int, options: Options) -> Gram:
    """The kernel that multiplies each of `rows` vectors of `length` with each of `columns`, lane by lane."""
    tile = product_tile(rows, columns, options)
    rows, vectors, depth = round_up(rows, tile[0]), round_up(columns, tile[3]), -(-length // options.lanes)
    return Gram(rows=rows, vectors=vectors, lanes=options.lanes, depth=depth, tile=tile, groups_in_lanes=True)


def tiled(product: Any, options: Options) -> Loop:
    """The loop of a matrix product, with the tile that suits the registers."""
    rows, columns = product.extents[-2:]
    tile = product_tile(rows, -(-columns // product.lanes), options)
    return replace(product, tile=(tile[0], tile[3]))


def halve(weighted: WeightedSum, once: Once) -> WeightedSum:
    """A sum of one term with float16 weights, and the factor that restores each output channel.

    Each channel is scaled to the top of float16's range, so only its spread matters. Variances that
    spread too far to keep their precision give a warning and stay as they are.
    """
    (weight,) = weighted.weights
    scale = once(_scale_for_half, weight)
    if weighted.of_variances and once(_underflows, weight, scale):
        warn_user(f"Layer {weighted.label} has weight variances that would underflow float16. They stay in float32.")
        return weighted
    return replace(weighted, weights=(once(_as_half, weight, scale),), scale=scale)


def _scale_for_half(weight: np.ndarray) -> np.ndarray:
    largest = np.abs(weight).max(axis=tuple(range(2, weight.ndim)))
    return np.maximum(2.0 ** np.frexp(largest)[1] / _LARGEST_HALF, np.finfo(np.float32).tiny)


def _underflows(weight: np.ndarray, scale: np.ndarray) -> bool:
    scaled = weight.T / scale.T
    return bool(((scaled > 0) & (scaled < np.finfo(np.float16).tiny)).any())


def _as_half(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return (weight.T / scale.T).T.astype(np.float16)


def pack_weights(kernel: Contraction, groups: int, *terms: np.ndarray) -> np.ndarray:
    """All terms' weights as (draws, *kernel.weight_shape)."""
    stacked = np.stack(np.broadcast_arrays(*terms), axis=2)
    stacked = np.moveaxis(stacked.reshape(*stacked.shape[:4], *kernel.window.kernel), 3, -1)
    blocked = _block_channels(stacked, kernel, groups)
    return np.moveaxis(blocked, 3, -1) if kernel.packed else blocked


def pack_biases(kernel: Contraction, groups: int, *rows: np.ndarray) -> np.ndarray:
    """Each sum's bias and then any scales, as (draws, *kernel.bias_shape)."""
    return np.stack([_block_channels(row, kernel, groups) for row in np.broadcast_arrays(*rows)], axis=1)


def _block_channels(values: np.ndarray, kernel: Contraction, groups: int) -> np.ndarray:
    """Split the output channels of (draws, channels, ...) into (draws, outer, vectors, lanes, ...)."""
    draws, channels, *rest = values.shape
    grouped = values.reshape(draws, groups, channels // groups, *rest)
    grouped = grouped.swapaxes(1, 2) if kernel.groups_in_lanes else grouped
    blocked = np.zeros((draws, kernel.outer, math.prod(kernel.out_shape[4:]), *rest), values.dtype)
    blocked[:, :, : grouped.shape[2]] = grouped
    return blocked.reshape(draws, *kernel.out_shape[3:], *rest)
