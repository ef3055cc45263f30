"""Composite PyTorch functions in simpler ones, which the recorder follows instead. Importing this loads torch.

A definition takes the arguments of a `Call`, and returns NotImplemented for those that it does not cover. The
verification compares the network with PyTorch's own functions.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from pfplab.importers.tracing.calls import Call
from pfplab.importers.tracing.einsum import einsum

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


def _attention_weights(query: Tensor, key: Tensor, scale: float | None, masks: Sequence[Tensor | None]) -> Tensor:
    """Each of the `masks` is added to the scores, or is True where they are blocked."""
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    for mask in (mask for mask in masks if mask is not None):
        scores = scores.masked_fill(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1)


def _future(query: Tensor, key: Tensor) -> Tensor:
    return torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).triu(1)


def _scaled_dot_product_attention(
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
        key, value = (_repeat_interleave(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    mask = ~attn_mask if attn_mask is not None and attn_mask.dtype == torch.bool else attn_mask
    weights = _attention_weights(query, key, scale, [mask, _future(query, key) if is_causal else None])
    return F.dropout(weights, dropout_p) @ value


def _multi_head_attention(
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


def recurrence(x: Tensor, *arguments: Any) -> Tensor:
    """One recurrent layer in one direction, on (batch, steps, features). An LSTM gives h and c side by side."""
    if has_torch_function((x,)):
        return handle_torch_function(recurrence, (x,), x, *arguments)
    *parameters, states, kind, reverse = arguments
    cell, outputs, order = getattr(torch, f"{kind}_cell"), [], slice(None, None, -1 if reverse else 1)
    for step in x.unbind(1)[order]:
        states = cell(step, states, *parameters) if kind == "lstm" else [cell(step, *states, *parameters)]
        outputs.append(torch.cat(states, -1))
    return torch.stack(outputs[order], 1)


def _recurrent(
    kind: str,
    x: Tensor,
    initial: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    initial, count = initial if kind == "lstm" else (initial,), 4 if has_biases else 2
    if len(parameters) != count * len(initial[0]):  # it has projections
        return NotImplemented
    x, size = x if batch_first else x.transpose(0, 1), initial[0].shape[-1]
    hidden: list[Tensor] = []
    cells: list[Tensor] = []
    for level in range(depth):
        x, outputs = F.dropout(x, dropout, training) if level else x, []
        for reverse in (False, True)[: 1 + bidirectional]:
            at = len(hidden) + reverse
            own = (*parameters[at * count : (at + 1) * count], None, None)[:4]
            states = recurrence(x, *own, [each[at] for each in initial], kind, reverse)
            outputs.append(states[..., :size] if kind == "lstm" else states)
            cells += [states[:, 0 if reverse else -1, size:]] if kind == "lstm" else []
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
        hidden += [x[:, -1, :size], x[:, 0, size:]] if bidirectional else [x[:, -1]]
    finals = (torch.stack(each) if len(each) > 1 else each[0][None] for each in (hidden, cells) if each)
    return x if batch_first else x.transpose(0, 1), *finals


def _cell(kind: str, x: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
    from_input, from_state = F.linear(x, w_ih, b_ih), F.linear(state[0] if kind == "lstm" else state, w_hh, b_hh)
    if kind == "lstm":
        admit, forget, new, emit = (from_input + from_state).chunk(4, -1)
        cell = forget.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell
    if kind == "gru":
        reset, keep = (from_input + from_state).sigmoid().chunk(3, -1)[:2]
        new = (from_input.chunk(3, -1)[2] + reset * from_state.chunk(3, -1)[2]).tanh()
        return (1 - keep) * new + keep * state
    return getattr(from_input + from_state, kind.removeprefix("rnn_"))()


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


def _repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None) -> Any:
    if dim is None or not isinstance(repeats, int):
        return NotImplemented
    at = dim % x.ndim
    return x.unsqueeze(at + 1).expand(*x.shape[: at + 1], repeats, *x.shape[at + 1 :]).flatten(at, at + 1)


def _roll(x: Tensor, shifts: Any, dims: Any) -> Tensor:
    for shift, dim in zip(*([each] if isinstance(each, int) else each for each in (shifts, dims)), strict=True):
        if shift := shift % x.shape[dim]:
            x = torch.cat(x.split([x.shape[dim] - shift, shift], dim)[::-1], dim)
    return x


def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    at, count = dimension % x.ndim, (x.shape[dimension] - size) // step + 1
    if size == step:
        whole = x if count * size == x.shape[at] else x.narrow(at, 0, count * size)
        return whole.unflatten(at, (count, size)).movedim(at + 1, -1)
    return torch.stack([x[(*[slice(None)] * at, slice(k, k + (count - 1) * step + 1, step))] for k in range(size)], -1)


def _patches(x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    size, dilation, pad, step = ((v, v) if isinstance(v, int) else v for v in (kernel_size, dilation, padding, stride))
    if x.ndim != 4 or max(dilation) > 1:
        return NotImplemented
    x = F.pad(x, (pad[1], pad[1], pad[0], pad[0])) if any(pad) else x
    windows = _unfold(_unfold(x, 2, size[0], step[0]), 3, size[1], step[1])
    return windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)


def _embedding_bag(x: Tensor, weight: Tensor, *, mode: str = "mean", max_norm: Any = None, **options: Any) -> Any:
    if any(options.get(name) is not None for name in ("offsets", "padding_idx", "per_sample_weights")):
        return NotImplemented
    return getattr(F.embedding(x, weight, None, max_norm), "amax" if mode == "max" else mode)(1)


def _one_hot(x: Tensor, num_classes: int = -1) -> Any:
    return F.embedding(x, torch.eye(num_classes)) if 0 < num_classes <= MOST_ONE_HOT else NotImplemented


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _scaled_dot_product_attention,
    "multi_head_attention_forward": _multi_head_attention,
    **{kind: functools.partial(_recurrent, kind) for kind in _RECURRENT},
    **{f"{kind}_cell": functools.partial(_cell, kind) for kind in _RECURRENT},
    "einsum": einsum,
    "embedding_bag": _embedding_bag,
    "one_hot": _one_hot,
    "glu": _glu,
    "where": _where,
    "addmm": _add_product,
    "baddbmm": _add_product,
    "addcmul": lambda x, first, second: x + first * second,
    "lerp": lambda x, end, weight: x * (1 - weight) + end * weight,
    "repeat_interleave": _repeat_interleave,
    "roll": _roll,
    "unfold": _unfold,
    "im2col": _patches,
}
