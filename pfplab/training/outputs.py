"""What a network's head makes of its body's moments, in PyTorch: `Head.gaussian` with gradients."""

import functools

import torch

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.points import OPTIMISM, POINTS, ranked_points, sobol_points
from pfplab.layers.softmax import softmax_moments
from pfplab.prediction.heads import Head, LabelsHead, RegressionHead, SoftmaxHead
from pfplab.prediction.random_scale import scaled_offsets


def apply_head(ops: Backend, head: Head, x: Moments) -> Moments:
    """The network's result, from the moments of its body, which have a `var`."""
    if isinstance(head, SoftmaxHead):
        offsets_of = functools.partial(_softmax_offsets, ops)
        is_scaled = head.scale_share and x.cov is not None
        offsets = scaled_offsets(ops, x, head.scale_share, offsets_of) if is_scaled else offsets_of(x)
        return softmax_moments(ops, x.mean, offsets, axis=1)
    if isinstance(head, LabelsHead) and head.sigmoid:
        return head.sigmoid.joint_moments(ops, x)
    if isinstance(head, RegressionHead):
        (k,), out, std = head.shape, head.layer.moments(ops, x), ops.constant(head.layer.std.reshape(-1))
        return Moments(out.mean, out.var, None if x.cov is None else x.cov[:, :k, :k] * std[:, None] * std)
    return x


def _softmax_offsets(ops: Backend, logits: Moments) -> Tensor:
    """As `pfplab.backend.points.softmax_offsets`: of many classes, the likeliest get the best-spread points."""
    (batch, k), std = logits.mean.shape, ops.sqrt(logits.var)
    if k <= POINTS // 2:
        normal = ops.constant(sobol_points(k).T)
        return std[:, :, None] * normal if logits.cov is None else ops.cholesky(logits.cov) @ normal
    normal = ops.constant(ranked_points(k).T)
    order = torch.argsort(-(logits.mean + OPTIMISM * std), dim=1, stable=True)
    examples, rank = torch.arange(batch, device=order.device)[:, None], order.argsort(1)
    if logits.cov is None:
        return std[:, :, None] * normal[rank]
    ordered = logits.cov[examples[:, None], order[:, :, None], order[:, None]]
    return (ops.cholesky(ordered) @ normal)[examples, rank]
