"""Which of a module's results is its output, and which a regressor's noise. Importing this loads torch."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import Posterior, as_numpy
from pfplab.importers.outputs.noise import MEANINGS, OwnNoise, meaning_of
from pfplab.importers.returned import ReturnedTensor, affine_slope
from pfplab.importers.tracing.graph import TorchOp
from pfplab.importers.tracing.modules import around_forwards, copy_of, run_module, trial_inputs
from pfplab.importers.tracing.operations import source_of
from pfplab.importers.tracing.recorder import Recorder
from pfplab.importers.tracing.tape import TorchTape

_OTHER_UNITS = (
    "The noise of its likelihood depends on the input, but it returns something else than that likelihood's mean. "
    "Let it return (mean, std) in the same units, with noise='std'."
)


def choose_outputs(recorder: Recorder, regression: bool) -> list[int]:
    """The position of the output among the results, and then that of any noise that depends on the input."""
    results, tape = recorder.results, recorder.tape
    varying = [at for at, each in enumerate(results) if tape.depends_on_input(each.tensor) and each.tensor.ndim]
    returned = [at for at in varying if results[at].is_returned]

    def named(*meanings: str) -> list[int]:
        return [at for at in returned if results[at].meaning in meanings]

    if not regression:
        if any(results[at].of_normal for at in returned):
            raise InputError("It ends in a Normal distribution. Give task='regression'.")
        return _only(named("logits") or returned, " For a mean and its noise, give task='regression'.")
    if len(named("mean")) == len(named(*MEANINGS)) == 1:
        return named("mean") + named(*MEANINGS)
    if len(returned) == 2:
        first, second = returned
        meanings = [results[at].meaning or _meaning_by_layer(tape, results[at]) for at in returned]
        if meanings[0] in MEANINGS or meanings[1] == "mean":
            return [second, first]
        if named("unknown") == returned:
            raise InputError("It returns a dict whose keys do not say which entry is the mean. Call that one 'mean'.")
        return returned
    (output,) = _only(returned, "")
    loc, *scale = [at for at in varying if at not in returned] or [output]
    if scale and _source(tape, results[loc]) is not _source(tape, results[output]):
        raise InputError(_OTHER_UNITS)
    return [output, *scale]


def _only(positions: list[int], for_a_pair: str) -> list[int]:
    if len(positions) != 1:
        raise InputError(
            f"It returns {len(positions)} tensors that depend on its input. Wrap it to return one."
            + for_a_pair * (len(positions) == 2)
        )
    return positions


def own_noise(recorder: Recorder, outputs: list[int], unused: Collection[str]) -> OwnNoise | None:
    """A regressor's second result, if it has one."""
    results, tape = recorder.results, recorder.tape
    if len(outputs) == 1:
        return _constant_noise(recorder, results[outputs[0]].tensor, unused)
    # The meaning comes from a Normal that has it, from its key, or from its layer's name.
    mean, noise = (results[at] for at in outputs)
    of_normals = {(each.meaning, _source(tape, each)) for each in results if each.of_normal}
    if ("std", _source(tape, noise)) in of_normals:
        if ("mean", _source(tape, mean)) not in of_normals:
            raise InputError(_OTHER_UNITS)
        return OwnNoise("std", of_normal=True)
    meaning = noise.meaning if noise.meaning in MEANINGS else _meaning_by_layer(tape, noise)
    return OwnNoise(meaning if meaning in MEANINGS else None)


def _meaning_by_layer(tape: TorchTape, result: ReturnedTensor) -> str | None:
    """The meaning in the name of the layer that computed `result`, looking through any clamp."""
    source = _source(tape, result)
    while source and source.operation.startswith(("clamp", "hardtanh")):
        source = source.inputs[0]
    *path, _ = source.names.get("weight", "").split(".") if source else [""]
    meaning = meaning_of(next((name for name in reversed(path) if not name.isdecimal()), ""))
    return None if meaning in ("std", "var") else meaning  # its own output can be negative, so it is neither


def _constant_noise(recorder: Recorder, mean: torch.Tensor, unused: Collection[str]) -> OwnNoise | None:
    """The noise among the results that do not depend on the input."""
    results, tape = recorder.results, recorder.tape
    constants = [at for at, each in enumerate(results) if each.is_returned and not tape.depends_on_input(each.tensor)]
    if not constants:
        return None
    # A KL term changes with the layers' parameters, and a draw from a prior with the seed.
    changed = copy_of(recorder.module)
    for name, parameter in changed.named_parameters():
        parameter.data = parameter.data if name in unused else 0.5 * parameter.data + 0.25
    again, found = run_module(changed, trial_inputs(changed, recorder.shape, tape.batch), seed=1), []
    for each in (results[at] for at in constants if torch.equal(results[at].tensor, again[at].tensor)):
        name = recorder.constants.names.get(each.tensor, "")
        if name or each.meaning or each.tensor.ndim or each.tensor:  # a lone zero is the KL term of a plain model
            meaning = meaning_of(name.rpartition(".")[2]) if each.meaning in (None, "unknown") else each.meaning
            found.append(each._replace(meaning=meaning if meaning in MEANINGS else None))
    if len(found := [each for each in found if each.meaning] or found) != 1:
        return None
    values = found[0].tensor
    if values.numel() not in (1, mean.numel()):
        values = torch.broadcast_tensors(values, mean)[0]
    values = values.reshape(len(mean), -1)[0] if values.numel() == mean.numel() else values
    return OwnNoise(found[0].meaning, found[0].of_normal, np.ravel(as_numpy(values)))


def scale_noise_to_output(posterior: Posterior, recorder: Recorder, output: int) -> None:
    """Put a noise that was fitted for a part of the module in the units of the result at the position `output`."""
    given, generator, part = [], torch.Generator().manual_seed(0), posterior.noisy_part

    def replace(name: str, _: Any, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        if name == part:  # random values of any size show how the output follows
            given.append(result := 3 * torch.randn(result.shape, generator=generator).to(result))
        return result

    with around_forwards(module := recorder.module, replace):
        found = [run_module(module, trial_inputs(module, recorder.shape), 0)[output].tensor for _ in range(8)]
    inner, outer = (each.reshape(len(each), -1) for each in map(torch.cat, (given, found)))
    if inner.shape != outer.shape or (slope := affine_slope(inner, outer)) is None:
        posterior.noise, posterior.noise_note = None, f"The fit's noise is that of {part}, not of the module's output."
    elif not np.allclose(slope, 1):
        posterior.noise = posterior.noise * slope
        posterior.notes.append(f"The noise was scaled as the output of {part} is.")


def _source(tape: TorchTape, result: ReturnedTensor) -> TorchOp | None:
    return (node := tape.producer(result.tensor)) and source_of(node)
