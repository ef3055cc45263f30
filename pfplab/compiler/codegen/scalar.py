"""TIR for each elementwise operation."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tvm import tirx

COMPARISONS: dict[str, Callable[..., Any]] = {"less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ}

# Subtracting the bits of √½ splits a float32 so that its mantissa lies in [√½, √2).
_SQRT_HALF_BITS = 0x3F3504F3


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
    "abs": tirx.abs,
    "sqrt": tirx.sqrt,
    "exp": tirx.exp,
    "log": tirx.log,
    "erfc": lambda x: tirx.call_pure_extern("float64", "erfc", x),
    # x·2^k, where the lowest bits of `rounded` hold k
    "scale_by_rounded": lambda x, rounded: tirx.reinterpret("float32", _bits(x) + (_bits(rounded) << 23)),
    "exponent": lambda x: tirx.Cast("float32", _exponent(x)),
    "mantissa": lambda x: tirx.reinterpret("float32", _bits(x) - (_exponent(x) << 23)),
}
