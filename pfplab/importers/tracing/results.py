"""Which of a module's results is its output, and which a regressor's noise. Importing this loads torch."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributions import Distribution

from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.outputs.noise import MEANINGS, meaning_of
from pfplab.importers.returned import ReturnedTensor, returned_tensors
from pfplab.importers.tracing.graph import Node
from pfplab.importers.tracing.operations import IDENTITIES, REPEATS, RESHAPES
from pfplab.importers.tracing.tape import Tape

_KEEP_VALUES = RESHAPES | IDENTITIES | REPEATS
_OTHER_UNITS = (
    "The noise of its likelihood depends on the input, but it returns something else than that likelihood's mean. "
    "Let it return (mean, std) in the same units, with noise='std'."
)


class Noise(NamedTuple):
    """A regressor's second result: its `meaning` where that is known, and its values if they are `constant`."""

    meaning: str | None
    of_normal: bool = False
    constant: np.ndarray | None = None


def run_module(module: torch.nn.Module, x: torch.Tensor, seed: int) -> list[ReturnedTensor]:
    """Run `module`, and leave PyTorch's random generator as it was."""
    draws: list[tuple[Any, Any]] = []
    with torch.no_grad(), torch.random.fork_rng([]), contextlib.ExitStack() as stack:
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)  # validation would read the values of tensors
        if "pyro" in sys.modules:
            from pfplab.importers.libraries.pyro.models import Draws

            stack.enter_context(Draws(draws))
        torch.default_generator.manual_seed(seed)
        return returned_tensors(module(x), draws)


def choose_outputs(results: Sequence[ReturnedTensor], tape: Tape, regression: bool) -> list[int]:
    """The position of the output among `results`, and then that of any noise that depends on the input."""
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


def varying_noise(mean: ReturnedTensor, noise: ReturnedTensor, results: Sequence[ReturnedTensor], tape: Tape) -> Noise:
    """What a `noise` that depends on the input means: by a Normal that has it, its key, or its layer's name."""
    of_normals = {(each.meaning, _source(tape, each)) for each in results if each.of_normal}
    if ("std", _source(tape, noise)) in of_normals:
        if ("mean", _source(tape, mean)) not in of_normals:
            raise InputError(_OTHER_UNITS)
        return Noise("std", of_normal=True)
    meaning = noise.meaning if noise.meaning in MEANINGS else _meaning_by_layer(tape, noise)
    return Noise(meaning if meaning in MEANINGS else None)


def _meaning_by_layer(tape: Tape, result: ReturnedTensor) -> str | None:
    """What the name of the layer says whose output `result` is, but for a clamp."""
    source = _source(tape, result)
    while source and source.operation.startswith(("clamp", "hardtanh")):
        source = source.inputs[0]
    *path, _ = source.names.get("weight", "").split(".") if source else [""]
    meaning = meaning_of(next((name for name in reversed(path) if not name.isdecimal()), ""))
    return None if meaning in ("std", "var") else meaning  # its own output can be negative, so it is neither


def constant_noise(constants: Sequence[tuple[ReturnedTensor, str]], mean: torch.Tensor) -> Noise | None:
    """The noise among results that do not depend on the input, each with the name that it has as a parameter."""
    meanings = [meaning_of(name.rpartition(".")[2]) if result.meaning in (None, "unknown") else result.meaning
                for result, name in constants]  # fmt: skip
    candidates = [at for at, meaning in enumerate(meanings) if meaning in MEANINGS] or range(len(constants))
    if len(candidates) != 1:
        return None
    (at,) = candidates
    values = constants[at][0].tensor
    if values.numel() not in (1, mean.numel()):
        values = torch.broadcast_tensors(values, mean)[0]
    values = values.reshape(len(mean), -1)[0] if values.numel() == mean.numel() else values
    meaning = meanings[at] if meanings[at] in MEANINGS else None
    return Noise(meaning, constants[at][0].of_normal, np.ravel(as_numpy(values)))


def _source(tape: Tape, result: ReturnedTensor) -> Node | None:
    """The node that computed a result's values, before any change of its shape."""
    node = tape.producer(result.tensor)
    while node and node.inputs and node.operation in _KEEP_VALUES:
        node = node.inputs[0]
    return node
