"""TIR for each elementwise operation."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import tirx

from pfplab.compiler.plan.stages import Constant, Instruction, Loop
from pfplab.compiler.trace.special import ROUNDER

COMPARISONS: dict[str, Callable[..., Any]] = {"less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ}

# Subtracting the bits of √½ splits a float32 so that its mantissa lies in [√½, √2).
_SQRT_HALF_BITS = 0x3F3504F3


class Entry:
    """The statements that compute one entry of a loop. Each value is computed once.

    It is kept in its row of `values`, which LLVM turns into registers. TVM would expand a variable
    into its definition, in time that grows exponentially with a rule's length.
    """

    def __init__(self, kernel: Loop, loads: Mapping[int, Any], values: Any, lane: Any) -> None:
        self._kernel, self._loads, self._values, self._lane = kernel, loads, values, lane
        self._dtype = str(values.dtype)
        self._names: dict[int, Any] = {}
        self._truths: dict[int, Any] = {}
        self._statements: list[Any] = []

    def value(self, number: int | Constant) -> Any:
        """A value of the kernel, loaded or computed here if it is not yet."""
        if isinstance(number, Constant):
            return constant(float(number), self._dtype)
        needed = {number}
        for candidate in range(number, self._kernel.inputs - 1, -1):
            if candidate in needed and candidate not in self._loads and candidate not in self._names:
                needed.update(arg for arg in self._instruction(candidate)[1] if isinstance(arg, int))
        for new in sorted(needed - self._names.keys()):
            value = self._loads[new] if new in self._loads else self._compute(new)
            self._names[new] = self._values[new, self._lane]
            self._statements.append(tirx.BufferStore(self._values, value, [new, self._lane]))
        return self._names[number]

    def then(self, stores: Sequence[Any]) -> Any:
        """All statements so far, followed by `stores`."""
        return tirx.stmt_seq(*self._statements, *stores)

    def _instruction(self, number: int) -> Instruction:
        return self._kernel.instructions[number - self._kernel.inputs]

    def _compute(self, number: int) -> Any:
        op, numbers = self._instruction(number)
        args = [self._names[arg] if isinstance(arg, int) else self.value(arg) for arg in numbers]
        if op in COMPARISONS:
            self._truths[number] = COMPARISONS[op](*args)
        elif op == "where" and isinstance(numbers[0], int):
            args[0] = self._truths.get(numbers[0], args[0])
        return operation(op, args, self._dtype)


def constant(value: float, dtype: str) -> Any:
    largest = 3.4028234e38 if dtype == "float32" else math.inf
    return tirx.FloatImm(dtype, value if abs(value) <= largest else value * math.inf)


def operation(op: str, args: list[Any], dtype: str) -> Any:
    """`op` of `args`. The first argument of "where" may be a comparison's truth value or a number."""
    if op in COMPARISONS:
        return tirx.Select(COMPARISONS[op](*args), constant(1, dtype), constant(0, dtype))
    if op == "where":
        condition, a, b = args
        is_truth = isinstance(condition, tuple(COMPARISONS.values()))  # type: ignore[arg-type]
        return tirx.Select(condition if is_truth else tirx.NE(condition, constant(0, dtype)), a, b)
    return _OPERATIONS[op](*args)


def row_number(x: Any, rows: int, dtype: str) -> Any:
    """`x` as an integer from 0 to ``rows - 1``, even for NaN. It equals `x` only if that numbers a row."""
    zero = constant(0, dtype)
    return tirx.Cast("int32", tirx.Select(tirx.all(x >= zero, x < constant(rows, dtype)), x, zero))


def _bits(x: Any) -> Any:
    return tirx.reinterpret("int32", x)


def _exponent(x: Any) -> Any:
    return (_bits(x) - _SQRT_HALF_BITS) >> 23


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": tirx.Div,
    # These give their second argument for NaN, so rules that clip a value pass its NaN on.
    "maximum": lambda x, bound: tirx.Max(bound, x),
    "minimum": lambda x, bound: tirx.Min(bound, x),
    # It marks the result of a cheap pooling, which a costly rule copies instead of each cell of the windows.
    "pooled": lambda x: x,
    "abs": tirx.abs,
    "sqrt": tirx.sqrt,
    "exp": tirx.exp,
    "log": tirx.log,
    "erfc": lambda x: tirx.call_pure_extern("float64", "erfc", x),
    "rint": lambda x: x + constant(ROUNDER, "float32") - constant(ROUNDER, "float32"),
    # x·2^k, where the lowest bits of `rounded` hold k
    "scale_by_rounded": lambda x, rounded: tirx.reinterpret("float32", _bits(x) + (_bits(rounded) << 23)),
    # The bits of an int32 that numbers one of so many rows
    "as_index": lambda x, rows: tirx.reinterpret("float32", row_number(x, rows.value, "float32")),
    "exponent": lambda x: tirx.Cast("float32", _exponent(x)),
    "mantissa": lambda x: tirx.reinterpret("float32", _bits(x) - (_exponent(x) << 23)),
}
