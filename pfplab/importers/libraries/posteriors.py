"""Posteriors that are kept beside a plain module: a Pyro guide, an IVON optimiser, a Laplace fit or a mapping."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from pfplab.checks import as_array
from pfplab.distributions.base import Distribution
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import InputError
from pfplab.importers.libraries import hessians
from pfplab.importers.libraries.bayesian_layers import as_numpy, is_a
from pfplab.importers.libraries.flat import FORMULAS, LAPLACE_NOTE, noise_note


@dataclasses.dataclass
class ModulePosterior:
    """A posterior under the module's names for its parameters."""

    convention: str
    formula: str
    parameters: dict[str, Distribution]
    unused: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    #: A regressor's noise, as a standard deviation, where it was asked for and is known.
    noise: Any = None
    #: Why the model's noise could not be read.
    unread: str = ""
    #: The name of a Laplace fit's likelihood.
    likelihood: str = ""
    #: The name of the submodule whose output has the `noise`, if that is not the module itself.
    part: str = ""
    #: The unconstrained values of a file's param store. None for a live module.
    pyro_params: Mapping[str, Any] | None = None

    @property
    def random(self) -> set[str]:
        """The names of the parameters that have a variance."""
        return {name for name, value in self.parameters.items() if value.var.any()}

    def take_noise(self, noise: Any, note: str) -> None:
        """Keep a `noise` with its `note`, or without one the reason."""
        if noise is None:
            self.unread = note
        else:
            self.noise = noise
            self.notes.append(note)


def read_posterior(module: torch.nn.Module, posterior: Any, needs_noise: bool = False) -> ModulePosterior:
    """Read any supported posterior of `module`, or None."""
    if posterior is None:
        return ModulePosterior("", "", {})
    if isinstance(posterior, Mapping):
        return _from_mapping(module, posterior)
    if is_a(posterior, "ivon", "IVON"):
        return _from_ivon(module, posterior)
    if is_a(posterior, "laplace", "BaseLaplace"):
        found = _from_laplace(module, posterior)
        found.likelihood = str(posterior.likelihood)
        if needs_noise and found.likelihood == "regression":
            by_target = getattr(posterior.likelihood, "sigma_noise", None)  # with it, the fit's own is 1
            found.noise = float(posterior.sigma_noise) if by_target is None else as_numpy(by_target)
            found.notes.append(noise_note(found.noise))
            found.part = _fitted_part(module, posterior)
        return found
    if is_a(posterior, "pyro", "AutoGuide"):
        return _from_guide(module, posterior, needs_noise)
    if type(posterior).__name__ == "AutoNormalMessenger":
        raise InputError(
            "A live AutoNormalMessenger is not supported. Save pyro.get_param_store(), and give that file to "
            "pfp.import_checkpoint with convention='pyro-exp'."
        )
    raise InputError(
        f"A posterior of type {type(posterior).__name__} is not supported. Give a Pyro AutoNormal or "
        "AutoDiagonalNormal guide, an IVON optimiser, a Laplace fit, or {parameter name: variance}."
    )


def sampled_names(module: torch.nn.Module) -> list[str]:
    """The names of a module's ``PyroSample`` attributes."""
    parts = module.named_modules()
    return [f"{name}.{field}".lstrip(".") for name, part in parts for field in getattr(part, "_pyro_samples", ())]


def _gaussian(name: str, mean: Any, var: Any) -> Gaussian:
    mean, var = (as_numpy(value) if isinstance(value, torch.Tensor) else value for value in (mean, var))
    mean, var = as_array(mean, f"The mean of {name}"), as_array(var, f"The variance of {name}")
    if var.shape not in ((), mean.shape):
        raise InputError(f"The variance of {name} has shape {var.shape}. Give one number, or shape {mean.shape}.")
    if (var < 0).any():
        raise InputError(f"The variance of {name} is negative in places, down to {var.min():.3g}.")
    return Gaussian(mean, np.broadcast_to(var, mean.shape).astype(mean.dtype))


def _from_mapping(module: torch.nn.Module, variances: Mapping) -> ModulePosterior:
    own = dict(module.named_parameters())
    parameters: dict[str, Distribution] = {}
    for name, value in variances.items():
        if name in sampled_names(module) and isinstance(value, Gaussian) and value.cov is None:
            parameters[name] = value
            continue
        if name not in own:
            raise InputError(f"The posterior names {name!r}, but the module's parameters are {', '.join(own)}.")
        if isinstance(value, Gaussian) and (value.cov is not None or value.shape != own[name].shape):
            raise InputError(f"The posterior of {name} must be diagonal, of shape {tuple(own[name].shape)}.")
        if isinstance(value, Distribution) and value.shape != own[name].shape:
            raise InputError(f"The posterior of {name} has shape {value.shape}, not {tuple(own[name].shape)}.")
        parameters[name] = value if isinstance(value, Distribution) else _gaussian(name, own[name], value)
    return ModulePosterior("mapping", "as given", parameters)


def _split(
    module: torch.nn.Module, tensors: Iterable[torch.Tensor], var: Any, mean: Any = None
) -> dict[str, Distribution]:
    """Cut flat vectors into the `tensors`, which the module owns. Without `mean`, they are the means."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    tensors, start, parameters = list(tensors), 0, dict[str, Distribution]()
    if not all(id(tensor) in names for tensor in tensors) or var.numel() != sum(t.numel() for t in tensors):
        raise InputError(
            "The posterior has parameters that are not this module's. Pass the very module that it fitted."
        )
    for tensor in tensors:
        name, part = names[id(tensor)], slice(start, start := start + tensor.numel())
        centre = tensor if mean is None else mean[part].reshape(tensor.shape)
        parameters[name] = _gaussian(name, centre, var[part].reshape(tensor.shape))
    return parameters


def _from_ivon(module: torch.nn.Module, optimiser: Any) -> ModulePosterior:
    parameters: dict[str, Distribution] = {}
    for group in optimiser.param_groups:
        parameters |= _split(module, group["params"], 1 / (group["ess"] * (group["hess"] + group["weight_decay"])))
    return ModulePosterior("ivon", FORMULAS["ivon"], parameters)


def _from_laplace(module: torch.nn.Module, fit: Any) -> ModulePosterior:
    is_diagonal, is_last_layer = is_a(fit, "laplace", "DiagLaplace"), is_a(fit, "laplace", "LLLaplace")
    is_subnetwork = is_a(fit, "laplace", "SubnetLaplace")
    has_hessian = any(is_a(fit, "laplace", kind) for kind in ("KronLaplace", "FullLaplace")) and not is_subnetwork
    if not (is_diagonal or (has_hessian and (is_last_layer or _is_one_linear(fit)))):
        raise InputError(f"{type(fit).__name__} is not diagonal. {hessians.REMEDY}")
    if not fit.n_data:
        raise InputError(f"The {type(fit).__name__} has not been fitted. Call its fit method first.")
    own = {id(parameter) for parameter in module.parameters()}
    if is_last_layer or (_is_one_linear(fit) and not all(id(tensor) in own for tensor in fit.params)):
        tensors = list(_fitted_layer(module, fit).parameters())
    else:
        tensors = fit.params
    notes = [] if is_last_layer else [LAPLACE_NOTE]
    if not _equal(torch.cat([tensor.detach().flatten() for tensor in tensors]), fit.mean.detach()):
        notes.append("The module's weights differ from the fit's means, which were taken, as the library samples them.")
    if not is_diagonal:
        parameters = _correlated(_split(module, tensors, 0 * fit.mean.detach(), fit.mean), fit.posterior_precision)
        return ModulePosterior(
            "laplace", "posterior_precision⁻¹", parameters, notes=[hessians.note(parameters), *notes]
        )
    var = fit.posterior_variance.detach()
    if is_subnetwork:
        var = torch.zeros_like(fit.mean).index_copy(0, fit.backend.subnetwork_indices, var)
    return ModulePosterior("laplace", "1/posterior_precision", _split(module, tensors, var, fit.mean), notes=notes)


def _correlated(centres: Mapping[str, Distribution], precision: Any) -> dict[str, Distribution]:
    means = {name: centre.mean for name, centre in centres.items()}
    if isinstance(precision, torch.Tensor):
        return hessians.from_full(means, as_numpy(precision))
    blocks = [
        [hessians.Factor(as_numpy(values), as_numpy(vectors)) for values, vectors in zip(*block, strict=True)]
        for block in zip(precision.eigenvalues, precision.eigenvectors, strict=True)
    ]
    return hessians.from_kronecker(means, blocks, as_numpy(precision.deltas), precision.damping)


def _linear_layers(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    return {name: part for name, part in module.named_modules() if isinstance(part, torch.nn.Linear)}


def _is_one_linear(fit: Any) -> bool:
    """Whether a fit of all weights covers one Linear: its model has no other layer, or the others are frozen."""
    return any([*map(id, layer.parameters())] == [*map(id, fit.params)] for layer in _linear_layers(fit.model).values())


def _fitted_layer(module: torch.nn.Module, fit: Any) -> torch.nn.Module:
    """The Linear of `module` that a fit of one layer covers.

    The fit's model may be a copy of the module, a head of it, or a model whose head it is. So names differ, and the
    values must show that one of the two is a part of the other.
    """
    theirs = list(fit.model.last_layer.parameters() if is_a(fit, "laplace", "LLLaplace") else fit.params)
    parts = fit.mean.detach().split([tensor.numel() for tensor in theirs])
    means = [part.reshape(tensor.shape) for part, tensor in zip(parts, theirs, strict=True)]
    found = {
        name: layer
        for name, layer in _linear_layers(module).items()
        if len(own := list(layer.parameters())) == len(means) and all(map(_equal, own, means))
    }
    if len(found) > 1:
        found = {name: layer for name, layer in found.items() if name == getattr(fit.model, "_last_layer_name", None)}
    if len(found) == 1:
        (layer,) = found.values()
        rests = _state(module, without=layer.parameters()), _state(fit.model, without=theirs)
        if any(all(any(_equal(a, b) for b in whole) for a in part) for part, whole in (rests, rests[::-1])):
            return layer
    raise InputError(
        "The fit is of another model, or the weights have changed since. Pass the very module that it fitted, a model "
        "that holds that module, or its last layer alone."
    )


def _fitted_part(module: torch.nn.Module, fit: Any) -> str:
    """The name of the submodule that is a fit's model, or a copy of it. Empty if there is none."""
    model = fit.model.model if is_a(fit, "laplace", "LLLaplace") else fit.model
    theirs = list(model.parameters())
    for name, part in module.named_modules():
        own = list(part.parameters())
        is_alike = [*map(type, part.modules())] == [*map(type, model.modules())] and len(own) == len(theirs)
        if is_alike and all(map(_equal, own, theirs)):
            return name
    return ""


def _state(module: torch.nn.Module, without: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    skipped, values = {*map(id, without)}, module.state_dict(keep_vars=True).values()
    return [value for value in values if isinstance(value, torch.Tensor) and id(value) not in skipped]


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """In single precision, since a Hessian is often fitted on a copy in double."""
    return first.shape == second.shape and torch.equal(first.cpu().float(), second.cpu().float())


def _sites(guide: Any) -> dict[str, tuple[Any, Any, Any]]:
    """The mean, standard deviation and support of each of a guide's sites."""
    if guide.prototype_trace is None and not is_a(guide, "pyro", "AutoCallable"):
        raise InputError(f"The {type(guide).__name__} guide has never run. Train it first.")
    if is_a(guide, "pyro", "AutoGuideList"):
        return {name: site for part in guide for name, site in _sites(part).items()}
    methods = (getattr(type(guide), method, None) for method in ("forward", "get_posterior"))
    is_unchanged = all(method is None or method.__module__.startswith("pyro.") for method in methods)
    if not (
        is_unchanged and any(is_a(guide, "pyro", kind) for kind in ("AutoNormal", "AutoDiagonalNormal", "AutoDelta"))
    ):
        raise InputError(f"{type(guide).__name__} is not known to be diagonal. Use AutoNormal or AutoDiagonalNormal.")
    supports = {name: site["fn"].support for name, site in guide.prototype_trace.iter_stochastic_nodes()}
    if is_a(guide, "pyro", "AutoNormal"):
        return {name: (*guide._get_loc_and_scale(name), support) for name, support in supports.items()}
    if is_a(guide, "pyro", "AutoDiagonalNormal"):
        pairs = zip(guide._unpack_latent(guide.loc), guide._unpack_latent(guide.scale), strict=True)
        return {site["name"]: (loc, scale, supports[site["name"]]) for (site, loc), (_, scale) in pairs}
    return {name: (value, 0 * value, torch.distributions.constraints.real) for name, value in guide.median().items()}


def _from_guide(module: torch.nn.Module, guide: Any, needs_noise: bool) -> ModulePosterior:
    import pyro

    from pfplab.importers.libraries.pyro.models import Site, check_is_real, of_guide
    from pfplab.importers.libraries.pyro.noise import likelihood_noise

    with pyro.get_param_store().scope():  # so that reading changes neither the guide nor the store
        sites = _sites(guide)
    shapes: dict[str, Any] = {name: parameter.shape for name, parameter in module.named_parameters()}
    shapes |= dict.fromkeys(sampled_names(module))
    dotted = {site.replace("$$$", "."): site for site in sites}
    # Sites may carry the name of a model that encloses the module.
    prefixes = {site.removesuffix(name) for site in dotted for name in shapes if f".{site}".endswith(f".{name}")}
    matches = [{name: dotted[prefix + name] for name in shapes if prefix + name in dotted} for prefix in prefixes]
    best = [match for match in matches if len(match) == max(map(len, matches))]
    if len(best) != 1:
        raise InputError(
            f"The guide's sites ({', '.join(sites)}) do not match the module's parameters ({', '.join(shapes)}) in "
            "exactly one way. Name the sites after the parameters, or give {parameter name: Gaussian}."
        )
    parameters: dict[str, Distribution] = {}
    # A module may hold its noise as a PyroSample too, and that is no parameter of a layer.
    taken = {
        name: site for name, site in best[0].items() if shapes[name] is not None or name.endswith(("weight", "bias"))
    }
    for name, site in taken.items():
        mean, std, support = sites[site]
        check_is_real(site, support)
        if shapes[name] not in (None, mean.shape):
            raise InputError(f"The site {site} has shape {tuple(mean.shape)}, but {name} has {tuple(shapes[name])}.")
        parameters[name] = _gaussian(name, mean, std**2)
    found = ModulePosterior("pyro", "scale²", parameters, [site for site in sites if site not in taken.values()])
    if needs_noise:
        known = {name: Site(*site) for name, site in sites.items()}
        found.take_noise(*likelihood_noise(of_guide(module, guide, taken), known))
    return found
