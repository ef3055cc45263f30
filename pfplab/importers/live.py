"""From a live PyTorch module to a network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pfplab.errors import InputError, UnavailableError, how_to_install
from pfplab.importers.report import issue_warnings, with_report
from pfplab.importers.tasks import (
    ALEATORIC,
    as_logits_of_classes,
    check_task,
    likelihood_warnings,
    task_warnings,
    with_task,
)
from pfplab.network import Network
from pfplab.network.randomness import is_random

if TYPE_CHECKING:
    from pfplab.importers.posteriors import ModulePosterior


def from_torch(
    module: Any,
    input_shape: Iterable[int],
    *,
    posterior: Any = None,
    dropout: bool = False,
    task: str | None = None,
    noise: Any = None,
    layers: Mapping[type, Any] | None = None,
) -> Network:
    """Trace a PyTorch module in eval mode, and verify the result against it. The module is left unchanged.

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
    dropout : bool
        Keep dropout on, as Monte-Carlo dropout.
    task : {"classes", "binary", "multilabel", "regression"}, optional
        What the outputs predict. Without it, a final Sigmoid gives labels, and any other vector classes.
    noise : float, array_like or "aleatoric", optional
        For regression, the standard deviation of each target about the model. "aleatoric" reads the second half of
        the outputs as the logarithms of its variances. By default it comes from a result ``(mean, log_var)``, a Pyro
        model's normal likelihood or a Laplace fit.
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
    from pfplab.importers.param_store import as_pyro_runs

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"Expected a torch.nn.Module, but got {type(module).__name__}. import_checkpoint reads files.")
    from pfplab.importers.bayesian_layers import core_of
    from pfplab.importers.posteriors import read_posterior

    check_task(task, noise)
    module, layers = core_of(module), as_stand_ins(layers)
    with as_pyro_runs(module, posterior) as warnings:
        fitted = read_posterior(module, posterior, needs_noise=task == "regression" and noise is None)
        return issue_warnings(convert(module, input_shape, fitted, task, noise, layers, dropout, warnings))


def as_stand_ins(layers: Any) -> Mapping[type, Any]:
    """The argument `layers`, checked."""
    layers = {} if layers is None else layers
    if not isinstance(layers, Mapping) or not all(isinstance(k, type) and callable(v) for k, v in layers.items()):
        raise InputError("layers must map classes of modules to layers, as in layers={MySwish: pfp.layers.SiLU()}.")
    return layers


def convert(
    module: Any,
    input_shape: Iterable[int],
    fitted: "ModulePosterior",
    task: str | None,
    noise: Any,
    stand_ins: Mapping[type, Any],
    dropout: bool = False,
    warnings: Sequence[str] = (),
) -> Network:
    """`from_torch` for a posterior that has been read. Warnings go into the report, and are not issued."""
    from pfplab.importers.recorder import Choices
    from pfplab.importers.tracing import trace

    given, choices = fitted.parameters, Choices(dropout, stand_ins, task == "regression")
    random = {name for name, value in given.items() if value.var.any()}
    traced = trace(module, input_shape, choices, random=random, means={n: p.mean for n, p in given.items()})
    names = traced.names
    if twice := sorted(random - {*names.values(), *traced.unused}):
        raise InputError(f"{twice[0]} belongs to a Bayesian layer, which has its own posterior. Leave it out.")
    net = traced.net.map_parameters(
        lambda path, field, old: given[names[path, field]] if names.get((path, field)) in random else old
    )
    parameters = {
        name: getattr(net[path], field) for (path, field), name in names.items() if field in ("weight", "bias")
    }
    if traced.logarithmic and task not in (None, "classes"):
        raise InputError(f"task={task!r} does not fit a module that ends in log_softmax, which gives classes.")
    if traced.log_var is not None:
        if noise is not None and not (traced.log_var is True and isinstance(noise, str)):
            raise InputError("The module returns the logarithm of its noise variance itself. Leave out noise.")
        noise = ALEATORIC if traced.log_var is True else np.exp(np.asarray(traced.log_var, float) / 2)
    noise = fitted.noise if noise is None else noise
    if traced.logarithmic and len(net.output_shape) == 1 and net.output_shape != (1,):
        net, on_task, doubts = as_logits_of_classes(net), list[str](), list[str]()
    else:
        net, on_task = with_task(net, task, noise)
        doubts = task_warnings(net)
    doubts += likelihood_warnings(net, fitted.likelihood)
    if noise is None and (unread := fitted.unread or traced.unread):
        doubts.append(f"{unread} Intervals lack the noise unless noise= gives its standard deviation.")
    conventions = traced.libraries | ({fitted.convention: fitted.formula} if fitted.convention else {})
    lacking = (
        []
        if conventions or (stand_ins and is_random(net))
        else ["It has no known Bayesian layer and no posterior=, so no parameter is random."]
    )
    return with_report(
        net,
        parameters,
        convention=", ".join(conventions) or "deterministic",
        formula=", ".join(conventions.values()),
        unused=[*fitted.unused, *traced.unused],
        conflicts=traced.conflicts,
        notes=[*lacking, *fitted.notes, *traced.notes, *on_task],
        verification=traced.verification,
        warnings=[*warnings, *traced.warnings, *doubts, *_dropout_warnings(module, net, dropout, traced.omits_dropout)],
    )


def _dropout_warnings(module: Any, net: Network, asked: bool, omitted: bool) -> list[str]:
    remedy = "For Monte-Carlo dropout, import it with dropout=True."
    if not is_random(net):
        if omitted:
            return [f"Dropout was left out, so nothing is random and the network has no model uncertainty. {remedy}"]
        if asked:
            return ["dropout=True found no dropout that runs in eval mode, so nothing is random."]
    parts = [part for part in module.modules() if part.training and not any(part.children())]
    if omitted and parts and not module.training and all("Dropout" in type(part).__name__ for part in parts):
        return [f"Dropout was left out, although the module keeps it in training mode. {remedy}"]
    return []
