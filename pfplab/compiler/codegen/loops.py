"""Vectorised code for elementwise rules, copies, lookups and reductions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import tirx

from pfplab.compiler.codegen import scalar, tir
from pfplab.compiler.codegen.phases import cut_into_phases
from pfplab.compiler.plan.program import Status
from pfplab.compiler.plan.stages import Lookup, Loop

_IDENTITY = {"add": 0.0, "maximum": -math.inf}
# Vectors processed together in a costly rule and in a reduction, to hide the latency of dependent steps.
_IN_A_RULE, _IN_A_REDUCTION = 2, 4
# A rule of this many instructions fills the registers, and the core, with one vector.
_CROWDED = 200
# A pipeline takes a few steps to fill, so shorter loops are better without.
_STEPS_FOR_A_PIPELINE = 16


def loop_function(name: str, kernel: Loop, dtype: str) -> Any:
    """A C function with one pointer for each operand."""
    arrays = [tir.array(f"a{number}", [1 << 30], dtype) for number in range(len(kernel.strides))]
    interleaves = kernel.costly and len(kernel.instructions) < _CROWDED
    vectors = _IN_A_REDUCTION if kernel.reducer else _IN_A_RULE if interleaves else 1
    width = vectors * kernel.lanes if kernel.lanes > 1 else 1
    values = tir.array("values", [max(1, kernel.inputs + len(kernel.instructions)), width], dtype, "local")
    emitter = _Emitter(kernel, arrays, values, dtype)
    if kernel.reducer and kernel.extents[-1] > 1 and not kernel.strides[-1][-1]:
        body = emitter.reduction_along_lanes(width)
    elif kernel.reducer:
        body = emitter.reduction()
    elif kernel.costly and width > 1 and kernel.extents[-1] >= _STEPS_FOR_A_PIPELINE * width:
        body = emitter.in_phases(width)
    else:
        body = emitter.elementwise(width)
    aligned = [tir.aligned_stack(dtype, kernel.lanes)] if kernel.costly else []
    return tir.c_function(name, arrays, *aligned, tirx.AllocBuffer(values), body)


def lookup_function(name: str, kernel: Lookup, dtype: str) -> Any:
    """A C function with one pointer for each operand."""
    x, table, out = (tir.array(each, [1 << 30], dtype) for each in ("x", "table", "out"))
    status = tir.array("status", [1], "int32")

    def copy_row(i: Any) -> Any:
        row, flag = tirx.Var("row", "int32"), tirx.BufferStore(status, status[0] | int(Status.BAD_INDEX), [0])

        def copy(j: Any) -> Any:
            return tirx.BufferStore(out, table[row * kernel.dim + j], [i * kernel.dim + j])

        check = tirx.IfThenElse(tirx.EQ(tirx.Cast(dtype, row), x[i]), tirx.Evaluate(0), flag)
        copies = tir.runs(kernel.dim, kernel.lanes, lambda start, n: tir.vector(n, lambda lane: copy(start + lane)))
        return tir.sequence([tirx.Bind(row, scalar.row_number(x[i], kernel.rows, dtype)), check, copies])

    return tir.c_function(name, [x, table, status, out], tir.loop(kernel.count, copy_row))


class _Emitter:
    def __init__(self, kernel: Loop, arrays: Sequence[Any], values: Any, dtype: str) -> None:
        self._kernel, self._arrays, self._values, self._dtype = kernel, arrays, values, dtype

    def elementwise(self, width: int) -> Any:
        *outer, length = self._kernel.extents

        def store(indices: list[Any], lane: Any) -> Any:
            entry = self._entry(indices, lane)
            return entry.then(self._store_results(entry, indices))

        return tir.nest(
            outer, lambda i: tir.runs(length, width, lambda j, n: tir.vector(n, lambda k: store([*i, j + k], k)))
        )

    def in_phases(self, width: int) -> Any:
        """Each step runs the first phase on a new vector, the second on the one before it, and so on."""
        kernel = self._kernel
        *outer, length = kernel.extents
        handed_on = cut_into_phases(kernel)
        waiting = [{n: tir.array(f"s{n}", [width], self._dtype, "local") for n in sorted(cut)} for cut in handed_on]

        def run_phase(phase: int, indices: list[Any], lane: Any) -> Any:
            carried = {n: array[lane] for n, array in waiting[phase - 1].items()} if phase else {}
            entry = self._entry(indices, lane, carried)
            if phase == len(waiting):
                return entry.then(self._store_results(entry, indices))
            return entry.then([tirx.BufferStore(array, entry.value(n), [lane]) for n, array in waiting[phase].items()])

        def step(i: list[Any], count: Any, phase: int) -> Any:
            # Until the pipeline is full, late phases store rubbish in the first vector, which is then overwritten.
            start = tirx.Var("start", "int32")
            position = tirx.Bind(start, tirx.max(tirx.min((count - phase) * width, length - width), 0))
            return tir.sequence([position, tir.vector(width, lambda lane: run_phase(phase, [*i, start + lane], lane))])

        phases = range(len(waiting), -1, -1)
        steps = -(-length // width) + len(waiting)
        arrays = [array for cut in waiting for array in cut.values()]
        one = scalar.constant(1, self._dtype)
        cleared = [_filled(array, width, one) for array in arrays]
        pipeline = tir.nest(outer, lambda i: tir.loop(steps, lambda n: tir.sequence([step(i, n, p) for p in phases])))
        return tir.sequence([*map(tirx.AllocBuffer, arrays), *cleared, pipeline])

    def reduction(self) -> Any:
        """Reduce the first loops, with one output in each lane. The last tile overlaps the one before it."""
        kernel = self._kernel
        *outer, length = kernel.extents
        reduced = sum(stride == 0 for stride in kernel.strides[-1][:-1])
        # LLVM would split a total that is wider than a register, and no power of two, into single numbers.
        width = min(kernel.lanes, length)
        rows, span = kernel.tile[0], min(length, width * kernel.tile[1] if width > 1 else 1)

        def reduce(positions: list[list[Any]], start: Any) -> Any:
            places = [(at, start + min(first, span - width)) for at in positions for first in range(0, span, width)]
            totals, begins = zip(*(self._new_total(width) for _ in places), strict=True)
            tile = list(zip(totals, places, strict=True))

            def update(indices: list[Any]) -> Any:
                return tir.sequence([self._update(total, [*indices, *at], first, width) for total, (at, first) in tile])

            def store(total: Any, at: list[Any], first: Any) -> Any:
                index = self._index(kernel.inputs, [0] * reduced + [*at, first])
                step = kernel.strides[-1][-1]
                return tir.vector(
                    width, lambda lane: tirx.BufferStore(self._arrays[-1], total[lane], [index + lane * step])
                )

            stores = [store(total, *place) for total, place in tile]
            return tir.sequence([*begins, tir.nest(outer[:reduced], update), *stores])

        def columns(positions: list[list[Any]]) -> Any:
            return tir.runs(length, span, lambda start, _: reduce(positions, start))

        def in_rows(at: list[Any]) -> Any:
            return tir.runs(outer[-1], rows, lambda first, count: columns([[*at, first + row] for row in range(count)]))

        return (
            tir.nest(outer[reduced:], lambda at: columns([at])) if rows == 1 else tir.nest(outer[reduced:-1], in_rows)
        )

    def reduction_along_lanes(self, most: int) -> Any:
        """Reduce the last loops: whole vectors first, and then the lanes by halves."""
        kernel = self._kernel
        *outer, length = kernel.extents
        kept = sum(stride != 0 for stride in kernel.strides[-1])
        width = min(most, 1 << (max(kernel.lanes, length // 4).bit_length() - 1))
        total, begin = self._new_total(width)

        def row(indices: list[Any]) -> Any:
            runs, rest = divmod(length, width)
            whole = tir.loop(runs, lambda run: self._update(total, indices, run * width, width))
            return tir.sequence([whole, self._update(total, indices, runs * width, rest)]) if rest else whole

        def fold(half: int) -> Any:
            return tir.vector(half, lambda lane: self._combine(total, total[half + lane], lane))

        def reduce(at: list[Any]) -> Any:
            updates = tir.nest(outer[kept:], lambda indices: row([*at, *indices]))
            folds = [fold(width >> step) for step in range(1, width.bit_length())]
            index = self._index(kernel.inputs, [*at, *[0] * (len(kernel.extents) - kept)])
            return tir.sequence([begin, updates, *folds, tirx.BufferStore(self._arrays[-1], total[0], [index])])

        return tir.nest(outer[:kept], reduce)

    def _new_total(self, width: int) -> tuple[Any, Any]:
        """A vector of running totals, and the statement that allocates and clears it."""
        total = tir.array("total", [width], self._dtype, "local")
        identity = scalar.constant(_IDENTITY[str(self._kernel.reducer)], self._dtype)
        return total, tir.sequence([tirx.AllocBuffer(total), _filled(total, width, identity)])

    def _update(self, total: Any, indices: list[Any], start: Any, width: int) -> Any:
        """Combine `width` entries of the last loop, from `start` on, with the lanes of `total`."""

        def one(lane: Any) -> Any:
            entry = self._entry([*indices, start + lane], lane)
            return entry.then([self._combine(total, entry.value(self._kernel.results[0]), lane)])

        return tir.vector(width, one)

    def _combine(self, total: Any, value: Any, lane: Any) -> Any:
        combined = scalar.operation(str(self._kernel.reducer), [value, total[lane]], self._dtype)
        return tirx.BufferStore(total, combined, [lane])

    def _entry(self, indices: Sequence[Any], lane: Any, waiting: Mapping[int, Any] | None = None) -> scalar.Entry:
        loads = {n: self._arrays[n][self._index(n, indices)] for n in range(self._kernel.inputs)}
        return scalar.Entry(self._kernel, {**loads, **(waiting or {})}, self._values, lane)

    def _store_results(self, entry: scalar.Entry, indices: Sequence[Any]) -> list[Any]:
        return [
            tirx.BufferStore(self._arrays[operand], entry.value(result), [self._index(operand, indices)])
            for operand, result in enumerate(self._kernel.results, self._kernel.inputs)
        ]

    def _index(self, operand: int, indices: Sequence[Any]) -> Any:
        steps = zip(indices, self._kernel.strides[operand], strict=True)
        return sum((index * stride for index, stride in steps if stride), tirx.const(0, "int32"))


def _filled(array: Any, width: int, value: Any) -> Any:
    return tir.vector(width, lambda lane: tirx.BufferStore(array, value, [lane]))
