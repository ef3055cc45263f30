"""The nodes of one call of a PyTorch function. Importing this loads torch."""

import dataclasses
import functools
import itertools
from typing import Any

import torch

from pfplab.errors import InputError
from pfplab.importers.tracing import operations
from pfplab.importers.tracing.arithmetic import VARYING_MASK
from pfplab.importers.tracing.batch import Activation
from pfplab.importers.tracing.calls import DROPOUTS, Call, as_function_of, tensors_in
from pfplab.importers.tracing.constants import Constants
from pfplab.importers.tracing.describing import describe, result_of
from pfplab.importers.tracing.graph import TorchOp
from pfplab.importers.tracing.operations import ENTRYWISE, FIELDS, KEEP_VALUES, OPERATIONS, RESHAPES, SPLITS
from pfplab.importers.tracing.tape import TorchTape

NOISY = "it draws noise in a layer that is not known"
NOT_REAL = "its result must hold real numbers"
NO_LAYER = "pfplab has no such layer"

_RANDOM = {"normal", "randn", "randn_like", "uniform", "rand", "rand_like", "bernoulli", "randint", "multinomial"}
_KNOWN = {*OPERATIONS, *KEEP_VALUES, *SPLITS, *DROPOUTS, "log_softmax", "copy"}
# Every operand of these is a branch, and of the next a constant that is larger than the activation.
_JOINS, _BROADCASTS = {"cat", "stack", "hstack", "matmul"}, {"add", "sub", "rsub", "mul"}

#: The tensors of a call that the network computes, by their ids.
Operands = dict[int, Activation]


class Steps:
    """Puts calls on a `tape`."""

    def __init__(self, tape: TorchTape, constants: Constants) -> None:
        self._tape, self._constants = tape, constants
        self._unknown: set[TorchOp] = set()  # nodes that do not depend on the input, and have or follow a problem

    def varies(self, tensor: torch.Tensor) -> bool:
        """Whether the network must compute a tensor, because it depends on the input or is random."""
        return self._tape.producer(tensor) is not None or self._constants.is_random(tensor)

    def node(self, label: str, sources: list[torch.Tensor], place: str) -> TorchOp:
        inputs = tuple(node for tensor in sources if (node := self._tape.producer(tensor)))
        return TorchOp(label, inputs, has_input=any(source.has_input for source in inputs), place=place)

    def record(self, call: Call, run: functools.partial, label: str, place: str) -> Any:
        """Run a `call`, and record a node for each tensor that it makes or changes."""
        tape, sources = self._tape, call.tensors[:1] if call.name in KEEP_VALUES else call.tensors
        if call.name == "copy":
            call, sources = (call, sources[1:]) if self.varies(sources[1]) else (call._replace(name="fill"), sources)
        node = dataclasses.replace(self.node(label, sources, place), operation=call.name)
        versions = {id(tensor): tensor._version for tensor in call.tensors}
        operands = {id(tensor): tape.activation(tensor) for tensor in sources if tape.producer(tensor)}
        if call.in_place and node.inputs and not self.varies(sources[0]):  # as in a sum that starts from zeros
            call = call._replace(args=(sources[0].clone(), *call.args[1:]))
            sources = [call.args[0], *sources[1:]]
        result = run()
        outputs = [run.args[0]] if call.name == "setitem" else list(tensors_in(result))
        outputs = [tensor for tensor in outputs if versions.get(id(tensor)) != tensor._version]  # not merely passed on
        if not node.has_input:
            self._constants.follow(call, sources, outputs)
        if outputs and not node.inputs and (source := self._constants.moved_by(call)) is not None:
            self._constants.follow_move(call, run, source, result)
        elif call.name in _RANDOM or call.name in DROPOUTS or any(map(self.varies, sources)):
            if call.name in ENTRYWISE and all(id(t) in operands or self._is_number(t) for t in sources):
                node.function = as_function_of(run, [tensor for tensor in sources if id(tensor) in operands])
            for position, output in enumerate(outputs):
                made, x = self._described(node, call, sources, operands, outputs[: position + 1])
                if id(output) in versions and call.name not in RESHAPES | {"transpose", "t"}:
                    tape.record_write(output, made)
                else:
                    tape.record(output, made, x.run)
        for output in outputs:
            if sources and id(output) not in versions:
                tape.note_if_view(output, sources[0])
        return result

    def _is_number(self, tensor: torch.Tensor) -> bool:
        return tensor.numel() == 1 and not self.varies(tensor)

    def _described(
        self, node: TorchOp, call: Call, sources: list[torch.Tensor], operands: Operands, outputs: list[torch.Tensor]
    ) -> tuple[TorchOp, Activation]:
        """A copy of `node` with the layer or the problem of the last of these `outputs`, and that as an activation."""
        node = dataclasses.replace(node, problem=self._problem(call, node, sources))
        result = self._tape.activation(outputs[-1])
        is_known = not node.problem and self._unknown.isdisjoint(node.inputs)  # or an earlier node is at fault
        try:
            if is_known:
                operands = self._connect(node, call, sources, operands)
                result = result_of(call.name, list(operands.values()), result.shape)
                describe(node, call, operands, result, [tuple(each.shape) for each in outputs[:-1]])
        except InputError as error:
            node.problem = (
                str(error) if node.has_input else f"it computes with {self._randomness(sources)}, and {error}"
            )
        if outputs[-1].dtype == torch.bool and node.has_input:
            node.problem = VARYING_MASK
        elif is_known and not outputs[-1].is_floating_point():
            node.problem = node.problem or NOT_REAL
        if not node.has_input and (node.problem or not is_known):
            self._unknown.add(node)
        return node, result

    def _problem(self, call: Call, node: TorchOp, sources: list[torch.Tensor]) -> str | None:
        """Why `call` is unsupported, whatever its arguments."""
        if call.name in _RANDOM:
            return NOISY
        if call.name in _KNOWN or not (node.has_input or self._unknown.isdisjoint(node.inputs)):
            return None
        if not node.has_input:
            return f"it computes with {self._randomness(sources)}, and pfplab has no such layer for random numbers"
        return next((why for starts, why in operations.UNSUPPORTED.items() if call.name.startswith(starts)), NO_LAYER)

    def _randomness(self, tensors: list[torch.Tensor]) -> str:
        return ", ".join(sorted(self._constants.origins(tensors))) or "a dropout"

    def _connect(self, node: TorchOp, call: Call, sources: list[torch.Tensor], operands: Operands) -> Operands:
        """Make inputs of the constants that cannot be arguments of the layer, and return all its operands."""
        fields, traced, inputs = self._fields(node, call), list(operands.values()), {}
        run, operands = next((x.run for x in traced if x.batch_axis is not None), 1), dict(operands)
        for tensor in [each for each in sources if id(each) not in operands and id(each) not in fields]:
            lengths = (itertools.zip_longest(tensor.shape[::-1], x.shape[::-1], fillvalue=0) for x in traced)
            is_larger = call.name in _BROADCASTS and any(a > b for pairs in lengths for a, b in pairs)
            if tensor.numel() and (self.varies(tensor) or call.name in _JOINS or is_larger or not traced):
                shape = tuple(tensor.shape)
                if call.name in _BROADCASTS and any(x.ndim >= len(shape) for x in traced):
                    shape = tuple(itertools.dropwhile(lambda length: length == 1, shape))
                operands[id(tensor)] = Activation(shape, self._tape.batch, run)
                inputs[id(tensor)] = self._constants.node(tensor, operands[id(tensor)], node.label)
        node.inputs = tuple(each for t in sources if (each := inputs.get(id(t)) or self._tape.producer(t)))
        node.reads = self._constants.origins(tensor for tensor in sources if id(tensor) not in operands)
        return operands

    def _fields(self, node: TorchOp, call: Call) -> set[int]:
        """Name the fields of the node's layer, and return the ids of their tensors."""
        given = {field: call.argument(at, field) for at, field in FIELDS.get(call.name, {}).items()}
        fields, constants = {field: t for field, t in given.items() if isinstance(t, torch.Tensor)}, self._constants
        node.names = {field: constants.names[t] for field, t in fields.items() if t in constants.names}
        node.entries = {field: constants.entries(t) for field, t in fields.items() if constants.is_random(t)}
        for field, tensor in fields.items():
            if self._tape.depends_on_input(tensor):
                raise InputError(f"its {field} depends on the input")
            if self._tape.producer(tensor):
                used = self._randomness([tensor])
                raise InputError(f"it computes with {used}, but a random {field} may only be cut or rearranged")
        return set(map(id, fields.values()))
