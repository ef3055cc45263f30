"""Where a convolution takes Winograd's form, and its weights in that form.

A tile of outputs is a product of polynomials. So the input and the kernel are evaluated at a few points, their values
are multiplied, and the tile is interpolated from the products (Lavin and Gray, 2016).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.compiler.options import Options
from pfplab.compiler.plan.contractions import Contraction, Winograd
from pfplab.compiler.plan.fusion import WeightedSum
from pfplab.compiler.plan.layout import pack_biases, pack_weights, product_tile
from pfplab.compiler.plan.tiling import best_tile, round_up

# The points that suit a kernel of each length. They give two to four outputs.
_POINTS = {1: (1,), 3: (4, 6), 4: (6,), 5: (6, 8), 6: (8,), 7: (8,)}
# A block of tiles takes at most this many bytes between its steps, so that it stays in the cache.
_BLOCK_BYTES = 1 << 17
# Weights that are too many for the second-level cache arrive at about this many bytes a cycle.
_STREAMED_BYTES = 12
# For one vector of inputs or outputs at one point.
_TRANSFORM_CYCLES = 2


def fastest_form(direct: Contraction, weighted: WeightedSum, options: Options) -> Contraction:
    """The kernel `direct` that computes `weighted`, or else a `Winograd` kernel that is allowed and faster."""
    window, most = weighted.window, options.winograd_points if options.schedule.convolutions == "winograd" else 0
    is_plain = direct.terms == (1,) and weighted.groups == 1 and window.stride == window.dilation == (1, 1)
    along_axes = ([points for points in _POINTS.get(length, ()) if points <= most] for length in window.kernel)
    choices = [points for points in itertools.product(*along_axes) if points != (1, 1)]
    if not (choices and is_plain and _may_cancel(weighted)) or direct.half or weighted.differs_by_row:
        return direct
    forms = [direct, *(form for points in choices for form in _forms(weighted, points, direct.lanes, options))]
    return min(forms, key=lambda kernel: _cycles(kernel, options))


def radii(points: int) -> tuple[float, ...]:
    """The points are 0, then +r and -r for each of these radii, and infinity."""
    return (1, 2, 0.5)[: (points - 1) // 2]


def pack_at_points(kernel: Winograd, weight: np.ndarray) -> np.ndarray:
    """The weights of `kernel.product` for each point, from kernels of shape (draws, out, in, rows, columns)."""
    down, across = map(_kernel_at_points, kernel.points, kernel.window.kernel)
    values = np.einsum("ar,bs,docrs->daboc", down, across, weight, optimize=True)
    count = math.prod(kernel.points)
    return pack_weights(replace(kernel.product, outer=count), count, values.reshape(len(weight), -1, kernel.depth))


def pack_bias_at_points(kernel: Winograd, bias: np.ndarray) -> np.ndarray:
    """The biases of `kernel.product` for each point. The value at 1 enters every output once, so it alone has one."""
    values, count = np.zeros((len(bias), *kernel.points, bias.shape[1])), math.prod(kernel.points)
    values[:, int(kernel.points[0] > 1), int(kernel.points[1] > 1)] = bias
    return pack_biases(replace(kernel.product, outer=count), count, values.reshape(len(bias), -1))


def _may_cancel(weighted: WeightedSum) -> bool:
    """Whether the weights have both signs. A variance's never do, and it must keep the relative accuracy of its sum."""
    (weight,) = weighted.weights
    return bool(((weight.min(axis=(2, 3, 4)) < 0) & (weight.max(axis=(2, 3, 4)) > 0)).any())


def _forms(weighted: WeightedSum, points: Shape, lanes: int, options: Options) -> Iterator[Winograd]:
    """Kernels with these `points`, for a few sizes of block. Some leave less padding than others."""
    (rows, depth, *_), window = weighted.input_shape, weighted.window
    steps = [count - length + 1 for count, length in zip(points, window.kernel, strict=True)]
    height, width = map(round_up, window.positions(weighted.input_shape), steps)
    tiles, vectors = rows * height * width // math.prod(steps), -(-weighted.bias.shape[1] // lanes)

    # Each block reads all weights, so it may be as large as they are.
    numbers = max(_BLOCK_BYTES // np.dtype(options.dtype).itemsize // math.prod(points), depth * vectors * lanes)
    fewest = -(-tiles * (depth + vectors * lanes) // numbers)
    for block in (-(-tiles // count) for count in range(fewest, fewest + 3)):
        tile = product_tile(block, vectors, options)
        channels: dict[str, Any] = {"vectors": round_up(vectors, tile[3]), "lanes": lanes, "depth": depth}
        channels |= {"groups_in_lanes": False, "packed": options.schedule.packing}
        yield Winograd(
            rows=rows,
            height=height,
            width=width,
            window=replace(window, padding=((0, 0), (0, 0))),
            input_size=(height + window.kernel[0] - 1, width + window.kernel[1] - 1 + (depth < lanes)),
            tile=(1, *steps, 1),
            product=Contraction(rows=round_up(block, tile[0]), tile=tile, **channels),
            **channels,
        )


def _cycles(kernel: Contraction, options: Options) -> float:
    """A rough time, for a core that starts two multiply-adds in a cycle."""
    uses = math.prod(kernel.points if isinstance(kernel, Winograd) else kernel.window.kernel)
    weight_bytes = uses * kernel.depth * kernel.vectors * kernel.lanes * np.dtype(options.dtype).itemsize
    if not isinstance(kernel, Winograd):
        return max(kernel.work / kernel.lanes / 2, weight_bytes / _STREAMED_BYTES)
    product, registers = kernel.product, options.cpu.registers
    tiling = best_tile((product.rows, 1, 1, product.vectors), registers, most_positions=options.cpu.positions)
    transforms = _TRANSFORM_CYCLES * product.rows * (-(-kernel.depth // kernel.lanes) + kernel.vectors)
    products = max(kernel.blocks * uses * kernel.depth * tiling.cycles, weight_bytes / _STREAMED_BYTES)
    return products + kernel.blocks * uses * transforms


def _kernel_at_points(points: int, length: int) -> np.ndarray:
    """The matrix that evaluates a kernel, and divides by the constants of Lagrange's interpolation."""
    finite = np.array([0.0, *(sign * radius for radius in radii(points) for sign in (1, -1))])
    gaps = finite[:, None] - finite + np.eye(len(finite))
    at_finite = np.vander(finite, length, increasing=True) / gaps.prod(axis=1)[:, None]
    return np.vstack([at_finite, np.eye(length)[-1]])[:points]
