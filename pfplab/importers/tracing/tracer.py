"""From a live PyTorch module to a network, verified against the module. Importing this loads torch."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from pfplab.checks import Shape, as_shape
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import InputError
from pfplab.importers.libraries.bayesian_layers import conflicts, recognise
from pfplab.importers.libraries.flipout import flipout_warning, is_flipout, shared_weights
from pfplab.importers.libraries.posterior import Posterior
from pfplab.importers.outputs.noise import Formula
from pfplab.importers.returned import affine_slope
from pfplab.importers.tracing.graph import Node, ancestry, nest
from pfplab.importers.tracing.modules import (
    around_forwards,
    copy_of,
    running_plainly,
    set_modes,
    trial_inputs,
    working_copy,
)
from pfplab.importers.tracing.operations import IDENTITIES, RESHAPES
from pfplab.importers.tracing.recorder import MOVES_BATCH, NO_LAYER, NOISY, Choices, Recorder
from pfplab.importers.tracing.results import Noise, choose_outputs, constant_noise, run_module, varying_noise
from pfplab.importers.tracing.verification import check_dropout, verify
from pfplab.layers import Concat, Dropout, Flatten
from pfplab.names import listed
from pfplab.network import Network, Path
from pfplab.network.randomness import has_dropout


@dataclasses.dataclass(frozen=True)
class Trace:
    """A module as a network. Its Bayesian layers have their posteriors, and its plain ones are deterministic."""

    net: Network
    #: The module's name, such as "fc1.weight" or "bn.running_var", for each (path, field) that it names.
    names: dict[tuple[Path, str], str]
    #: The formula of each library whose layers it has.
    libraries: dict[str, str]
    unused: list[str]
    conflicts: list[str]
    notes: list[str]
    verification: float
    warnings: list[str]
    omits_dropout: bool
    #: A regressor's second result. If it depends on the input, it is the second half of the network's outputs.
    noise: Noise | None
    #: The axis of a final log_softmax, which was left out.
    softmax_axis: int | None
    #: Whether it is a Pyro model that observes its output through a Normal.
    has_normal_likelihood: bool
    #: The size of b for each target, if the output is a + b·(that of the part that was fitted). Otherwise None.
    slope: np.ndarray | None


@torch.inference_mode(False)
def trace(module: Any, input_shape: Any, choices: Choices, dropout: bool | None, fitted: Posterior) -> Trace:
    """Trace a copy of `module`, with the means of the posterior that was `fitted`."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"Expected a torch.nn.Module that is not scripted, but got {type(module).__name__}.")
    shape = as_shape(input_shape, "input_shape")
    try:
        working = working_copy(module, {name: value.mean for name, value in fitted.parameters.items()})
        with running_plainly(working, fitted.pyro_params):
            traced = _read(working, shape, _record(working, shape, choices, dropout, fitted.random), fitted)
    except InputError as error:
        raise InputError(f"Cannot import {type(module).__name__}. {error}") from error
    if norms := [name for name, part in module.named_modules() if part.training and _is_batch_norm(part)]:
        traced.notes.append(f"The running statistics of {listed(norms)} were used, as in eval mode.")
    return traced


def _is_batch_norm(part: torch.nn.Module) -> bool:
    return getattr(part, "running_mean", None) is not None


def _record(
    module: torch.nn.Module, shape: Shape, choices: Choices, dropout: bool | None, random: Collection[str]
) -> Recorder:
    """Record `module` in the modes in which it predicts, and leave it in those."""

    def run(forced: Collection[torch.nn.Module] = ()) -> Recorder:
        chosen = dataclasses.replace(choices, forced=frozenset(forced))
        return Recorder(module, trial_inputs(module, shape), random, chosen)

    training = {part for part in module.modules() if part.training}
    set_modes(module, keep=dropout is not False)
    recorder = run()
    # layers= asks for a dropout as dropout=True does.
    wanted = {part for part in recorder.dropouts if dropout or (dropout is None and choices.stand_in(part))}
    recorder = run(wanted & training or wanted) if wanted else recorder
    if dropout and (switched := [part for part in training if not (part.training or _is_batch_norm(part))]):
        for part in switched:
            part.training = True
        with contextlib.suppress(InputError):  # in training it may need its targets
            if len((in_training := run()).dropouts) > len(recorder.dropouts):  # some stand behind `if self.training`
                return in_training
        for part in switched:
            part.training = False
    return recorder


def _read(module: torch.nn.Module, shape: Shape, recorder: Recorder, fitted: Posterior) -> Trace:
    outputs = choose_outputs(recorder.results, recorder.tape, recorder.choices.regression)
    nodes = _nodes(recorder, outputs)
    softmax = _final_log_softmax(nodes)
    _refuse_unsupported(nodes, softmax, recorder.choices.regression)
    net = Network(nest(nodes), shape)
    names = _parameter_names(net, nodes, fitted.random)

    replaced = {name: part for name, part in module.named_modules() if recorder.choices.stand_in(part)}
    hidden = {inner for part in replaced.values() for inner in part.modules()}
    parts = {name: part for name, part in module.named_modules() if part not in hidden}
    bayesian = {name: (part, known[0]) for name, part in parts.items() if (known := recognise(part))}
    read = set(names.values())
    whole = [part for name, (part, _) in bayesian.items() if f"{name}.weight".lstrip(".") in read]
    inside = {id(p) for part in (*whole, *replaced.values()) for p in part.parameters()}
    unused = [name for name, p in module.named_parameters() if name not in read and id(p) not in inside]

    for part, node, part_shape in recorder.stand_ins:
        if isinstance(node.layer, Dropout):
            check_dropout(part, node.layer, part_shape, node.label)
    axis = softmax.axis if softmax else None
    verification, notes = verify(net, module, recorder, outputs, axis, with_noise=False), []
    shared = {names.get((path, "weight")) for path in shared_weights(net)}
    flipout = [
        name or type(part).__name__
        for name, (part, _) in bayesian.items()
        if is_flipout(part) and f"{name}.weight".lstrip(".") in shared
    ]
    if bayesian or has_dropout(net):
        error = verify(net, module, recorder, outputs, axis, with_noise=True)
        noise_used = "the same noise, and without Flipout's signs," if flipout else "the same noise"
        notes.append(f"One draw with {noise_used} agrees to {error:.1e}, which checks the variances.")
    if any(not isinstance(node.layer, Dropout) for _, node, _ in recorder.stand_ins):
        notes.append(f"The layers given for {listed(list(replaced))} were checked with mean weights only.")
    if softmax:
        notes.append("The final log_softmax was left out, so the network returns logits.")
    if kept := [node.place for node in nodes if isinstance(node.layer, Dropout)]:
        notes.append(f"Dropout stays on, as Monte-Carlo dropout, in {listed(list(dict.fromkeys(kept)))}.")
    if omits_dropout := not recorder.omitted_dropouts.isdisjoint(nodes):
        notes.append("Dropout in eval mode was left out." if kept else "Dropout was left out, as in eval mode.")
    return Trace(
        net,
        names,
        {library.name: library.scale.formula for _, library in bayesian.values()},
        unused,
        [conflict for name, (part, library) in bayesian.items() for conflict in conflicts(part, name, library)],
        notes,
        verification,
        [flipout_warning(flipout)] if flipout else [],
        omits_dropout,
        _noise(module, shape, recorder, outputs, unused) if recorder.choices.regression else None,
        axis,
        any(each.of_normal and recorder.tape.depends_on_input(each.tensor) for each in recorder.results),
        _slope(module, shape, fitted.noisy_part, outputs[0]) if fitted.noisy_part else np.ones(1),
    )


def _nodes(recorder: Recorder, outputs: list[int]) -> list[Node]:
    """The nodes up to the output. A mean and its noise end in one vector, with the means first."""
    tensors = [recorder.results[at].tensor for at in outputs]
    ends = [node for tensor in tensors if (node := recorder.tape.producer(tensor))]
    if len(ends) == 1:
        return ancestry(ends[0], list(recorder.tape.nodes))
    targets, noises = (tensor[0].numel() for tensor in tensors)
    if noises not in (1, targets):
        raise InputError("Its mean has shape {}, but its noise {}.".format(*(tuple(t.shape) for t in tensors)))
    mean, noise = (() if tensor.ndim == 2 else (Flatten(),) for tensor in tensors)
    shared = (Concat(((),) * targets),) * (noises < targets)  # one noise for all targets
    pair = Node("its results", tuple(ends), has_input=True)
    pair.join = lambda branches: Concat(((*branches[0], *mean), (*branches[1], *noise, *shared)))
    return ancestry(pair, [*recorder.tape.nodes, pair])


def _final_log_softmax(nodes: list[Node]) -> Node | None:
    """The node of a log_softmax that is followed at most by changes of shape. Those are removed from `nodes`."""
    node = nodes[-1]
    while node.operation in RESHAPES | IDENTITIES and not node.problem:
        node = node.inputs[0]
    if node.operation != "log_softmax" or node.problem:
        return None
    del nodes[nodes.index(node) + 1 :]
    return node


def _refuse_unsupported(nodes: list[Node], softmax: Node | None, regression: bool) -> None:
    for node in nodes:
        if node.operation == "log_softmax" and node is not softmax:
            node.problem = node.problem or "it is supported only as the last operation"
        if isinstance(node.layer, Formula) and not regression:
            node.problem = NO_LAYER
    # What a module computes beside its own noise is part of drawing its weights, and no obstacle of its own.
    noisy = {node.place: node for node in reversed(nodes) if node.problem == NOISY}
    problems = [node for node in nodes if node.problem and noisy.get(node.place, node) is node]
    # Recurrent layers and attention move the batch axis around them.
    problems = [node for node in problems if node.problem != MOVES_BATCH] or problems[:1]
    if not problems:
        return
    lines = list(dict.fromkeys(f"{node.label}: {str(node.problem).rstrip('.')}" for node in problems))
    remedies = ["layers={MyModule: layer} says which layer stands for a module, and it may be one that you write."]
    remedies += ["For a Bayesian layer, plain layers with posterior={name: variance} do too."] * bool(noisy)
    found = f" {lines[0]}. " if len(lines) == 1 else "".join(f"\n- {line}." for line in lines) + "\n"
    raise InputError(f"Unsupported:{found}{' '.join(remedies)} See docs/importing.md.")


def _parameter_names(net: Network, nodes: list[Node], random: Collection[str]) -> dict[tuple[Path, str], str]:
    by_layer = {id(node.layer): node.names for node in nodes}
    names = {
        (path, field): name
        for path, layer in net.walk()
        for field, name in by_layer.get(id(layer), {}).items()
        if getattr(layer, field, None) is not None
    }
    for name, count in Counter(names.values()).items():
        drawn = any(isinstance(getattr(net[path], field), Gaussian) for (path, field), n in names.items() if n == name)
        if count > 1 and name in random and not drawn:  # a library's layer draws anew in every call
            raise InputError(f"{name} is used {count} times, but layers cannot share a random parameter.")
    return names


def _noise(
    module: torch.nn.Module, shape: Shape, recorder: Recorder, outputs: list[int], unused: Collection[str]
) -> Noise | None:
    """A regressor's second result, if it has one."""
    results, tape = recorder.results, recorder.tape
    if len(outputs) == 2:
        return varying_noise(results[outputs[0]], results[outputs[1]], results, tape)
    constants = [at for at, each in enumerate(results) if each.is_returned and not tape.depends_on_input(each.tensor)]
    if not constants:
        return None
    # A KL term changes with the layers' parameters, and a draw from a prior with the seed.
    changed = copy_of(module)
    for name, parameter in changed.named_parameters():
        parameter.data = parameter.data if name in unused else 0.5 * parameter.data + 0.25
    again = run_module(changed, trial_inputs(module, shape), seed=1)
    steady = [results[at] for at in constants if torch.equal(results[at].tensor, again[at].tensor)]
    named = [(each, recorder.names.get(each.tensor, "")) for each in steady]
    # A lone zero without a name is the KL term of a model that has none.
    named = [(each, name) for each, name in named if name or each.meaning or each.tensor.ndim or each.tensor]
    return constant_noise(named, results[outputs[0]].tensor)


def _slope(module: torch.nn.Module, shape: Shape, part: str, output: int) -> np.ndarray | None:
    """How the result at the position `output` follows that of a `part`, which is given values of any size."""
    given, generator = [], torch.Generator().manual_seed(0)

    def replace(name: str, _: Any, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        if name == part:
            given.append(result := 3 * torch.randn(result.shape, generator=generator).to(result))
        return result

    with around_forwards(module, replace):
        found = torch.cat([run_module(module, trial_inputs(module, shape), 0)[output].tensor for _ in range(8)])
    inner, outer = (each.reshape(len(each), -1) for each in (torch.cat(given), found))
    return affine_slope(inner, outer) if inner.shape == outer.shape else None
