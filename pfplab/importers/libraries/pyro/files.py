"""Pyro's files: param stores, which hold each parameter unconstrained beside its constraint, and lists of guides."""

import dataclasses
import math
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from pfplab.backend import Parameter
from pfplab.checks import Shape
from pfplab.errors import FormatError, InputError
from pfplab.files.inert_pickle import Instance
from pfplab.importers.libraries.pyro.guides import GUIDE_KEY, refuse_other_guides, which_guide
from pfplab.importers.libraries.reading import EXP, LOG_VARIANCE, SOFTPLUS, Reading, stored_gaussian

_LIVE = "Or load it in Pyro, and use pfp.from_torch(module, posterior=guide)."

#: Gives the shape of each of a model's sites, in order.
Layout = Callable[[], dict[str, Shape]]


def assumed_layout(reading: Reading, shapes: dict[str, Shape]) -> dict[str, Shape]:
    """The `shapes` of an architecture's parameters, for lack of the model that would show its sites."""
    reading.warn(
        "AutoDiagonalNormal does not record the order of its sites. Assumed that the model samples the architecture's "
        "parameters in their own order; in another, they are misplaced. Give the PyroModule to settle it."
    )
    return shapes


def read_store(reading: Reading, layout: Layout, others: Collection[str]) -> set[str]:
    """Read a param store, if there is one: as Pyro itself samples it, or as the published PFP library does.

    `layout` gives the sites of the model in order, for a guide that keeps one flat vector. Keys that end in one of the
    `others` are the module's own. Returns the prefixes of the state dicts that are known to be read as AutoNormal's.
    """
    stored, endings = _entries(reading), tuple(f".{name}" for name in others)
    tensors = (key for key in reading.tensors() if reading.rank(key) or not f".{key}".endswith(".loc"))  # a setting
    keys = dict.fromkeys(key for key in tensors if not f".{key}".endswith(endings))
    refuse_other_guides(stored or keys)
    if not stored:
        return _unflatten_guide(reading, layout, keys) | _auto_normals(reading, keys)
    reading.aside.update(*_flat_pairs(keys, "scale_unconstrained"))  # the guide's state dict beside its store
    if reading.asked is None:
        _refuse_messengers(stored)
    for loc, scale in _flat_pairs(stored.keys() - {"loc"}, "scale"):  # a bare "loc" is the model's own pyro.param
        (means, real), (scales, bound) = stored.pop(loc), stored.pop(scale)
        for site, parts in _cut(layout, stored, means, scales).items():
            for kind, part, constraint in zip(("locs", "scales"), parts, (real, bound), strict=True):
                stored[f"{loc.removesuffix('loc')}{kind}.{site}"] = part, constraint
    if reading.asked == "published":
        parameters = _read(stored, lambda scale, constraint: np.exp(scale))
        reading.conventions["published"] = LOG_VARIANCE
    else:
        parameters = _read(stored, lambda scale, constraint: _constrained_scale(scale, constraint) ** 2)
        formulas = (_formula(bound) for key, (_, bound) in stored.items() if re.search(r"(^|\.)scales\.", key))
        formula = " and ".join(dict.fromkeys(formulas))
        reading.conventions["pyro-exp" if (reading.asked, formula) == ("pyro-exp", EXP) else "pyro"] = formula
    for site, parameter in parameters.items():
        reading.add(site, parameter, [key for key in reading.used if key.endswith(f".{site}")])
    return set()


def stored_values(reading: Reading) -> dict[str, np.ndarray]:
    """The unconstrained values of a param store by name, if there is one."""
    return {name: value for name, (value, _) in _entries(dataclasses.replace(reading, used=set())).items()}


def _refuse_messengers(stored: dict[str, tuple[np.ndarray, Instance]]) -> None:
    """Their scales are `positive`, as AutoNormal's once were, and their keys have no class name or place in a list."""
    for key, (_, bound) in stored.items():
        guide = GUIDE_KEY.fullmatch(key)
        is_positive = bound.name.endswith("._GreaterThan") and bound.state.get("lower_bound") == 0
        if guide and guide[2] == "scales" and is_positive and not re.search(r"(^|\.)[A-Z\d]\w*$", guide[1] or ""):
            raise which_guide(key, is_store=True)


def _auto_normals(reading: Reading, keys: Collection[str]) -> set[str]:
    """The prefixes of AutoNormal's keys: a messenger is no part of a list, and an optimiser names the class."""
    guides = [match for key in keys if (match := GUIDE_KEY.fullmatch(key))]
    prefixes = {match[0][: match.start(2)] for match in guides}
    if any(re.search(r"(^|\.)AutoNormal\.locs\.", key) for key in reading.entries):
        return prefixes
    numbered = {prefix for prefix in prefixes if re.search(r"(^|\.)\d+\.$", prefix)}
    return numbered if len(numbered) > 1 or _sites_in_lists(keys) else set()


def _flat_pairs(keys: Collection[str], scale: str) -> list[tuple[str, str]]:
    """The keys of the means and the scales of each AutoDiagonalNormal. A site may be named "loc" too."""
    means = (key for key in keys if key.rpartition(".")[2] == "loc" and not GUIDE_KEY.fullmatch(key))
    pairs = [(key, key.removesuffix("loc") + scale) for key in means if key != "AutoDelta.loc"]
    pairs = [pair for pair in pairs if pair[1] in keys]
    if len(pairs) > 1:
        raise FormatError(f"It holds several flat guides, which do not record their sites. {_LIVE}")
    return pairs


def _unflatten_guide(reading: Reading, layout: Layout, keys: Collection[str]) -> set[str]:
    """Rewrite the state dict of an AutoDiagonalNormal as that of an AutoNormal, and return the prefix of its keys."""
    pairs = _flat_pairs(keys, "scale_unconstrained")
    for pair in pairs:
        for site, parts in _cut(layout, reading.entries, *map(reading.take, pair)).items():
            for kind, part in zip(("locs", "scales"), parts, strict=True):
                reading.entries[f"{pair[0].removesuffix('loc')}{kind}.{site}_unconstrained"] = part
    return {loc.removesuffix("loc") for loc, _ in pairs}


def _cut(layout: Layout, keys: Collection[str], *vectors: np.ndarray) -> dict[str, Any]:
    """The parts of flat `vectors` for each site that none of the other `keys` covers."""
    covered = {match[3] for key in keys if (match := GUIDE_KEY.fullmatch(key))} | {*_sites_in_lists(keys).values()}
    covered = {site.removesuffix("_unconstrained") for site in covered}
    sites = {name: shape for name, shape in layout().items() if not any(f".{c}".endswith(f".{name}") for c in covered)}
    sizes = [math.prod(shape) for shape in sites.values()]
    if not sites or any(vector.shape != (sum(sizes),) for vector in vectors):
        raise InputError(
            f"It is of an AutoDiagonalNormal, whose {vectors[0].size:,} entries do not record their sites, and the "
            f"architecture shows {sum(sizes) or 'none'}. Give the PyroModule that was trained as the "
            f"architecture. {_LIVE}"
        )
    parts = zip(*(np.split(vector, np.cumsum(sizes)[:-1]) for vector in vectors), strict=True)
    return {
        name: [each.reshape(shape) for each in part] for (name, shape), part in zip(sites.items(), parts, strict=True)
    }


def read_list_points(reading: Reading) -> None:
    """Read the weights and biases of the AutoDelta parts in the state dict of an AutoGuideList."""
    for key, site in _sites_in_lists(reading.tensors()).items():
        if key in reading.used:
            continue
        if site.rpartition(".")[2] in ("weight", "bias"):
            reading.add(site, reading.take(key), [key])


def _sites_in_lists(keys: Collection[str]) -> dict[str, str]:
    """The site of each key that an AutoGuideList keeps beside those of its AutoNormal parts.

    A list numbers its parts, so "AutoGuideList.1.locs.b" shows that "AutoGuideList.0.a" is the site "a" of another.
    """
    guides = [match for key in keys if (match := GUIDE_KEY.fullmatch(key))]
    lists = set()
    for part in {match[1] or "" for match in guides}:
        while numbered := re.fullmatch(r"(.*\.|)\d+", part):  # lists may be nested
            lists.add(numbered[1])
            part = numbered[1].removesuffix(".")
    if not lists:
        return {}
    prefixes = "|".join(map(re.escape, sorted(lists, key=len, reverse=True)))
    # In a state dict the suffix tells a guide's keys from a model's. Only the flat vector has none.
    suffix = "_unconstrained" if guides[0][0].endswith("_unconstrained") else ""
    pattern = re.compile(rf"(?:{prefixes})\d+\.(?:(loc)|(.+){suffix})")
    matches = (pattern.fullmatch(key) for key in keys if not GUIDE_KEY.fullmatch(key))
    return {match[0]: match[1] or match[2] for match in matches if match}


def _read(stored: dict[str, tuple[np.ndarray, Instance]], variance: Callable[..., np.ndarray]) -> dict[str, Parameter]:
    parameters: dict[str, Parameter] = {}
    in_lists = _sites_in_lists(stored)
    for key, (value, constraint) in stored.items():
        guide = GUIDE_KEY.fullmatch(key)
        parameter: Parameter
        if guide is None:  # fitted as a point
            site = in_lists.get(key, key.removeprefix("AutoDelta."))
            if not (constraint.name.endswith("._Real") or site.endswith(("weight", "bias"))):  # such as the noise
                continue
            parameter = _unconstrained(key, value, constraint)
        else:
            partner = key[: guide.start(2)] + {"locs": "scales", "scales": "locs"}[guide[2]] + key[guide.end(2) :]
            if partner not in stored:
                raise FormatError(f"It has {key!r} but not {partner!r}. Save the whole param store.")
            if guide[2] == "scales":
                continue
            mean, (scale, bound) = _unconstrained(key, value, constraint), stored[partner]
            site, parameter = guide[3], stored_gaussian(mean, scale, partial(variance, constraint=bound), partner)
        if site in parameters:
            raise FormatError(f"It describes {site!r} twice. Call pyro.clear_param_store() before training a guide.")
        parameters[site] = parameter
    if not any(GUIDE_KEY.fullmatch(key) or key.startswith("AutoDelta.") for key in stored):
        raise FormatError(
            f"It has no keys like 'AutoNormal.locs.<site>', only {list(stored)[:4]}. "
            "Train with an AutoNormal guide, which keeps a mean and a scale for each site. For a hand-written guide, "
            "give pfp.from_torch a mapping of variances."
        )
    return parameters


def _entries(reading: Reading) -> dict[str, tuple[np.ndarray, Instance]]:
    bounds = {key: value for key, value in reading.entries.items() if isinstance(value, Instance)}
    constraints = (key for key, value in bounds.items() if ".constraints." in value.name)
    prefixes = {key.partition("constraints.")[0] for key in constraints if "constraints." in key}
    if len(prefixes) > 1:
        raise FormatError("It holds several param stores. Save one in a file.")
    entries = {}
    for prefix in prefixes:
        for key in reading.entries:
            if key.startswith(f"{prefix}params."):
                name = key.removeprefix(f"{prefix}params.")
                if (bound := f"{prefix}constraints.{name}") not in bounds:
                    raise FormatError(f"Its entry {name!r} is not a named tensor with a constraint.")
                entries[name] = reading.take(key), _entrywise(bounds[bound])
                reading.used.add(bound)
    return entries


def _formula(constraint: Instance) -> str:
    if constraint.name.endswith("._SoftplusPositive"):
        return SOFTPLUS
    return f"({lowest:g} + exp(u))²" if (lowest := constraint.state["lower_bound"]) else EXP


def _entrywise(constraint: Instance) -> Instance:
    """``constraints.independent`` only groups axes, and leaves each entry's transform as it is."""
    base = constraint.state.get("base_constraint")
    return base if constraint.name.endswith("._IndependentConstraint") and isinstance(base, Instance) else constraint


def _unconstrained(key: str, value: np.ndarray, constraint: Instance) -> np.ndarray:
    if not constraint.name.endswith("._Real"):
        raise FormatError(
            f"{key!r} has the constraint {constraint.name}, so it is no weight or bias of an AutoNormal guide. "
            "Other guides are not supported."
        )
    return value


def _constrained_scale(stored: np.ndarray, constraint: Instance) -> np.ndarray:
    """``torch.distributions.transform_to(constraint)(stored)``."""
    match constraint.name.rpartition(".")[2], constraint.state.get("lower_bound"):
        case "_SoftplusPositive", _:
            return np.logaddexp(0, stored)
        case "_GreaterThan" | "_GreaterThanEq", float(lowest) | int(lowest) if 0 <= lowest < 1e30:
            return lowest + np.exp(stored)
    raise FormatError(
        f"Its scales have the constraint {constraint.name}. The supported ones are softplus_positive, positive, "
        "and greater_than with a bound of zero or more."
    )
