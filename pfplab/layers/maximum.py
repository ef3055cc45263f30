"""Rules for the maximum of independent Gaussians along the last axis."""

from collections.abc import Callable

from pfplab.backend import Backend, Tensor


def fold_as_tree(ops: Backend, merge: Callable[..., tuple[Tensor, ...]], *parts: Tensor) -> tuple[Tensor, ...]:
    """Merge neighbours along the last axis until one is left; an odd one out waits at the end.

    `merge` takes the `parts` of the left neighbour and then those of the right one.
    """
    while (length := parts[0].shape[-1]) > 1:
        left = (part[..., 0 : length - 1 : 2] for part in parts)
        right = (part[..., 1::2] for part in parts)
        merged = merge(*left, *right)
        if length % 2:
            merged = tuple(ops.concat([new, old[..., -1:]], -1) for new, old in zip(merged, parts, strict=True))
        parts = merged
    return tuple(part[..., 0] for part in parts)


def clark_tree(ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    """Clark's (1961) maximum of two, folded as a tree. Exact for two inputs, approximate for more."""
    return fold_as_tree(ops, ops.gaussian_max, mean, var)


#: Each rule takes (ops, mean, var) and gives the maximum's mean and variance, without the last axis.
MAX_RULES: dict[str, Callable[[Backend, Tensor, Tensor], tuple[Tensor, ...]]] = {"clark": clark_tree}
