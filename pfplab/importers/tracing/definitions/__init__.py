"""Composite PyTorch functions in simpler ones, which the recorder follows instead. Importing this loads torch.

A definition takes the arguments of a `Call`, and returns NotImplemented for those that it does not cover. The
verification compares the network with PyTorch's own functions.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from pfplab.importers.tracing.calls import Call
from pfplab.importers.tracing.definitions import attention, moving, recurrent, statistics
from pfplab.importers.tracing.definitions.einsum import einsum

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
#: The position and the keyword of the rate, for the functions that have a dropout inside.
INNER_DROPOUTS = {
    "multi_head_attention_forward": (10, "dropout_p"),
    "scaled_dot_product_attention": (4, "dropout_p"),
    **dict.fromkeys(_RECURRENT, (5, "dropout")),
}
#: A one-hot code is a row of the identity matrix, whose size this limits.
MOST_ONE_HOT = 4096


def decomposed(call: Call, mode: TorchFunctionMode) -> Any:
    """The result of the call's definition, whose steps `mode` sees. NotImplemented if it has none."""
    if call.in_place or not (definition := _DEFINITIONS.get(call.name)):
        return NotImplemented
    try:
        inspect.signature(definition).bind(*call.args, **call.kwargs)
    except TypeError:
        return NotImplemented
    with mode:
        return definition(*call.args, **call.kwargs)


def simpler_linear(call: Call, are_fixed: Sequence[bool]) -> Any:
    """``linear`` as a product and a sum, unless its weight and bias `are_fixed`: constants or parameters."""
    if all(are_fixed[1:]):
        return NotImplemented
    x, weight, bias = call.args[0], call.argument(1, "weight"), call.argument(2, "bias")
    return x @ weight.t() if bias is None else x @ weight.t() + bias


def simpler_matmul(call: Call, are_fixed: Sequence[bool]) -> Any:
    """``a @ b`` without vectors, and with ``linear`` for one fixed matrix."""
    (a, b, *_), (a_is_fixed, b_is_fixed, *_) = call.tensors, are_fixed
    if b.ndim == 1:
        return (a @ b[:, None]).squeeze(-1)
    if a.ndim == 1:
        return (a[None] @ b).squeeze(-2)
    if b_is_fixed and b.ndim <= a.ndim and b.shape[:-2].numel() == 1:
        return F.linear(a, b.reshape(b.shape[-2:]).mT)
    if a_is_fixed and a.ndim <= b.ndim and a.shape[:-2].numel() == 1:
        return F.linear(b.mT, a.reshape(a.shape[-2:])).mT
    return NotImplemented


def frame_by_frame(function: Callable[[Tensor], Tensor], x: Tensor, batch: int, run: int) -> Tensor:
    """A `function` of (batch·frames, channels, ...), applied to each frame. `run` is that of the `Activation`."""
    frames = x.unflatten(0, (batch, -1) if run > 1 else (-1, batch)).unbind(axis := int(run > 1))
    return torch.stack([*map(function, frames)], axis).flatten(0, 1)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def _where(condition: Tensor, input: Any, other: Any) -> Any:
    if condition.dtype != torch.bool:  # the method takes the condition second
        condition, input = input, condition
    if not getattr(other, "ndim", 0) and isinstance(input, Tensor):
        return input.masked_fill(~condition, other)
    if not getattr(input, "ndim", 0) and isinstance(other, Tensor):
        return other.masked_fill(condition, input)
    if isinstance(input, Tensor) and isinstance(other, Tensor):
        return input.masked_fill(~condition, 0) + other.masked_fill(condition, 0)
    return NotImplemented


def _add_product(x: Tensor, first: Tensor, second: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = first @ second if alpha == 1 else alpha * (first @ second)
    return product + (x if beta == 1 else beta * x) if beta else product


def _cumsum(x: Tensor, dim: int) -> Tensor:
    return (x.movedim(dim, -1) @ torch.ones(x.shape[dim], x.shape[dim], dtype=x.dtype).triu()).movedim(-1, dim)


def _embedding_bag(x: Tensor, weight: Tensor, *, mode: str = "mean", max_norm: Any = None, **options: Any) -> Any:
    if any(options.get(name) is not None for name in ("offsets", "padding_idx", "per_sample_weights")):
        return NotImplemented
    return getattr(F.embedding(x, weight, None, max_norm), "amax" if mode == "max" else mode)(1)


def _one_hot(x: Tensor, num_classes: int = -1) -> Any:
    return F.embedding(x, torch.eye(num_classes)) if 0 < num_classes <= MOST_ONE_HOT else NotImplemented


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": attention.scaled_dot_product_attention,
    "multi_head_attention_forward": attention.multi_head_attention,
    **{kind: functools.partial(recurrent.stacked, kind) for kind in _RECURRENT},
    **{f"{kind}_cell": functools.partial(recurrent.cell, kind) for kind in _RECURRENT},
    "einsum": einsum,
    "embedding_bag": _embedding_bag,
    "one_hot": _one_hot,
    "glu": _glu,
    "where": _where,
    "addmm": _add_product,
    "baddbmm": _add_product,
    "addcmul": lambda x, first, second: x + first * second,
    "lerp": lambda x, end, weight: x * (1 - weight) + end * weight,
    "cumsum": _cumsum,
    "index_select": moving.index_select,
    "getitem": moving.getitem,
    "flip": moving.flip,
    "pad": moving.pad,
    "repeat_interleave": moving.repeat_interleave,
    "roll": moving.roll,
    "pixel_shuffle": moving.pixel_shuffle,
    "pixel_unshuffle": moving.pixel_unshuffle,
    "channel_shuffle": moving.channel_shuffle,
    "unfold": moving.unfold,
    "im2col": moving.patches,
    "var": statistics.var,
    "std": statistics.std,
    "norm": statistics.norm,
    "linalg_vector_norm": statistics.norm,
    "normalize": statistics.normalize,
    "cosine_similarity": statistics.cosine_similarity,
    "rms_norm": statistics.rms_norm,
    **{f"adaptive_avg_pool{rank}d": functools.partial(statistics.adaptive_avg_pool, rank) for rank in (1, 2)},
}
