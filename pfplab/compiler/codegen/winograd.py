"""Convolutions in Winograd's form: the transforms of a block of tiles, around its dense products."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.plan.contractions import Winograd
from pfplab.compiler.plan.winograd import radii

#: Takes factors and terms, and gives the sum of their products as a value that is computed only once.
_Combine = Callable[[Iterable[float], Sequence[Any]], Any]


def winograd_functions(name: str, kernel: Winograd, product: str, dtype: str) -> list[Any]:
    """A C function with one pointer for each operand, and its parts. `product` is the name of ``kernel.product``."""
    x, weight, bias, out, inputs, sums = operands = [tirx.Var(f"a{number}", "handle") for number in range(6)]
    block, itemsize = kernel.product.rows, np.dtype(dtype).itemsize
    weight_step, bias_step = map(math.prod, (kernel.product.weight_shape, kernel.product.bias_shape))
    steps = ((inputs, kernel.point_steps[0]), (weight, weight_step), (bias, bias_step), (sums, kernel.point_steps[1]))

    def multiply(point: Any) -> Any:
        return tir.call(product, *(tirx.handle_add_byte_offset(at, point * (step * itemsize)) for at, step in steps))

    def run_block(number: Any) -> Any:
        evaluate = tir.call(f"{name}_in", x, inputs, number * block)
        interpolate = tir.call(f"{name}_out", sums, out, number * block)
        return tir.sequence([evaluate, tir.loop(math.prod(kernel.points), multiply), interpolate])

    return [
        _transform(f"{name}_in", kernel, dtype, is_input=True),
        _transform(f"{name}_out", kernel, dtype, is_input=False),
        tir.c_function(name, operands, tir.loop(kernel.blocks, run_block)),
    ]


def _transform(name: str, kernel: Winograd, dtype: str, is_input: bool) -> Any:
    """The function that takes a block, from its `first` tile on, from the image to the points or back."""
    source, target = (tir.array(each, [1 << 30], dtype) for each in ("source", "target"))
    values = tir.array("values", [4 * math.prod(kernel.points), kernel.lanes], dtype, "local")
    first, corner, row_start = (tirx.Var(each, "int32") for each in ("first", "corner", "row_start"))
    (_, down, across), steps = kernel.tiles, kernel.tile[1:3]
    height, width = kernel.input_size if is_input else (kernel.height, kernel.width)
    channels, lanes = (kernel.depth, kernel.input_lanes) if is_input else (kernel.vectors * kernel.lanes, kernel.lanes)
    along = [_evaluated if is_input else functools.partial(_interpolated, count=step) for step in steps]

    def in_image(i: int, j: int) -> Any:
        return corner + (i * width + j) * channels

    def at_point(i: int, j: int) -> Any:
        return row_start + (i * kernel.points[1] + j) * kernel.point_steps[not is_input]

    def run_lane(start: Any, lane: Any) -> Any:
        statements, slots = [], itertools.count()

        def combine(factors: Iterable[float], terms: Sequence[Any]) -> Any:
            slot = next(slots)
            statements.append(tirx.BufferStore(values, _weighted_sum(factors, terms, dtype), [slot, lane]))
            return values[slot, lane]

        (read, write), (rows, columns) = (in_image, at_point)[:: 1 if is_input else -1], map(range, kernel.points)
        halfway = [along[0]([source[read(i, j) + start + lane] for i in rows], combine) for j in columns]
        for i, line in enumerate(zip(*halfway, strict=True)):
            for j, value in enumerate(along[1](line, combine)):
                statements.append(tirx.BufferStore(target, value, [write(i, j) + start + lane]))
        return tir.sequence(statements)

    def run_tile(row: Any) -> Any:
        tile = tirx.min(first + row, math.prod(kernel.tiles) - 1)  # the last block repeats the last tile
        line, column = tirx.truncdiv(tile, across), tirx.truncmod(tile, across)
        top = tirx.truncdiv(line, down) * height + tirx.truncmod(line, down) * steps[0]
        places = tirx.Bind(corner, (top * width + column * steps[1]) * channels), tirx.Bind(row_start, row * channels)
        # Spare lanes write into the next row of the block, which comes later.
        vectors = tir.runs(max(channels, lanes), lanes, lambda at, n: tir.vector(n, functools.partial(run_lane, at)))
        return tir.sequence([*places, vectors])

    body = tir.loop(kernel.product.rows, run_tile)
    return tir.c_function(
        name, [source, target, first], tir.aligned_stack(dtype, lanes), tirx.AllocBuffer(values), body
    )


def _evaluated(cells: Sequence[Any], combine: _Combine) -> Sequence[Any]:
    """The inputs at each point. Their factors are those of the polynomial that is zero at the other finite points."""
    if len(cells) == 1:
        return cells

    def zero_at_radii(but: float) -> np.ndarray:
        return np.atleast_1d(np.poly([sign * r for r in radii(len(cells)) if r != but for sign in (1, -1)]))[::-1]

    values = [combine(zero_at_radii(0), cells[:-1])]
    for radius in radii(len(cells)):  # +r and -r share their even and their odd part
        parts = combine(zero_at_radii(radius), cells[2:-1]), combine(zero_at_radii(radius), cells[1:-2])
        values += [combine((1, radius), parts), combine((1, -radius), parts)]
    return [*values, combine(zero_at_radii(0), cells[1:])]


def _interpolated(values: Sequence[Any], combine: _Combine, count: int) -> Sequence[Any]:
    """The `count` outputs. Output k adds up the value at each point p times p^k, and the last one that at infinity."""
    if len(values) == 1:
        return values
    at_zero, *paired, at_infinity = values
    pairs = list(zip(paired[::2], paired[1::2], strict=True))
    by_parity = [[at_zero, at_infinity, *(combine((1, sign), pair) for pair in pairs)] for sign in (1, -1)]
    return [
        combine([k == 0, k == count - 1, *(r**k for r in radii(len(values)))], by_parity[k % 2]) for k in range(count)
    ]


def _weighted_sum(factors: Iterable[float], terms: Sequence[Any], dtype: str) -> Any:
    """A term whose factor is 1 comes first, so that each further one takes a single multiply-add."""
    ordered = sorted(zip(map(float, factors), terms, strict=True), key=lambda pair: pair[0] != 1)
    return functools.reduce(operator.add, (term * tirx.const(factor, dtype) for factor, term in ordered if factor))
