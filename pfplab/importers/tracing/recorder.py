"""Runs a module, and records every PyTorch function that is applied to its input. Importing this loads torch."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.libraries.bayesian_layers import recognise, translate
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.tracing import operations
from pfplab.importers.tracing.calls import DROPOUTS, Call, tensors_in
from pfplab.importers.tracing.graph import TorchOp
from pfplab.importers.tracing.modules import around_forwards, run_module, trial_inputs
from pfplab.importers.tracing.operations import FIELDS, IDENTITIES, OPERATIONS, REPEATS, RESHAPES, SPLITS, Activation
from pfplab.importers.tracing.tape import TorchTape, shares_memory
from pfplab.layers import Dropout, Dropout1d, Dropout2d, Layer

StandIns = Mapping[type, Any]

NOISY = "it draws noise in a layer that is not known"
MOVES_BATCH = "its result must hold real numbers, with the batch as its first axis"
NO_LAYER = "pfplab has no such layer"

_RANDOM = {"normal", "randn", "randn_like", "uniform", "rand", "rand_like", "bernoulli", "randint", "multinomial"}
_READS_VALUES = {"bool", "item", "tolist", "numpy", "array", "int", "index", "equal", "allclose"}
_KNOWN = {*OPERATIONS, *RESHAPES, *IDENTITIES, *REPEATS, *SPLITS, *DROPOUTS, "log_softmax", "copy"}
# These use only the shape and the type of their tensors, or of those after the first.
_TAKES_SHAPE = {"ones_like", "zeros_like", "full_like", "new_ones", "new_zeros", "new_full", "new_tensor"}
_TAKES_FIRST = (RESHAPES | IDENTITIES | REPEATS) - {"broadcast_tensors"}


class Recorder(TorchFunctionMode):
    """Records one pass of `module` on a few random inputs of this `shape`.

    `random` names the parameters that will get a posterior. `stand_ins` is the user's ``layers=``, and the `forced`
    modules have their dropout on, whatever their mode.

    Attributes
    ----------
    tape : TorchTape
    results : list of ReturnedTensor
    names : mapping
        The name of each parameter and buffer, also after it was broadcast.
    omitted_dropouts : set of TorchOp
        The inputs of the dropouts that were off.
    dropouts : list of torch.nn.Module
        For each call of a dropout, on or off, the module that made it.
    replaced : list
        For each call of a module that a layer stands for: the module, its node, and the shape of one example.
    """

    def __init__(
        self, module: Module, shape: Shape, random: Collection[str], stand_ins: StandIns, forced: Collection[Module]
    ) -> None:
        super().__init__()
        self.module, self.shape, self.forced = module, shape, forced
        self.tape, self.names, x = TorchTape(), WeakIdKeyDictionary(), trial_inputs(module, shape)
        self.omitted_dropouts: set[TorchOp | None] = set()
        self.dropouts: list[Module] = []
        self.replaced: list[tuple[Module, TorchOp, Shape]] = []
        self._random, self._stand_ins, self._batch = random, stand_ins, len(x)
        self._running = [(type(module).__name__, module)]
        self._is_opaque = False  # inside a Bayesian layer or a stand-in
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            self.names[tensor] = name
        self.tape.record(x, TorchOp("the input", has_input=True))
        _check_takes_one_input(module)
        try:
            with around_forwards(module, self._around), self:
                self.results = run_module(module, x, seed=0)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self._place} fails on a batch of shape {tuple(x.shape)}: {error}. "
                "input_shape is the shape of one example, without the batch axis."
            ) from error

    def stand_in(self, part: Module) -> Any:
        """The layer that the user gave for `part`, or the function that makes it, or None."""
        return next((self._stand_ins[kind] for kind in type(part).__mro__ if kind in self._stand_ins), None)

    @property
    def _place(self) -> str:
        return self._running[-1][0]

    def _around(self, name: str, part: Module, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Run a part's `forward`. A Bayesian layer or a stand-in becomes one node."""
        self._running.append((f"{name} ({type(part).__name__})" if name else type(part).__name__, part))
        known, stand_in = recognise(part), self.stand_in(part)
        if self._is_opaque or not (known or stand_in):
            result = forward(*args, **kwargs)
        else:
            self._is_opaque, given = True, list(tensors_in((args, kwargs)))
            node = self._node(self._place, given)
            try:
                node.layer = _made(stand_in, part) if stand_in else translate(part, name or "the layer", *known or ())
                fields = (*node.layer.parameter_names, "running_mean", "running_var")
                node.names = {field: f"{name}.{field}".lstrip(".") for field in fields}
            except InputError as error:
                node.problem = str(error)
            if not node.has_input or len(node.inputs) > 1:
                node.problem = "it takes several tensors" if node.has_input else "it does not depend on the input"
            result = self._record_whole(part, node, given, functools.partial(forward, *args, **kwargs))
            self._is_opaque = False
        self._running.pop()  # not after an error, whose message names the place
        return result

    def _record_whole(self, part: Module, node: TorchOp, given: list[torch.Tensor], run: Callable) -> Any:
        """Run a module that one `node` stands for."""
        before, result = [tensor.clone() for tensor in given], run()
        output = next(tensors_in(result))
        if isinstance(node.layer, Dropout) and not node.problem:
            self.dropouts.append(part)
            if part not in self.forced and torch.equal(output, before[0]):  # it is off in its present mode
                self.omitted_dropouts.update(node.inputs)
                self.tape.record(output, node.inputs[0])
                return result
        if self.stand_in(part) and not node.problem:
            self.replaced.append((part, node, tuple(given[0].shape[1:])))
        if not all(map(torch.equal, given, before)):
            self.tape.record_write(output, node)
            return result
        result = result.clone() if result is output else result  # the module may have passed on its input
        self.tape.record(next(tensors_in(result)), node)
        return result

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self._is_opaque:
            return func(*args, **kwargs)
        call, run = Call.of(func, args, kwargs), functools.partial(func, *args, **kwargs)
        if call.name in _TAKES_SHAPE:
            return run()
        if call.name == "setitem" and (part := self._view_at(*args[:2])) is not None:
            return self._assign(part, args[2])
        if call.name in DROPOUTS:
            owner = self._running[-1][1]
            self.dropouts += [owner] * bool(call.dropout_rate(True))
            if not call.dropout_rate(owner in self.forced):
                self.omitted_dropouts |= {self.tape.producer(call.args[0])} if call.dropout_rate(True) else set()
                return call.args[0]
            run = functools.partial(call.masked, 1.0)
        if call.name == "broadcast_tensors":  # each result has one source
            pairs = zip(tensors_in(call.args), run(), strict=True)
            return tuple(self._record(call._replace(args=(a,)), lambda b=b: b) for a, b in pairs)  # type: ignore[misc]
        return self._record(call, run)

    def _view_at(self, tensor: torch.Tensor, index: Any) -> torch.Tensor | None:
        part = self.__torch_function__(torch.Tensor.__getitem__, (), (tensor, index))
        return part if shares_memory(part, tensor) else None

    def _assign(self, part: torch.Tensor, value: Any) -> None:
        """``tensor[index] = value``. After ``tensor[index] += 1`` it changes nothing."""
        if not isinstance(value, torch.Tensor):
            self.__torch_function__(torch.Tensor.fill_, (), (part, value))
        elif not part.is_set_to(value):
            self.__torch_function__(torch.Tensor.copy_, (), (part, value))

    def _record(self, call: Call, run: Callable[[], Any]) -> Any:
        """Run a `call`, and record a node for each tensor that it makes or changes."""
        sources = call.tensors[:1] if call.name in _TAKES_FIRST else call.tensors
        if call.name == "copy":
            is_constant = self.tape.producer(call.args[1]) is None
            call, sources = (call._replace(name="fill"), sources) if is_constant else (call, sources[1:])
        node = self._node(f"{call.name} in {self._place}", sources)
        node.operation = call.name
        if node.has_input:
            self._check_can_run(call)
        versions = {id(tensor): tensor._version for tensor in call.tensors}
        activations = {id(t): Activation(tuple(t.shape), t.ndim) for t in call.tensors if self.tape.producer(t)}
        result = run()
        outputs = [call.args[0]] if call.name == "setitem" else list(tensors_in(result))
        outputs = [tensor for tensor in outputs if versions.get(id(tensor)) != tensor._version]  # not merely passed on
        given = {field: call.argument(at, field) for at, field in FIELDS.get(call.name, {}).items()}
        node.names = {field: self.names[value] for field, value in given.items() if value in self.names}
        node.problem = self._problem(call, node, sources)
        for position, output in enumerate(outputs):
            made = dataclasses.replace(node)
            # Where a source has no input, the fault is that of an earlier operation.
            if node.inputs and not node.problem and all(source.has_input for source in node.inputs):
                try:
                    self._describe(made, call, activations, [tuple(each.shape) for each in outputs[: position + 1]])
                except InputError as error:
                    made.problem = str(error)
                made.problem = made.problem if output.is_floating_point() else MOVES_BATCH
            if node.inputs or node.problem:
                changes_values = id(output) in versions and call.name not in RESHAPES | {"transpose"}
                (self.tape.record_write if changes_values else self.tape.record)(output, made)
            if sources and id(output) not in versions:
                self.tape.note_if_view(output, sources[0])
            if call.name in REPEATS and sources[0] in self.names:
                self.names[output] = self.names[sources[0]]
        return result

    def _check_can_run(self, call: Call) -> None:
        if call.name in _READS_VALUES:
            raise InputError(
                f"{self._place} reads a tensor's values ({call.name}), so its path may depend on the data."
            )
        if call.name in ("embedding", "embedding_bag", "one_hot"):
            raise InputError(
                f"{self._place} takes whole numbers, such as tokens, and only real inputs are supported. "
                "Import the part after the embedding, and give it the embedded inputs."
            )

    def _problem(self, call: Call, node: TorchOp, sources: list[torch.Tensor]) -> str | None:
        """Why `call` is unsupported, whatever its arguments."""
        if call.name in _RANDOM:
            return NOISY
        if node.has_input and call.name not in _KNOWN:
            known = operations.UNSUPPORTED.items()
            return next((why for starts, why in known if call.name.startswith(starts)), NO_LAYER)
        used = (self.names[tensor] for tensor in sources if tensor in self.names)
        computed = [name for name in used if name in self._random and not (node.inputs and name in node.names.values())]
        if computed:
            return f"it computes with {computed[0]}, which may only be a layer's weight or bias as it is"
        return None

    def _describe(self, node: TorchOp, call: Call, activations: Mapping[int, Activation], shapes: list[Shape]) -> None:
        """Give `node` its layer or join. `shapes` are those of the call's results up to the node's own."""

        def as_argument(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(map(as_argument, value))
            return (activations.get(id(value)) or as_numpy(value)) if isinstance(value, torch.Tensor) else value

        name, (*before, shape), (first, *_) = call.name, shapes, activations.values()
        if shape[:1] != (self._batch,) or first.shape[:1] != (self._batch,):
            raise InputError(MOVES_BATCH)
        if name in RESHAPES:
            keeps_shape = shape == first.shape or (len(shape), first.ndim) == (1, 2)  # (batch,) is (batch, 1) here
            node.layer = None if keeps_shape else operations.reshaped(shape)
        elif name in REPEATS:
            node.layer = operations.repeated(first.shape, shape)
        elif name == "copy":
            node.layer = operations.repeated(tuple(call.args[1].shape), shape)
        elif name == "log_softmax":
            node.axis = call.argument(1, "dim") or 1
        elif name in DROPOUTS:
            node.layer = _dropout(name, len(shape))(call.dropout_rate(True))
        elif name not in IDENTITIES:
            make = OPERATIONS.get(name) or functools.partial(operations.part_of, name, before, shape)
            try:
                made = make(*map(as_argument, call.args), **{k: as_argument(v) for k, v in call.kwargs.items()})
            except TypeError as error:
                raise InputError(f"these arguments are not supported ({error})") from error
            node.layer, node.join = (made, None) if isinstance(made, Layer) else (None, made)

    def _node(self, label: str, sources: list[torch.Tensor]) -> TorchOp:
        inputs = tuple(node for tensor in sources if (node := self.tape.producer(tensor)))
        return TorchOp(label, inputs, has_input=any(source.has_input for source in inputs), place=self._place)


def _check_takes_one_input(module: Module) -> None:
    try:
        inspect.signature(module.forward).bind(None)
    except TypeError as error:
        raise InputError(
            f"Its forward takes several inputs ({error}), and only one is supported. "
            "Wrap it in a module that takes one tensor and slices the inputs from that."
        ) from None


def _made(stand_in: Any, part: Module) -> Layer:
    layer = stand_in if isinstance(stand_in, Layer) else stand_in() if isinstance(stand_in, type) else stand_in(part)
    if not isinstance(layer, Layer):
        raise InputError(f"layers= must give a layer of pfplab for it, but gave {type(layer).__name__}")
    return layer


def _dropout(name: str, rank: int) -> type[Dropout]:
    """The layer for one of PyTorch's dropouts, on a batch with `rank` axes."""
    if name == "dropout" or (name, rank) == ("dropout2d", 2):
        return Dropout
    if (name, rank) not in (("dropout1d", 3), ("dropout2d", 3), ("dropout2d", 4)):
        raise InputError("only dropout of entries, or of the channels of signals and images, can stay on")
    return Dropout1d if rank == 3 else Dropout2d
