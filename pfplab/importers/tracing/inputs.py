"""Modules with several inputs or with integer ones, run on one batch of real numbers. Importing this loads torch."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.tracing.calls import Call
from pfplab.importers.tracing.graph import TorchOp, ancestry
from pfplab.importers.tracing.steps import NOT_REAL
from pfplab.layers import Embedding, Reshape
from pfplab.network import Network, indices_of
from pfplab.network.inputs import columns_of


@contextlib.contextmanager
def taking_one_table(module: Module, parts: tuple[Shape, ...] | None) -> Iterator[None]:
    """Let `module` take its `parts` side by side, as the network does, and any real numbers as indices.

    Which entries are indices is known only once the module has been traced. A recorder sees the parts being cut.
    """
    count = len(parts) if parts else 1
    try:
        inspect.signature(module.forward).bind(*[None] * count)
    except TypeError as error:
        raise InputError(
            f"Its forward cannot take {count} {'inputs' if parts else 'input'} ({error}). As input_shape, give a list "
            "with a shape for each argument, such as [(5,), (3,)]."
        ) from None

    def cut(_: Module, args: tuple[torch.Tensor]) -> tuple[torch.Tensor, ...] | None:
        pairs = zip(columns_of(parts or ()), parts or (), strict=True)
        return tuple(args[0][:, at].reshape(-1, *shape).contiguous() for at, shape in pairs) or None

    with module.register_forward_pre_hook(cut, prepend=True), RealIndices(strict=False):
        yield


class RealIndices(TorchFunctionMode):
    """Lets lookups take floats. An index that is out of range is an error if it is `strict`, or else the nearest."""

    def __init__(self, strict: bool) -> None:
        super().__init__()
        self._strict = strict

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        call = Call.of(func, args, kwargs or {})
        if call.name in ("embedding", "embedding_bag", "one_hot") and args:
            rows = call.argument(1, "num_classes", -1) if call.name == "one_hot" else len(call.argument(1, "weight"))
            valid = args[0].long().clamp(0, max(rows - 1, 0))
            if self._strict and rows > 0 and (valid != args[0]).any():
                raise InputError(f"It looks up index {args[0][valid != args[0]][0]:g} in a table of {rows} rows.")
            args = (valid, *args[1:])
        return func(*args, **kwargs or {})


def connect_lookups(output: TorchOp) -> None:
    """Allow integers on the way to each `Embedding` before `output`. Anywhere else, a cast would round."""
    for node in ancestry(output):
        if isinstance(node.layer, Embedding) and not node.problem:
            for before in ancestry(indices := node.inputs[0]):
                before.problem = None if before.problem == NOT_REAL else before.problem
            if indices.shape != node.shape[:-1]:  # one index for each example is held as a vector
                node.inputs = (indices.then(Reshape(node.shape[:-1])),)


def refuse_computed_indices(net: Network, nodes: list[TorchOp]) -> None:
    """Valid inputs could not be made for them, and PyTorch may round them."""
    if computed := [node.label for node in nodes if node.layer in indices_of(net).computed]:
        raise InputError(
            f"Unsupported: {computed[0]}: its indices are computed. They may only be entries of the input, plus whole "
            "numbers. Compute them before the module, and give them as its input."
        )
