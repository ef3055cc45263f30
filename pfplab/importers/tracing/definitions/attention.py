"""PyTorch's fused attention, as products and a softmax. Importing this loads torch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pfplab.importers.tracing.definitions.moving import repeat_interleave


def _attention_weights(query: Tensor, key: Tensor, scale: float | None, masks: Sequence[Tensor | None]) -> Tensor:
    """Each of the `masks` is added to the scores, or is True where they are blocked."""
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    for mask in (mask for mask in masks if mask is not None):
        scores = scores.masked_fill(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1)


def _future(query: Tensor, key: Tensor) -> Tensor:
    return torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).triu(1)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (repeat_interleave(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    mask = ~attn_mask if attn_mask is not None and attn_mask.dtype == torch.bool else attn_mask
    weights = _attention_weights(query, key, scale, [mask, _future(query, key) if is_causal else None])
    return F.dropout(weights, dropout_p) @ value


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    **options: Any,
) -> Any:
    if options["static_k"] is not None or options["static_v"] is not None:
        return NotImplemented
    separate = [options[f"{each}_proj_weight"] for each in "qkv"]
    weights = separate if options["use_separate_proj_weight"] else in_weight.chunk(3)
    biases = [None] * 3 if in_bias is None else in_bias.chunk(3)

    def projected(x: Tensor, weight: Tensor, bias: Tensor | None, token: Tensor | None, zeros: bool) -> Tensor:
        """From (steps, batch, features) to (batch, heads, steps, features of a head)."""
        x = F.linear(x.movedim(0, -2), weight, bias)
        x = x if token is None else torch.cat([x, token.flatten().expand(*x.shape[:-2], 1, width)], -2)
        return (F.pad(x, (0, 0, 0, 1)) if zeros else x).unflatten(-1, (heads, -1)).transpose(-2, -3)

    added = (None, bias_k, bias_v), (False, add_zero_attn, add_zero_attn)
    q, k, v = map(projected, (query, key, value), weights, biases, *added)
    mask, padding = options["attn_mask"], options["key_padding_mask"]
    mask = mask if mask is None or mask.ndim == 2 else mask.reshape(*q.shape[:-1], -1)
    masks = [mask, None if padding is None else padding[..., None, None, :]]
    masks = [each if each is None else F.pad(each, (0, k.shape[-2] - len(key))) for each in masks]
    if options["is_causal"] and padding is None and not options["need_weights"]:  # PyTorch then ignores the mask
        masks = [_future(q, k)]
    attention = F.dropout(_attention_weights(q, k, None, masks), dropout_p, options["training"])
    out = F.linear((attention @ v).transpose(-2, -3).flatten(-2), out_weight, out_bias).movedim(-2, 0)
    if not options["need_weights"]:
        return out, None
    return out, attention.mean(-3) if options["average_attn_weights"] else attention
