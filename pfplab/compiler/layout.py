"""How a weighted sum's input, weights and output lie in memory."""

import math
from dataclasses import replace

import numpy as np

from pfplab.backend import Window
from pfplab.checks import Shape
from pfplab.compiler.fusion import WeightedSum
from pfplab.compiler.options import Options
from pfplab.compiler.stages import Contraction
from pfplab.compiler.tiling import best_tile, round_up

#: The numbers of examples that dense kernels take at once, besides one.
BATCH_TILES = (12, 4)


def choose_kernels(shape: Shape, weighted: WeightedSum, options: Options) -> list[Contraction]:
    """The kernel for one example's input of (rows, channels, height, width), then those for several."""
    rows, channels, *size = shape
    lanes, registers = options.lanes, options.cpu.registers
    window, groups = weighted.geometry or (Window((1, 1)), 1)
    outputs = weighted.bias.shape[1] // groups
    groups_in_lanes = outputs * round_up(groups, lanes) < groups * round_up(outputs, lanes)
    outer, across = (outputs, groups) if groups_in_lanes else (groups, outputs)
    extents = (rows, *window.positions(shape), -(-across // lanes))

    batched = math.prod(shape) == channels and window == Window((1, 1))
    versions: list[tuple[Shape, Shape]]
    if batched:  # all versions read the same weights, so they agree on the padding
        counts = (1, *BATCH_TILES)

        def tilings(vectors: int) -> list[tuple[float, Shape]]:
            return [best_tile((n, 1, 1, vectors), registers, (0, 3), not groups_in_lanes) for n in counts]

        vectors = min(
            range(extents[3], extents[3] + 4),
            key=lambda v: sum(cycles / n for (cycles, _), n in zip(tilings(v), counts, strict=True)),
        )
        versions = [((n, 1, 1, vectors), tile) for n, (_, tile) in zip(counts, tilings(vectors), strict=True)]
    else:
        _, tile = best_tile(extents, registers, (), not groups_in_lanes)
        versions = [(tuple(map(round_up, extents, tile)), tile)]

    (rows, height, width, vectors), tile = versions[0]
    reach = (
        (n - 1) * stride + span for n, stride, span in zip((height, width), window.stride, window.span, strict=True)
    )
    input_size = tuple(map(max, reach, window.padded(tuple(size))))
    unpadded = replace(window, padding=((0, 0), (0, 0)))
    terms, depth = len(weighted.inputs), channels // groups
    kernel = Contraction(
        rows, height, width, outer, vectors, lanes, terms, depth, unpadded, groups_in_lanes, input_size, tile
    )
    half = weighted.weights[0].dtype == np.float16
    return [replace(kernel, rows=extents[0], tile=tile, half=half) for extents, tile in versions]


def pack_channels(values: np.ndarray, kernel: Contraction, groups: int) -> np.ndarray:
    """Move the output channels of (draws, channels, ...) into lanes: (draws, outer, vectors, ..., lanes)."""
    draws, channels, *rest = values.shape
    grouped = values.reshape(draws, groups, channels // groups, *rest)
    grouped = grouped.swapaxes(1, 2) if kernel.groups_in_lanes else grouped
    blocked = np.zeros((draws, kernel.outer, kernel.vectors * kernel.lanes, *rest), values.dtype)
    blocked[:, :, : grouped.shape[2]] = grouped
    return np.moveaxis(blocked.reshape(draws, kernel.outer, kernel.vectors, kernel.lanes, *rest), 3, -1)


def pack_weights(weighted: WeightedSum, kernel: Contraction, groups: int) -> np.ndarray:
    """All terms' weights as (draws, *kernel.weight_shape)."""
    stacked = np.stack(np.broadcast_arrays(*weighted.weights), axis=2)
    stacked = stacked.reshape(*stacked.shape[:4], *kernel.window.kernel)
    return pack_channels(np.moveaxis(stacked, 3, -1), kernel, groups)
