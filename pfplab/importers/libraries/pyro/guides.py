"""A guide's sites, live or from a file, matched to those of the model. Importing this loads Pyro."""

from typing import Any

import numpy as np
import pyro
import torch
from torch.distributions import constraints

from pfplab.distributions import Distribution
from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import Posterior, is_a, live_gaussian, sampled_names
from pfplab.importers.libraries.pyro.models import GuideSite, PyroModel
from pfplab.importers.libraries.pyro.noise import likelihood_noise
from pfplab.importers.libraries.reading import Reading, ends_in


def read_guide(module: torch.nn.Module, guide: Any, needs_noise: bool) -> Posterior:
    """The posterior that a live `guide` gives the parameters of `module`."""
    with pyro.get_param_store().scope():  # so that reading changes neither the guide nor the store
        sites = _live_sites(guide)
    shapes: dict[str, Any] = {name: parameter.shape for name, parameter in module.named_parameters()}
    shapes |= dict.fromkeys(sampled_names(module))
    dotted = {site.replace("$$$", "."): site for site in sites}
    # Sites may carry the name of a model that encloses the module.
    prefixes = {site.removesuffix(name) for site in dotted for name in shapes if ends_in(site, name)}
    matches = [{name: dotted[prefix + name] for name in shapes if prefix + name in dotted} for prefix in prefixes]
    best = [match for match in matches if len(match) == max(map(len, matches))]
    if len(best) != 1:
        raise InputError(
            f"The guide's sites ({', '.join(sites)}) do not match the module's parameters ({', '.join(shapes)}) in "
            "exactly one way. Name the sites after the parameters, or give {parameter name: Gaussian}."
        )
    # A module may hold its noise as a PyroSample too, and that is no parameter of a layer.
    taken = {
        name: site for name, site in best[0].items() if shapes[name] is not None or name.endswith(("weight", "bias"))
    }
    found = Posterior(conventions={"pyro": "scale²"}, unused=[site for site in sites if site not in taken.values()])
    for name, site in taken.items():
        mean, std, support = sites[site]
        _check_is_real(site, support)
        if shapes[name] not in (None, mean.shape):
            raise InputError(f"The site {site} has shape {tuple(mean.shape)}, but {name} has {tuple(shapes[name])}.")
        found.parameters[name] = live_gaussian(name, mean, std**2)
    if needs_noise:  # the model runs on the data of the guide's first run
        given, store = guide.prototype_trace.nodes["_INPUT"], pyro.get_param_store()
        params = {name: value.detach().clone() for name, value in store.named_parameters()}
        model = PyroModel(guide.model, module, given["args"], given["kwargs"], params, taken)
        found.noise, found.noise_note = likelihood_noise(model, sites)
    return found


def _live_sites(guide: Any) -> dict[str, GuideSite]:
    if guide.prototype_trace is None and not is_a(guide, "pyro", "AutoCallable"):
        raise InputError(f"The {type(guide).__name__} guide has never run. Train it first.")
    if is_a(guide, "pyro", "AutoGuideList"):
        return {name: site for part in guide for name, site in _live_sites(part).items()}
    methods = (getattr(type(guide), method, None) for method in ("forward", "get_posterior"))
    is_unchanged = all(method is None or method.__module__.startswith("pyro.") for method in methods)
    if not (is_unchanged and is_a(guide, "pyro", "AutoNormal", "AutoDiagonalNormal", "AutoDelta")):
        raise InputError(f"{type(guide).__name__} is not known to be diagonal. Use AutoNormal or AutoDiagonalNormal.")
    supports = {name: site["fn"].support for name, site in guide.prototype_trace.iter_stochastic_nodes()}
    if is_a(guide, "pyro", "AutoNormal"):
        return {name: GuideSite._make((*guide._get_loc_and_scale(name), support)) for name, support in supports.items()}
    if is_a(guide, "pyro", "AutoDiagonalNormal"):
        pairs = zip(guide._unpack_latent(guide.loc), guide._unpack_latent(guide.scale), strict=True)
        return {site["name"]: GuideSite(loc, scale, supports[site["name"]]) for (site, loc), (_, scale) in pairs}
    return {name: GuideSite(value, 0 * value, constraints.real) for name, value in guide.median().items()}


def match_file(module: torch.nn.Module, x: torch.Tensor, reading: Reading, needs_noise: bool) -> tuple[Any, str]:
    """Check a file's guide against the sites of a ``PyroModule``. Gives any noise that is needed, and a note on it."""
    stored = reading.pyro_params or {}
    model, guide = PyroModel(module, module, (x,), {}, stored, {}), {}
    found = reading.extras | {source.name: reading.parameters[name] for name, source in reading.sources.items()}
    with model.running():
        sites = model.sites({})
    for name, site in sites.items():
        value, shape = next((value for key, value in found.items() if ends_in(key, name)), None), site["value"].shape
        if name.endswith(("weight", "bias")) and value is not None:
            if value.shape != shape:
                raise InputError(f"Its {name!r} has shape {value.shape}, but the module's has {tuple(shape)}.")
            _check_is_real(name, site["fn"].support)
        if value is None:  # AutoDelta keeps a constrained site's value under its own constraint
            value = next((value for key, value in stored.items() if key.endswith(f".{name}")), None)
        if value is not None:
            parts = (value.mean, value.std) if isinstance(value, Distribution) else (value, 0 * value)
            mean, std = (torch.tensor(np.array(part)).to(site["value"]) for part in parts)
            guide[name] = GuideSite(mean, std, site["fn"].support)
    return likelihood_noise(model, guide) if needs_noise else (None, "")


def _check_is_real(name: str, support: Any) -> None:
    """Refuse a weight with a constrained support, since a bijection then transforms the guide's normal."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support is not constraints.real:
        raise InputError(f"The site {name} is constrained to {support}, so its posterior is not Gaussian.")
