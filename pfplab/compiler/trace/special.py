"""exp, log and the normal tail in float32, from operations that stay in vector registers.

LLVM would call the C library once for each lane. The coefficients are minimax fits of the relative
error, highest power first.
"""

import math
from collections.abc import Sequence

from pfplab.checks import Shape
from pfplab.compiler.trace.graph import Node

#: Beyond this the tail carries less than 1e-13 of the variance, and squares of it turn denormal.
TAIL_LIMIT = 7.0

# 2^f on |f| <= 1/2, to 9e-8 and to 3e-6.
_EXP2 = (1.32647333836e-3, 9.67151186395e-3, 5.55073371878e-2, 0.240222421098, 0.693146977630, 1.0)
_EXP2_SHORT = (9.58287645077e-3, 5.59064248913e-2, 0.240240980769, 0.693124194107, 1.0)
# Φ(-a)/φ(a) = t·P(t) with t = 1/(a + 3.25) on 0 <= a <= 7, to 1.1e-5. The fit is weighted so that
# ReLU's variance, in which the leading terms cancel, holds to 1.5e-4 in exact arithmetic.
_MILLS = (-233.415321496, 182.805460398, -1.57917231483, 12.3365918013, 3.09739810013, 1.00342930170)
_MILLS_SHIFT = 3.25
#: Adding this rounds a float32 to a whole number, which then stands in the lowest bits.
ROUNDER = 1.5 * 2**23
_LOG2_E = math.log2(math.e)


def exp(x: Node) -> Node:
    """e^x, to a relative 2e-7 + 1e-7·|x|. Results below 3e-38 are zero."""
    ops, low, high = x.tracer, -86.5, 88.7
    value = _exp2(ops.minimum(ops.maximum(x, low), high) * _LOG2_E, _EXP2)
    return ops.where(x < low, 0.0, ops.where(x < high, value, x * math.inf))


def log(x: Node) -> Node:
    """ln x, to a relative 3e-7, as exponent·ln 2 + 2·artanh((m - 1)/(m + 1)) for a mantissa near 1."""
    ops = x.tracer
    mantissa = ops.apply("mantissa", x)
    ratio = (mantissa - 1) / (mantissa + 1)
    value = ops.apply("exponent", x) * math.log(2) + ratio * _horner(ratio * ratio, (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2))
    return ops.where(x > 0, ops.where(x < math.inf, value, x), ops.sqrt(x) - math.inf)


def normal_tail(a: Node) -> tuple[Node, Node]:
    """Φ(-a) and φ(a). Switched-off units with huge variances need both to a small relative error."""
    scaled = [coefficient / math.sqrt(2 * math.pi) for coefficient in _EXP2_SHORT]
    density = a.tracer.where(a < TAIL_LIMIT, _exp2(a * a * (-0.5 * _LOG2_E), scaled), 0.0)
    return density * mills_ratio(a), density


def mills_ratio(a: Node) -> Node:
    """Φ(-a)/φ(a) for 0 <= a <= `TAIL_LIMIT`."""
    t = 1 / (a + _MILLS_SHIFT)
    return t * _horner(t, _MILLS)


def place_in_table(sheet: Node, x: Node, y: Node, shape: Shape) -> tuple[Node, Node, Node]:
    """Where a cell starts among a `Bicubic`'s coefficients of `shape`, as the bits of an int32, and x and y within it.

    The start lies in the table even for NaN.
    """
    ops = x.tracer
    column, row = (ops.apply("rint", ops.minimum(at - 0.5, n - 1)) for at, n in ((x, shape[1]), (y, shape[2])))
    start = sheet * math.prod(shape[1:]) + column * math.prod(shape[2:]) + row * math.prod(shape[3:])
    return ops.apply("as_index", start, math.prod(shape) - math.prod(shape[3:]) + 1), x - column, y - row


def _exp2(x: Node, coefficients: Sequence[float]) -> Node:
    rounded = x + ROUNDER
    return x.tracer.apply("scale_by_rounded", _horner(x - (rounded - ROUNDER), coefficients), rounded)


def _horner(x: Node, coefficients: Sequence[float]) -> Node:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total
