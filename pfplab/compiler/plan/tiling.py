"""The rule that chooses register tiles from the target's vector width and register count."""

import functools
import itertools
import math
from typing import NamedTuple

from pfplab.checks import Shape

# Current cores start two multiply-adds and two loads in a cycle, and a multiply-add takes four.
_PORTS, _LATENCY = 2, 4
# Weights stream in from the second-level cache, at half the rate.
_WEIGHT_LOAD = 2


class Tiling(NamedTuple):
    """A tile, and the cycles in which it adds one product to every output."""

    cycles: float
    tile: Shape


def round_up(length: int, step: int) -> int:
    return -(-length // step) * step


@functools.cache
def best_tile(
    extents: Shape,
    registers: int,
    exact: Shape = (),
    shared_input: bool = True,
    terms: int = 1,
    slide: int = 1,
    most_positions: int = 32,
) -> Tiling:
    """The cheapest tile for outputs of (rows, height, width, vectors).

    Parameters
    ----------
    exact : tuple of int
        The axes that the tile must divide. The others are padded to whole tiles.
    shared_input : bool
        Whether all vectors of a position multiply the same input value.
    terms : int
        The sums that each output keeps apart in one loop.
    slide : int
        The window's columns, if they are unrolled so that neighbours reuse each other's inputs.
    most_positions : int
        A limit on the tile's rows × height × width.
    """

    def lines(tile: Shape) -> int:
        """The runs of input along the width that a tile reads."""
        rows, height, _, vectors = tile
        return rows * height * (1 if shared_input else vectors)

    def loads(tile: Shape) -> float:
        return _WEIGHT_LOAD * tile[3] + lines(tile) * (tile[2] + slide - 1) / slide

    def cycles(tile: Shape) -> float:
        count = math.prod(-(-extent // length) for extent, length in zip(extents, tile, strict=True))
        # Half a cycle for the loop itself favours large tiles.
        return count * (max(math.prod(tile) / _PORTS, loads(tile) / _PORTS, _LATENCY / terms) + 0.5 / (terms * slide))

    def fits(tile: Shape) -> bool:
        *positions, vectors = tile
        if math.prod(positions) > most_positions:
            return False
        weights = vectors if math.prod(positions) > 1 else 1
        reused = lines(tile) * tile[2] if slide > 1 else 0
        return math.prod(tile) == 1 or terms * (math.prod(tile) + weights + reused + 1) <= registers

    lengths = (
        [n for n in range(1, min(extent, registers) + 1) if axis not in exact or extent % n == 0]
        for axis, extent in enumerate(extents)
    )

    def rank(tile: Shape) -> tuple[float, ...]:
        """Among equals, take the tile that loads least, leaves no gaps between lines, and reads the longest runs."""
        return cycles(tile), loads(tile) / math.prod(tile), extents[2] % tile[2] > 0, -tile[2]

    best = min(filter(fits, itertools.product(*lengths)), key=rank)
    return Tiling(cycles(best), best)
