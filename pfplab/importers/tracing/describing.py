"""From a recorded call to its layer. Importing this loads torch."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.tracing import axes
from pfplab.importers.tracing.batch import FOLDED, MIXES, Activation
from pfplab.importers.tracing.calls import DROPOUTS, Call
from pfplab.importers.tracing.graph import TorchOp
from pfplab.importers.tracing.operations import BY_CHANNEL, IDENTITIES, OPERATIONS, REPEATS, RESHAPES
from pfplab.layers import Dropout, Dropout1d, Dropout2d, Layer


def result_of(name: str, operands: list[Activation], shape: Shape) -> Activation:
    """How the result of an operation, which has this `shape`, holds the batch."""
    if name in RESHAPES:
        return operands[0].viewed_as(shape)
    batched, result = [x for x in operands if x.batch_axis is not None], Activation(shape, operands[0].batch)
    if batched:
        result = batched[0].with_shape(shape)
        if not all(x.has_one_batch and x.run == result.run for x in (*batched, result)):
            raise InputError(MIXES)
    return result


def describe(
    node: TorchOp, call: Call, operands: Mapping[int, Activation], result: Activation, before: list[Shape]
) -> None:
    """Give `node` its layer or join.

    `operands` stand for the tensors with these ids, and `before` are the shapes of the call's earlier results.
    """

    def as_argument(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(as_argument, value))
        return (operands.get(id(value)) or as_numpy(value)) if isinstance(value, torch.Tensor) else value

    name, first = call.name, next(iter(operands.values()))
    if name.startswith(BY_CHANNEL) and not first.is_batch_first:
        raise InputError(FOLDED if node.has_input else "pfplab has no such layer for random numbers")
    if name in RESHAPES:
        node.layer = axes.viewed(first, result)
    elif name in REPEATS or name == "copy":
        node.layer = axes.repeated(first, result)
    elif name == "log_softmax":
        node.axis = first.axis(1 if (dim := call.argument(1, "dim")) is None else dim)
    elif name in DROPOUTS:
        node.layer = _dropout(name, first.ndim)(call.dropout_rate(True))
    elif name not in IDENTITIES:
        make = OPERATIONS.get(name) or functools.partial(axes.part_of, name, before, result.shape)
        try:
            made = make(*map(as_argument, call.args), **{k: as_argument(v) for k, v in call.kwargs.items()})
        except TypeError as error:
            raise InputError(f"these arguments are not supported ({error})") from error
        node.layer, node.join = (made, None) if isinstance(made, Layer) else (None, made)
    if name == "stack" and (dim := call.argument(1, "dim", 0) % result.ndim) < (result.batch_axis or 0):
        node.axis = result.axis(dim)


def _dropout(name: str, rank: int) -> type[Dropout]:
    """The layer for one of PyTorch's dropouts, on a batch with `rank` axes."""
    if name == "dropout" or (name, rank) == ("dropout2d", 2):
        return Dropout
    if (name, rank) not in (("dropout1d", 3), ("dropout2d", 3), ("dropout2d", 4)):
        raise InputError("only dropout of entries, or of the channels of signals and images, can stay on")
    return Dropout1d if rank == 3 else Dropout2d
