"""``torch.einsum`` as sums, transposes and matrix products. Importing this loads torch."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor


def einsum(equation: Any, *operands: Any) -> Any:
    """NotImplemented for a diagonal."""
    tensors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    if not isinstance(equation, str):
        return NotImplemented
    terms, output = _spelt_out(equation, tensors)
    if any(len(set(term)) < len(term) for term in terms):
        return NotImplemented
    x, axes = _summed(tensors[0], terms[0], "".join((output, *terms[1:])))
    for at in range(1, len(terms)):
        needed = "".join((output, *terms[at + 1 :]))
        x, axes = _contracted(x, axes, *_summed(tensors[at], terms[at], needed + axes), needed)
    return _arranged(x, axes, output)


def _spelt_out(equation: str, tensors: Sequence[Tensor]) -> tuple[list[str], str]:
    """The names of the axes of each operand and of the result, with digits for those of an ellipsis."""
    given, arrow, output = equation.replace(" ", "").partition("->")
    output = output if arrow else "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    terms = given.split(",")
    counts = [x.ndim + 3 - len(term) if "..." in term else 0 for x, term in zip(tensors, terms, strict=True)]
    digits = "0123456789"[: max(counts)]
    spelt = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, counts, strict=True)]
    return spelt, output.replace("...", digits)


def _summed(x: Tensor, axes: str, needed: str) -> tuple[Tensor, str]:
    others = [at for at, axis in enumerate(axes) if axis not in needed]
    return x.sum(others) if others else x, "".join(axis for axis in axes if axis in needed)


def _arranged(x: Tensor, axes: str, *groups: str) -> Tensor:
    """`x` with the axes of one group in that order, or with one axis for each of several groups, which may be empty."""
    order = [axes.index(axis) for group in groups for axis in group if axis in axes]
    shape = [math.prod(x.shape[axes.index(axis)] for axis in group if axis in axes) for group in groups]
    x = x if order == sorted(order) else x.permute(order)
    return x.reshape(shape) if len(groups) > 1 else x


def _contracted(x: Tensor, first: str, y: Tensor, second: str, needed: str) -> tuple[Tensor, str]:
    """The product of two operands with these axes, summed over those that are not `needed`."""
    both = "".join(axis for axis in first if axis in second and axis in needed)
    inner = "".join(axis for axis in first if axis not in needed)
    rows, columns = ("".join(a for a in own if a not in other) for own, other in ((first, second), (second, first)))
    if not inner:
        axes = first + columns
        return _arranged(x, first, *axes, "").squeeze(-1) * _arranged(y, second, *axes, "").squeeze(-1), axes
    left, right = _arranged(x, first, *both, rows, inner), _arranged(y, second, *both, inner, columns)
    lengths = [x.shape[first.index(axis)] for axis in rows] + [y.shape[second.index(axis)] for axis in columns]
    product = left @ right
    return product.reshape((*product.shape[:-2], *lengths)), both + rows + columns
