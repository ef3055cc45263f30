"""The gradients of the maximum of two numbers, and of two Gaussians."""

from typing import Any

import torch

from pfplab.backend import Backend, Tensor


class Maximum(torch.autograd.Function):
    """``torch.maximum``, whose gradient it keeps (half each at a tie) without the slow boolean masks."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return torch.maximum(a, b)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        a, b = ctx.saved_tensors
        to_a = (a - b).sign_().add_(1).mul_(0.5).mul_(gradient)
        return to_a, gradient - to_a if ctx.needs_input_grad[1] else None


class GaussianMax(torch.autograd.Function):
    """`Backend.gaussian_max` with analytic gradients.

    Autograd through its ``abs`` and ``maximum`` is wrong where the means tie, and NaN at zero
    variance. In that method's terms, with P the probability that an input wins, and r the share of
    s² that belongs to the leader (the input with the larger mean)::

        ∂m'/∂mᵢ = Pᵢ          ∂v'/∂m = ±2s·(rφ - (1 - Q)·g), with + for the leader
        ∂m'/∂vᵢ = φ/(2s)      ∂v'/∂vᵢ = Pᵢ - φ·(ar + g)

    At a tie with no variance φ/(2s) has no finite limit, and is taken as zero.
    """

    @staticmethod
    def forward(ctx: Any, ops: Backend, *moments: Tensor) -> tuple[Tensor, Tensor]:
        ctx.ops = ops
        ctx.save_for_backward(*moments)
        return Backend.gaussian_max(ops, *moments)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_mean: Tensor, by_var: Tensor) -> tuple[Tensor | None, ...]:
        ops, (mean1, var1, mean2, var2) = ctx.ops, ctx.saved_tensors
        gap, var = mean1 - mean2, var1 + var2
        std, first_leads, random = var.sqrt(), gap > 0, var > 0
        a = (gap.abs() / std.clamp(min=ops.tiny)).clamp(max=ops.tail_limit)
        tail, density = ops.normal_tail(a)
        lift = density - a * tail
        share = torch.where(random, torch.where(first_leads, var1, var2) / var, 0)
        wins1, wins2 = torch.where(first_leads, 1 - tail, tail), torch.where(first_leads, tail, 1 - tail)

        through_gap = by_var * torch.where(first_leads, 2 * std, -2 * std) * (share * density - (1 - tail) * lift)
        through_std = by_mean * torch.where(random, density / (2 * std), 0) - by_var * density * (a * share + lift)
        return (
            None,
            by_mean * wins1 + through_gap,
            by_var * wins1 + through_std,
            by_mean * wins2 - through_gap,
            by_var * wins2 + through_std,
        )
