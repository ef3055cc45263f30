"""Where a Gaussian lies relative to zero, in forms whose gradients stay finite."""

from pfplab.backend import Backend, Tensor


def magnitude(ops: Backend, x: Tensor) -> Tensor:
    """|x|, with the gradient of -x at zero: the side that a test for ``x > 0`` takes there."""
    return ops.where(x > 0, x, -x)


def standard_distance(ops: Backend, mean: Tensor, std: Tensor) -> Tensor:
    """|mean|/std, or the backend's tail limit where that is less or `std` is zero. Gradients stay finite."""
    distance = magnitude(ops, mean)
    near = distance < ops.tail_limit * std
    return ops.where(near, distance / ops.where(near, std, 1.0), ops.tail_limit)


def share_above_zero(ops: Backend, mean: Tensor, var: Tensor) -> Tensor:
    """P(x > 0)."""
    tail = ops.overtaking(mean, var)[2]  # as in ReLU's rule, so that compiled code computes it once
    return ops.where(mean > 0, 1 - tail, tail)
