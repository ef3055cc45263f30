"""Vectorised code for elementwise rules, copies and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from pfplab.compiler.codegen import scalar, tir
from pfplab.compiler.stages import Loop
from pfplab.compiler.target import Cpu

_IDENTITY = {"add": 0.0, "maximum": -math.inf}
# A costly rule takes this many registers at a time, which hides its long chain of dependent steps.
_INTERLEAVED = 3


def loop_function(name: str, kernel: Loop, cpu: Cpu, dtype: str) -> Any:
    """A C function with one pointer for each operand."""
    pointers = [tir.pointer(f"p{number}", dtype) for number in range(len(kernel.strides))]
    arrays = [tir.array(f"a{number}", [1 << 30], dtype) for number in range(len(pointers))]
    declarations = [tirx.DeclBuffer(array, data=data) for array, data in zip(arrays, pointers, strict=True)]
    emitter = _Emitter(kernel, arrays, dtype)
    vectors = _INTERLEAVED if kernel.costly or kernel.reducer else 1
    width = 1 if any(op == "erfc" for op, _ in kernel.instructions) else vectors * cpu.lanes(dtype)  # a C function
    body = emitter.reduction(width) if kernel.reducer else emitter.elementwise(width)
    return tir.c_function(name, pointers, tir.sequence([*declarations, body]))


class _Emitter:
    def __init__(self, kernel: Loop, arrays: Sequence[Any], dtype: str) -> None:
        self._kernel, self._arrays, self._dtype = kernel, arrays, dtype

    def elementwise(self, width: int) -> Any:
        kernel = self._kernel
        *outer, length = kernel.extents

        def store(indices: list[Any]) -> Any:
            statements, results = self._compute(indices)
            for operand, result in enumerate(results, kernel.inputs):
                statements.append(tirx.BufferStore(self._arrays[operand], result, [self._index(operand, indices)]))
            return tir.sequence(statements)

        return tir.nest(outer, lambda i: _runs(length, width, lambda j, n: _vector(n, lambda k: store([*i, j + k]))))

    def reduction(self, width: int) -> Any:
        kernel = self._kernel
        assert kernel.reducer
        *outer, length = kernel.extents
        reduced = sum(stride == 0 for stride in kernel.strides[-1][:-1])  # these loops come first

        def reduce(kept: list[Any], start: Any, width: int) -> Any:
            total = tir.array("total", [width], self._dtype, "local")
            identity = scalar.constant(_IDENTITY[str(kernel.reducer)], self._dtype)

            def update(indices: list[Any], lane: Any) -> Any:
                statements, (value,) = self._compute([*indices, *kept, start + lane])
                new = scalar.operation(str(kernel.reducer), [total[lane], value], self._dtype)
                return tir.sequence([*statements, tirx.BufferStore(total, new, [lane])])

            def store(lane: Any) -> Any:
                index = self._index(kernel.inputs, [0] * reduced + [*kept, start + lane])
                return tirx.BufferStore(self._arrays[-1], total[lane], [index])

            return tir.sequence(
                [
                    tirx.AllocBuffer(total),
                    _vector(width, lambda lane: tirx.BufferStore(total, identity, [lane])),
                    tir.nest(outer[:reduced], lambda indices: _vector(width, lambda lane: update(indices, lane))),
                    _vector(width, store),
                ]
            )

        return tir.nest(outer[reduced:], lambda kept: _runs(length, width, lambda j, n: reduce(kept, j, n)))

    def _index(self, operand: int, indices: Sequence[Any]) -> Any:
        steps = zip(indices, self._kernel.strides[operand], strict=True)
        return sum((index * stride for index, stride in steps if stride), tirx.const(0, "int32"))

    def _compute(self, indices: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The statements that compute one entry, and its results. Each value is named, so none is repeated."""
        kernel, dtype = self._kernel, self._dtype
        statements: list[Any] = []
        values: list[Any] = []
        truths: dict[int, Any] = {}

        def name(value: Any) -> None:
            values.append(tirx.Var(f"v{len(values)}", dtype))
            statements.append(tirx.Bind(values[-1], value))

        def value_of(arg: int | float) -> Any:
            return scalar.constant(arg, dtype) if isinstance(arg, float) else values[arg]

        for operand in range(kernel.inputs):
            name(self._arrays[operand][self._index(operand, indices)])
        for op, numbers in kernel.instructions:
            args = [value_of(number) for number in numbers]
            if op in scalar.COMPARISONS:
                truths[len(values)] = scalar.COMPARISONS[op](*args)
            elif op == "where" and isinstance(numbers[0], int):
                args[0] = truths.get(numbers[0], args[0])
            name(scalar.operation(op, args, dtype))
        return statements, [value_of(result) for result in kernel.results]


def _vector(width: int, body: Callable[[Any], Any]) -> Any:
    return tir.loop(width, body, tirx.ForKind.VECTORIZED)


def _runs(length: int, width: int, body: Callable[[Any, int], Any]) -> Any:
    """Cover `length` entries with ``body(start, width)``. The last run steps back and repeats a few."""
    if length <= width:
        return body(0, length)
    if length % width == 0:
        return tir.loop(length // width, lambda run: body(run * width, width))

    def step(run: Any) -> Any:
        start = tirx.Var("start", "int32")
        return tir.sequence([tirx.Bind(start, tirx.Min(run * width, length - width)), body(start, width)])

    return tir.loop(-(-length // width), step)
