"""The rule that chooses register tiles from the target's vector width and register count."""

import functools
import itertools
import math

from pfplab.checks import Shape

# Current cores start two multiply-adds and two loads in a cycle, and a multiply-add takes four.
_PORTS, _LATENCY = 2, 4
# Weights stream in from the second-level cache, at half the rate.
_WEIGHT_LOAD = 2


def round_up(length: int, step: int) -> int:
    return -(-length // step) * step


@functools.cache
def best_tile(extents: Shape, registers: int, exact: Shape = (), shared_input: bool = True) -> tuple[float, Shape]:
    """The cheapest tile for outputs of (rows, height, width, vectors), and its cycles for one product each.

    Axes are padded to whole tiles, except those listed in `exact`. With `shared_input`, all vectors
    of a position multiply the same input value.
    """
    lengths = (
        [n for n in range(1, min(extent, registers) + 1) if axis not in exact or extent % n == 0]
        for axis, extent in enumerate(extents)
    )
    tiles = (tile for tile in itertools.product(*lengths) if _registers_needed(tile) <= registers)
    # Among equals, take the tile that loads least and reads its input in the longest runs.
    best = min(tiles, key=lambda t: (_cycles(t, extents, shared_input), _loads(t, shared_input) / math.prod(t), -t[2]))
    return _cycles(best, extents, shared_input), best


def _registers_needed(tile: Shape) -> int:
    *positions, vectors = tile
    weights = vectors if math.prod(positions) > 1 else 1
    return math.prod(tile) + weights + 1


def _loads(tile: Shape, shared_input: bool) -> int:
    *positions, vectors = tile
    return _WEIGHT_LOAD * vectors + math.prod(positions) * (1 if shared_input else vectors)


def _cycles(tile: Shape, extents: Shape, shared_input: bool) -> float:
    count = math.prod(-(-extent // length) for extent, length in zip(extents, tile, strict=True))
    # Half a cycle for the loop itself favours large tiles.
    return count * (max(math.prod(tile) / _PORTS, _loads(tile, shared_input) / _PORTS, _LATENCY) + 0.5)
