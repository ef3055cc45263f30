"""From a live PyTorch module to a network."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pfplab.checks import as_flag
from pfplab.errors import InputError, UnavailableError, how_to_install
from pfplab.importers.libraries import read_live
from pfplab.importers.libraries.laplace import HETEROSCEDASTIC
from pfplab.importers.libraries.posterior import Posterior
from pfplab.importers.outputs.noise import (
    ALEATORIC,
    ASK_FOR_MEANING,
    MEANINGS,
    Formula,
    constant_deviation,
    with_noise_at_the_mean,
)
from pfplab.importers.report import NOTHING_RANDOM, issue_warnings, with_report
from pfplab.importers.tasks import (
    as_logits_of_classes,
    check_task,
    likelihood_warnings,
    task_for,
    with_task,
    without_prediction,
)
from pfplab.network import Network
from pfplab.network.randomness import has_dropout, is_random

if TYPE_CHECKING:
    from pfplab.importers.tracing.results import Noise
    from pfplab.importers.tracing.tracer import Trace


def from_torch(
    module: Any,
    input_shape: Iterable[int],
    *,
    posterior: Any = None,
    dropout: bool | None = None,
    task: str | None = None,
    noise: Any = None,
    layers: Mapping[type, Any] | None = None,
) -> Network:
    """Trace a PyTorch module, and verify the result against it. The module is left unchanged.

    Parameters
    ----------
    module : torch.nn.Module
        It may mix plain layers with those of bayesian-torch, blitz, torchbnn and torch-uncertainty.
    input_shape : tuple of int
        The shape of one example, without the batch axis.
    posterior : optional
        For the plain layers: a Pyro ``AutoNormal`` or ``AutoDiagonalNormal`` guide, an IVON optimiser, a fit of
        laplace-torch that is diagonal or of the last layer, or a mapping from the names in
        ``module.named_parameters()`` to variances (or to distributions, to replace the means too). Parameters that it
        omits are deterministic.
    dropout : bool, optional
        True keeps dropout on, as Monte-Carlo dropout: that in training mode, or all if none is. False reads the whole
        module in eval mode. By default, only parts in training mode inside a module in eval mode stay in it.
    task : {"classes", "binary", "multilabel", "regression"}, optional
        What the outputs predict. By default, the task of a Laplace fit. Otherwise a final Sigmoid gives labels, and any
        other vector classes.
    noise : float, array_like, or {"std", "var", "log_std", "log_var"}, optional
        For regression. A number is the standard deviation of each target about the model. A word says what the
        module's second result is, or the second half of its outputs: a standard deviation, a variance, or the
        logarithm of either. It may be left out where a ``Normal``, a name such as "log_var" or the posterior shows it.
    layers : mapping, optional
        For a class of module: the layer that stands for it, or a function of the module that makes that layer.

    Returns
    -------
    Network
        Its ``report`` says what was read, and how closely it reproduces the module.
    """
    try:
        import torch
    except ImportError as error:
        raise UnavailableError(f"from_torch needs PyTorch.\n{how_to_install('torch')}") from error

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"Expected a torch.nn.Module, but got {type(module).__name__}. import_checkpoint reads files.")
    from pfplab.importers.libraries.pyro.param_store import as_pyro_runs
    from pfplab.importers.tracing.modules import core_of

    check_task(task := task_for(task, str(getattr(posterior, "likelihood", ""))), noise)
    wrapper, module, layers = module, core_of(module), as_stand_ins(layers)
    if isinstance(posterior, Mapping):  # a wrapper puts a prefix before the names
        inner = {id(parameter): name for name, parameter in module.named_parameters()}
        names = {name: inner.get(id(parameter), name) for name, parameter in wrapper.named_parameters()}
        posterior = {names.get(name, name): value for name, value in posterior.items()}
    with as_pyro_runs(module, posterior) as warnings:
        fitted = read_live(module, posterior, needs_noise=task == "regression" and noise is None)
        fitted.warnings += warnings
        return issue_warnings(convert(module, input_shape, fitted, task, noise, layers, dropout))


def as_stand_ins(layers: Any) -> Mapping[type, Any]:
    """The argument `layers`, checked."""
    layers = {} if layers is None else layers
    if not isinstance(layers, Mapping) or not all(isinstance(k, type) and callable(v) for k, v in layers.items()):
        raise InputError("layers must map classes of modules to layers, as in layers={MySwish: pfp.layers.SiLU()}.")
    return layers


def convert(
    module: Any,
    input_shape: Iterable[int],
    fitted: Posterior,
    task: str | None,
    noise: Any,
    stand_ins: Mapping[type, Any],
    dropout: bool | None,
) -> Network:
    """`from_torch` for a posterior that has been read. Warnings go into the report, and are not issued."""
    from pfplab.importers.tracing.recorder import Choices
    from pfplab.importers.tracing.tracer import trace

    given, random, dropout = fitted.parameters, fitted.random, None if dropout is None else as_flag(dropout, "dropout")
    traced = trace(module, input_shape, Choices(stand_ins, task == "regression"), dropout, fitted)
    names = traced.names
    if twice := sorted(random - {*names.values(), *traced.unused}):
        raise InputError(f"{twice[0]} belongs to a Bayesian layer, which has its own posterior. Leave it out.")
    net = traced.net.map_parameters(
        lambda path, field, old: given[names[path, field]] if names.get((path, field)) in random else old
    )
    parameters = {
        name: getattr(net[path], field) for (path, field), name in names.items() if field in ("weight", "bias")
    }
    try:
        net, on_task, doubts = _with_task(net, traced, fitted, task, noise)
    except InputError as error:
        raise InputError(f"Cannot import {type(module).__name__}. {error}") from error
    conventions = traced.libraries | fitted.conventions
    sources = [*conventions, *["Monte-Carlo dropout"] * has_dropout(net)] or ["layers="] * is_random(net)
    lacking = ["It has no known Bayesian layer and no posterior=, so no parameter is random."] * (not sources)
    return with_report(
        net,
        parameters,
        convention=", ".join(sources) or "deterministic",
        formula=", ".join(conventions.values()),
        unused=[*fitted.unused, *traced.unused],
        conflicts=traced.conflicts,
        notes=[*lacking, *fitted.notes, *traced.notes, *on_task],
        verification=traced.verification,
        warnings=[*fitted.warnings, *traced.warnings, *doubts, *_dropout_warnings(net, dropout, traced.omits_dropout)],
    )


def _with_task(
    net: Network, traced: "Trace", fitted: Posterior, task: str | None, noise: Any
) -> tuple[Network, list[str], list[str]]:
    """`net` with its head, then notes and warnings for the report."""
    if traced.softmax_axis is not None and task not in (None, "classes"):
        raise InputError(f"task={task!r} does not fit a module that ends in log_softmax, which gives classes.")
    is_heteroscedastic = task == "regression" and fitted.likelihood == HETEROSCEDASTIC
    if is_heteroscedastic and (noise is None or (isinstance(noise, str) and noise == ALEATORIC)):
        noise = "var"
    fitted_noise, unread = _noise_of_output(fitted, traced.slope)
    noise, notes = _chosen_noise(traced.noise, noise, fitted_noise)
    if traced.softmax_axis is not None and sum(length > 1 for length in net.output_shape) == 1:
        net, on_task = as_logits_of_classes(net), list[str]()
    elif task is None and traced.has_normal_likelihood:
        net, on_task = without_prediction(net, "Its likelihood is a Normal, so give task='regression'.")
    else:
        net, on_task = with_task(net, task, noise)
    if any(isinstance(layer, Formula) for _, layer in net.walk()):
        raise InputError(
            "Unsupported: exp, log or a power. They may be only among the last, entrywise steps of a noise output. "
            "For a positive target, let the module return its logarithm."
        )
    if is_heteroscedastic and isinstance(noise, str):
        net = with_noise_at_the_mean(net)
        on_task.append("As in laplace-torch, the noise is computed with the mean weights.")
    remedy = "Intervals lack the noise unless noise= gives its standard deviation."
    doubts = [f"{unread} {remedy}"] if noise is None and unread else []
    return net, notes + on_task, doubts + likelihood_warnings(net, fitted.likelihood)


def _noise_of_output(fitted: Posterior, slope: np.ndarray | None) -> tuple[Any, str]:
    """The posterior's noise in the units of the module's output, or else None and why it is unknown."""
    if fitted.noise is None:
        return None, fitted.noise_note
    fitted.notes += [fitted.noise_note] * bool(fitted.noise_note)
    if slope is None:
        return None, f"The fit's noise is that of {fitted.noisy_part}, not of the module's output."
    if np.allclose(slope, 1):
        return fitted.noise, ""
    fitted.notes.append(f"The noise was scaled as the output of {fitted.noisy_part} is.")
    return fitted.noise * slope, ""


def _chosen_noise(own: "Noise | None", given: Any, fitted: Any) -> tuple[Any, list[str]]:
    """The `noise` of `with_task` and notes, from the module's `own` noise, the user's and that of the posterior."""
    word = given if isinstance(given, str) else None
    number = None if word else fitted if given is None else given
    if own is None:
        return word or number, []
    if own.constant is not None and number is not None:
        return number, []
    if given is not None and not word:
        raise InputError(f"It computes its noise itself, so noise takes no number. {ASK_FOR_MEANING}")
    meaning = word if word in MEANINGS else own.meaning
    if own.of_normal and meaning != own.meaning:
        raise InputError(f"Its noise is the scale of a Normal, a standard deviation. Leave out noise={word!r}.")
    if not meaning:
        otherwise = " If it is no noise, give a number, such as noise=0.1." * (own.constant is not None)
        raise InputError(f"It returns a second result, which may be its noise. {ASK_FOR_MEANING}{otherwise}")
    if own.constant is None:
        return meaning, []
    std = constant_deviation(own.constant, meaning)
    shown = ", ".join(f"{value:.6g}" for value in std)
    return std, [f"The noise is the module's own {MEANINGS[meaning][0]}: a standard deviation of {shown}."]


def _dropout_warnings(net: Network, asked: bool | None, omitted: bool) -> list[str]:
    if is_random(net):
        return []
    if omitted:
        return [
            f"Dropout was left out, so {NOTHING_RANDOM} and the network has no model uncertainty. "
            "For Monte-Carlo dropout, import it with dropout=True."
        ]
    return [f"dropout=True found no dropout that runs in the module's modes, so {NOTHING_RANDOM}."] * bool(asked)
