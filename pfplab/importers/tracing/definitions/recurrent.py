"""PyTorch's recurrent modules as single layers, and its cells as gates. Importing this loads torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function


def recurrence(x: Tensor, *arguments: Any) -> Tensor:
    """One recurrent layer in one direction, on (batch, steps, features). An LSTM gives h and c side by side."""
    if has_torch_function((x,)):
        return handle_torch_function(recurrence, (x,), x, *arguments)
    return unrolled(x, *arguments)


def unrolled(x: Tensor, *arguments: Any) -> Tensor:
    """`recurrence` as a loop over a cell."""
    *parameters, states, kind, reverse = arguments
    advance, outputs, order = getattr(torch, f"{kind}_cell"), [], slice(None, None, -1 if reverse else 1)
    for step in x.unbind(1)[order]:
        states = advance(step, states, *parameters) if kind == "lstm" else [advance(step, *states, *parameters)]
        outputs.append(torch.cat(states, -1))
    return torch.stack(outputs[order], 1)


def stacked(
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
    """``torch.lstm`` and its like, as a `recurrence` for each layer and direction."""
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


def cell(kind: str, x: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
    from_input, from_state = F.linear(x, w_ih, b_ih), F.linear(state[0] if kind == "lstm" else state, w_hh, b_hh)
    if kind == "lstm":
        admit, forget, new, emit = (from_input + from_state).chunk(4, -1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * memory.tanh(), memory
    if kind == "gru":
        reset, keep = (from_input + from_state).sigmoid().chunk(3, -1)[:2]
        new = (from_input.chunk(3, -1)[2] + reset * from_state.chunk(3, -1)[2]).tanh()
        return (1 - keep) * new + keep * state
    return getattr(from_input + from_state, kind.removeprefix("rnn_"))()
