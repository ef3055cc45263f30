"""Code that reads a `Bicubic`. Its vectors run along one cell's coefficients, and not along the entries."""

from typing import Any

from tvm import tirx

from pfplab.backend.bicubic import FUNCTIONS
from pfplab.compiler.codegen import tir
from pfplab.compiler.plan.stages import Interpolation

_POWERS = 4
# A block of this many entries is transposed in registers, so that each function's results are stored as one vector.
_BLOCK = 4


def interpolation_function(name: str, kernel: Interpolation) -> Any:
    """A C function with one pointer for each operand."""
    table, xs, ys, *outputs = (tir.array(f"a{number}", [1 << 30], "float32") for number in range(3 + FUNCTIONS))
    starts = tir.array("starts", [1 << 30], "int32")
    width = _POWERS * FUNCTIONS
    sums = tir.array("sums", [_BLOCK, width], "float32", "local")

    def evaluate(i: Any, row: int) -> Any:
        start, x, y = tirx.Var("start", "int32"), tirx.Var("x", "float32"), tirx.Var("y", "float32")

        def along_x(lane: Any) -> Any:
            a, b, c, d = (table[start + power * width + lane] for power in range(_POWERS))
            return tirx.BufferStore(sums, ((d * x + c) * x + b) * x + a, [row, lane])

        def fold(half: int, factor: Any) -> Any:
            """Join the upper half of the powers of y with the lower, as in Estrin's scheme."""

            def join(lane: Any) -> Any:
                return tirx.BufferStore(sums, sums[row, half + lane] * factor + sums[row, lane], [row, lane])

            return tir.vector(half, join)

        bound = tirx.Bind(start, starts[i]), tirx.Bind(x, xs[i]), tirx.Bind(y, ys[i])
        return tir.sequence([*bound, tir.vector(width, along_x), fold(width // 2, y * y), fold(width // 4, y)])

    def step(first: Any, count: int) -> Any:
        def store(function: int) -> Any:
            out = outputs[function]
            return tir.vector(count, lambda row: tirx.BufferStore(out, sums[row, function], [first + row]))

        return tir.sequence([*(evaluate(first + row, row) for row in range(count)), *map(store, range(FUNCTIONS))])

    arrays = [table, starts, xs, ys, *outputs]
    return tir.c_function(name, arrays, tirx.AllocBuffer(sums), tir.runs(kernel.count, _BLOCK, step))
