"""Modules with several inputs or with integer ones, run on one batch of real numbers. Importing this loads torch."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.tracing.arithmetic import VARYING_MASK
from pfplab.importers.tracing.axes import concatenated
from pfplab.importers.tracing.calls import Call, tensors_in
from pfplab.importers.tracing.graph import TorchOp, ancestry
from pfplab.importers.tracing.modules import run_module, trial_inputs
from pfplab.importers.tracing.operations import MOVES
from pfplab.importers.tracing.steps import NOT_REAL
from pfplab.importers.tracing.tape import TorchTape
from pfplab.layers import Embedding, Flatten, Reshape, Slice
from pfplab.network import Network, indices_of
from pfplab.network.inputs import columns_of

# The position and the keyword of each argument that may be a mask of truth values.
_MASKS = {
    "masked_fill": [(1, "mask")],
    "where": [(0, "condition")],
    "invert": [(0, "input")],
    "scaled_dot_product_attention": [(3, "attn_mask")],
    "multi_head_attention_forward": [(14, "key_padding_mask"), (16, "attn_mask")],
}
_MOST_TRIALS = 32


@contextlib.contextmanager
def taking_one_table(module: Module, parts: tuple[Shape, ...] | None, integers: Collection[int] = ()) -> Iterator[None]:
    """Let `module` take its `parts` side by side, as the network does, and any real numbers as indices.

    Which entries are indices is known only once the module has been traced. A recorder sees the parts being cut.
    Those at the positions `integers` are cast to integers.
    """
    count = len(parts) if parts else 1
    try:
        inspect.signature(module.forward).bind(*[None] * count)
    except TypeError as error:
        raise InputError(
            f"Its forward cannot take {count} {'inputs' if parts else 'input'} ({error}). As input_shape, give a list "
            "with a shape for each argument, such as [(5,), (3,)]."
        ) from None

    def cut(_: Module, args: tuple[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        pairs = zip(columns_of(parts or ()), parts or (), strict=True)
        inputs = [args[0][:, at].reshape(-1, *part).contiguous() for at, part in pairs] or args
        return tuple(each.long() if at in integers else each for at, each in enumerate(inputs))

    with module.register_forward_pre_hook(cut, prepend=True), RealIndices(strict=False):
        yield


def integer_inputs(module: Module, shape: Shape, parts: tuple[Shape, ...] | None) -> tuple[int, ...]:
    """The positions of the fewest inputs that must be integers for `module` to run, as when it checks their type."""
    count, training = len(parts or [shape]), [part for part in module.modules() if part.training]
    choices = (each for size in range(count + 1) for each in itertools.combinations(range(count), size))
    with contextlib.ExitStack() as stack:
        for part in training:  # or a batch norm would update its statistics
            part.training = False
            stack.callback(setattr, part, "training", True)
        for integers in itertools.islice(choices, _MOST_TRIALS):
            with contextlib.suppress(Exception), taking_one_table(module, parts, integers):
                run_module(module, trial_inputs(module, shape, 2), seed=0)
                return integers
    return ()  # the recorder will say where it fails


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


def check_takes_no_mask(call: Call, tape: TorchTape, place: str) -> None:
    """Refuse an input that is used as a mask or as a subscript. Attention would add a mask of floats to its scores."""
    masks = (tape.producer(call.argument(*at)) for at in _MASKS.get(call.name, ()))
    if any(mask and mask.has_input and all(n.operation in MOVES for n in ancestry(mask)[1:]) for mask in masks):
        raise InputError(f"Unsupported: {call.name} in {place}: {VARYING_MASK}.")
    subscripts = tensors_in(call.args[1:]) if call.name in ("getitem", "index_select", "gather") else ()
    if any(tape.depends_on_input(each) and each.dtype != torch.bool for each in subscripts):
        raise InputError(f"Unsupported: {call.name} in {place}: its index depends on the input. Use F.embedding.")


def connect_lookups(output: TorchOp) -> None:
    """Give each `Embedding` before `output` its indices, and make one of all that read the same random table."""
    uses: dict[tuple[str, bytes], list[TorchOp]] = {}
    for node in ancestry(output):
        if isinstance(node.layer, Embedding) and not node.problem:
            for before in ancestry(node.inputs[0]):  # anywhere else, a cast to integers would round
                before.problem = None if before.problem == NOT_REAL else before.problem
            indices, shape = _own_copy(node.inputs[0]), node.shape[:-1]
            node.inputs = (indices if indices.shape == shape else indices.then(Reshape(shape)),)
            if "weight" in node.entries:
                uses.setdefault((node.names["weight"], node.entries["weight"].tobytes()), []).append(node)
    for nodes in uses.values():
        if len(nodes) > 1:
            _look_up_together(nodes)


def _own_copy(node: TorchOp) -> TorchOp:
    """A copy of the steps that cut indices from the input, so that each column is a branch of its own."""
    return replace(node, inputs=(_own_copy(node.inputs[0]),)) if len(node.inputs) == 1 else node


def _look_up_together(nodes: list[TorchOp]) -> None:
    """Equal indices share their noise only within one layer."""
    rows, dim = columns_of(tuple(node.shape[:-1] for node in nodes)), nodes[0].shape[-1]
    indices = TorchOp(nodes[0].label, tuple(node.inputs[0] for node in nodes), has_input=True, shape=(rows[-1].stop,))
    indices.join = concatenated([(Flatten(),)] * len(nodes), 1)
    together = replace(nodes[0], inputs=(indices,), shape=(*indices.shape, dim))
    for node, own in zip(nodes, rows, strict=True):
        node.become(together, Slice((slice(None), own)), Reshape(node.shape))
        node.names, node.entries = {}, {}


def refuse_computed_indices(net: Network, nodes: list[TorchOp]) -> None:
    """Valid inputs could not be made for them, and PyTorch may round them."""
    if computed := [node.label for node in nodes if node.layer in indices_of(net).computed]:
        raise InputError(
            f"Unsupported: {computed[0]}: its indices are computed. They may only be entries of the input, plus whole "
            "numbers. Compute them before the module, and give them as its input."
        )
