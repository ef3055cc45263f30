"""Means, variances and norms, as sums and entrywise steps. Importing this loads torch.

The norms are then recognised like those that are written by hand.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def var(x: Tensor, dim: Any, unbiased: bool = True, keepdim: bool = False, correction: float | None = None) -> Any:
    if dim is None or isinstance(dim, bool):
        return NotImplemented
    mean = x.mean(dim, keepdim=True)
    count = x.numel() // mean.numel()
    return (x - mean).square().sum(dim, keepdim) / (count - (unbiased if correction is None else correction))


def std(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    variance = var(x, *args, **kwargs) if args or "dim" in kwargs else NotImplemented
    return variance if variance is NotImplemented else variance.sqrt()


def norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    if options.get("ord", p) not in (2, "fro", None) or dim is None:
        return NotImplemented
    return x.square().sum(dim, keepdim).sqrt()


def normalize(x: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Any:
    return x / norm(x, p, dim, keepdim=True).clamp_min(eps) if p == 2 else NotImplemented


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    dim = dim if dim < 0 else dim - max(x1.ndim, x2.ndim)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def rms_norm(x: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    mean_square = x.square().mean(tuple(range(-len(normalized_shape), 0)), keepdim=True)
    x = x * (mean_square + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return x if weight is None else x * weight


def adaptive_avg_pool(rank: int, x: Tensor, output_size: Any) -> Any:
    """Windows of unequal sizes, as a fixed matrix for each axis. Equal ones are a pooling layer."""
    sizes = list(zip(x.shape[-rank:], np.broadcast_to(output_size, rank).tolist(), strict=True))
    if not any(old % (new or old) for old, new in sizes):
        return NotImplemented
    for dim, (old, new) in enumerate(sizes, -rank):
        x = (x.movedim(dim, -1) @ F.adaptive_avg_pool1d(torch.eye(old, dtype=x.dtype), new or old)).movedim(-1, dim)
    return x
