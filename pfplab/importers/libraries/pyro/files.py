"""Pyro's files: param stores, which keep each unconstrained value with its constraint, and guides' state dicts."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from pfplab.backend import Parameter
from pfplab.errors import FormatError, InputError
from pfplab.files.inert_pickle import Instance
from pfplab.importers.libraries import flat
from pfplab.importers.libraries.bayesian_layers import LAYER_KEY
from pfplab.importers.libraries.pyro.other_guides import GUIDE_KEY, refuse_other_guides, which_guide
from pfplab.importers.libraries.reading import KeyPair, Reading, ends_in, unwrapped
from pfplab.importers.libraries.scales import LOG_STD, LOG_VARIANCE, SOFTPLUS, STD, ScaleRule

#: What a guide's scales mean where the file does not record their constraint. "published" is the PFP library's reading.
SCALES = {"pyro": SOFTPLUS, "pyro-exp": LOG_STD, "published": LOG_VARIANCE, "std": STD}

_USE_LIVE = "Or load it in Pyro, and use pfp.from_torch(module, posterior=guide)."
_SUFFIX = "_unconstrained"  # a state dict's keys have it, and a param store's do not

_Store = dict[str, tuple[np.ndarray, Instance]]


def read_named(reading: Reading) -> None:
    """Read a param store, or else a guide's state dict."""
    store = _param_store(reading)
    reading.pyro_params = {name: value for name, (value, _) in store.items()}
    tensors = (key for key in reading.tensors() if reading.rank(key) or not ends_in(key, "loc"))  # a setting
    keys = dict.fromkeys(key for key in tensors if not reading.is_other_state(key))
    refuse_other_guides(store or keys)
    if store:
        reading.aside.update(*_flat_pairs(keys, f"scale{_SUFFIX}"))  # the guide's state dict beside its store
        _read_store(reading, store)
    _read_state_dict(reading, set() if store else _unflatten_state_dict(reading, keys) | _auto_normals(reading, keys))
    for key, site in _sites_in_lists(reading.tensors()).items():  # the AutoDelta parts of an AutoGuideList
        if key not in reading.used and ends_in(site, "weight", "bias"):
            reading.add(site, reading.take(key), [key])


def _param_store(reading: Reading) -> _Store:
    """Each unconstrained value of a param store with its constraint, if the file has a store."""
    bounds = {key: value for key, value in reading.entries.items() if isinstance(value, Instance)}
    constraints = (key for key, value in bounds.items() if ".constraints." in value.name)
    prefixes = {key.partition("constraints.")[0] for key in constraints if "constraints." in key}
    if len(prefixes) > 1:
        raise FormatError("It holds several param stores. Save one in a file.")
    store = {}
    for prefix in prefixes:
        for key in (key for key in reading.entries if key.startswith(f"{prefix}params.")):
            name = key.removeprefix(f"{prefix}params.")
            if (bound := f"{prefix}constraints.{name}") not in bounds:
                raise FormatError(f"Its entry {name!r} is not a named tensor with a constraint.")
            store[name] = reading.take(key), _entrywise(bounds[bound])
            reading.used.add(bound)
    return store


def _read_store(reading: Reading, store: _Store) -> None:
    """As Pyro itself samples it, or on request as the published PFP library does."""
    if reading.asked is None:
        _refuse_messengers(store)
    for loc, scale in _flat_pairs(store.keys() - {"loc"}, "scale"):  # a bare "loc" is the model's own pyro.param
        (means, real), (scales, bound) = store.pop(loc), store.pop(scale)
        parts = _unflattened(reading, store, loc, means, scales)
        store |= {key: (part, real if kind == "locs" else bound) for kind, key, part in parts}
    parameters, in_lists, formulas = dict[str, Parameter](), _sites_in_lists(store), list[str]()
    for key, (value, constraint) in store.items():
        parameter: Parameter
        if (guide := GUIDE_KEY.fullmatch(key)) is None:  # fitted as a point
            site = in_lists.get(key, key.removeprefix("AutoDelta."))
            if not (constraint.name.endswith("._Real") or site.endswith(("weight", "bias"))):  # such as the noise
                continue
            parameter = _real(key, value, constraint)
        else:
            site, (means_key, scales_key) = guide[3], _pair_keys(guide)
            if lacking := {means_key, scales_key} - store.keys():
                raise FormatError(f"It has {key!r} but not {lacking.pop()!r}. Save the whole param store.")
            if key == scales_key:
                continue
            mean, (stored, bound) = _real(key, value, constraint), store[scales_key]
            meaning = SCALES["published"] if reading.asked == "published" else _scale_of(bound)
            parameter = meaning.gaussian(mean, stored, scales_key)
            formulas.append(meaning.formula)
        if site in parameters:
            raise FormatError(f"It describes {site!r} twice. Call pyro.clear_param_store() before training a guide.")
        parameters[site] = parameter
    if not any(GUIDE_KEY.fullmatch(key) or key.startswith("AutoDelta.") for key in store):
        raise FormatError(
            f"It has no keys like 'AutoNormal.locs.<site>', only {list(store)[:4]}. "
            "Train with an AutoNormal guide, which keeps a mean and a scale for each site. For a hand-written guide, "
            "give pfp.from_torch a mapping of variances."
        )
    formula = LOG_VARIANCE.formula if reading.asked == "published" else " and ".join(dict.fromkeys(formulas))
    is_as_asked = reading.asked in SCALES and formula == SCALES[reading.asked].formula
    reading.conventions[str(reading.asked) if is_as_asked else "pyro"] = formula
    for site, parameter in parameters.items():
        reading.add(site, parameter, [key for key in reading.used if key.endswith(f".{site}")])


def _read_state_dict(reading: Reading, auto_normals: Collection[str]) -> None:
    """Unless the user names a convention, only keys with a prefix among the `auto_normals` are read as AutoNormal's."""
    from_store, seen = set(reading.parameters), set[str]()
    keys = dict.fromkeys(key for key in reading.unread() if not reading.is_other_state(key))
    for key in keys:
        if key in seen or LAYER_KEY.fullmatch(key) or not (guide := GUIDE_KEY.fullmatch(key)):
            continue
        # Without the suffix the keys are a param store's, whose scales come constrained or not as it is asked.
        (mean, scale), has_suffix = _pair_keys(guide), key.endswith(_SUFFIX)
        if not (has_suffix or (mean in keys and scale in keys)):  # such as a list named "scales"
            continue
        pair = KeyPair(guide[3].removesuffix(_SUFFIX), [mean], [scale], SCALES, has_suffix).among(keys, key)
        seen |= {mean, scale}
        if unwrapped(pair.name) in from_store:  # the guide's state dict beside its store
            reading.aside |= {mean, scale}
            continue
        if has_suffix and reading.asked not in pair.conventions:
            if key[: guide.start(2)] not in auto_normals:
                raise which_guide(scale, is_store=False)
            if "pyro" not in reading.conventions:
                reading.notes.append(
                    "A guide's state dict does not record its constraint. Assumed softplus, as in Pyro 1.7 and later; "
                    "for an older guide, choose the convention 'pyro-exp'."
                )
        reading.add_pair(pair)


def _pair_keys(guide: re.Match[str]) -> list[str]:
    """The keys of the mean and the scale, from a match of either."""
    return [f"{guide[0][: guide.start(2)]}{kind}.{guide[3]}" for kind in ("locs", "scales")]


def _refuse_messengers(store: _Store) -> None:
    """Ask which guide it is if `positive` scales have no class name or list index in their key, as in a messenger."""
    for key, (_, bound) in store.items():
        guide = GUIDE_KEY.fullmatch(key)
        is_positive = bound.name.endswith("._GreaterThan") and bound.state.get("lower_bound") == 0
        if guide and guide[2] == "scales" and is_positive and not re.search(r"(^|\.)[A-Z\d]\w*$", guide[1] or ""):
            raise which_guide(key, is_store=True)


def _auto_normals(reading: Reading, keys: Collection[str]) -> set[str]:
    """The prefixes that are surely an AutoNormal's: an optimiser's state names the class, or it is in a guide list."""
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
        raise FormatError(f"It holds several flat guides, which do not record their sites. {_USE_LIVE}")
    return pairs


def _unflatten_state_dict(reading: Reading, keys: Collection[str]) -> set[str]:
    """Rewrite the state dict of an AutoDiagonalNormal as that of an AutoNormal, and return the prefix of its keys."""
    pairs = _flat_pairs(keys, f"scale{_SUFFIX}")
    for loc, scale in pairs:
        parts = _unflattened(reading, reading.entries, loc, reading.take(loc), reading.take(scale))
        reading.entries |= {key + _SUFFIX: part for _, key, part in parts}
    return {loc.removesuffix("loc") for loc, _ in pairs}


def _unflattened(reading: Reading, keys: Collection[str], loc: str, *vectors: np.ndarray) -> list[tuple[str, str, Any]]:
    """AutoDiagonalNormal's means and scales as AutoNormal's entries, for each site that no other of the `keys` has."""
    if reading.site_layout is None:
        reading.warn(
            "AutoDiagonalNormal does not record the order of its sites. Assumed that the model samples the "
            "architecture's parameters in their own order; in another, they are misplaced. "
            "Give the PyroModule to settle it."
        )
    covered = {match[3] for key in keys if (match := GUIDE_KEY.fullmatch(key))} | {*_sites_in_lists(keys).values()}
    covered = {site.removesuffix(_SUFFIX) for site in covered}
    layout = reading.site_layout() if reading.site_layout else reading.layout
    sites = {name: shape for name, shape in layout.items() if not any(ends_in(site, name) for site in covered)}
    if not sites or any(vector.shape != (flat.size_of(sites),) for vector in vectors):
        raise InputError(
            f"It is of an AutoDiagonalNormal, whose {vectors[0].size:,} entries do not record their sites, and the "
            f"architecture shows {flat.size_of(sites) or 'none'}. Give the PyroModule that was trained as the "
            f"architecture. {_USE_LIVE}"
        )
    parts = dict(zip(("locs", "scales"), (flat.split(vector, sites) for vector in vectors), strict=True))
    return [(kind, f"{loc.removesuffix('loc')}{kind}.{site}", parts[kind][site]) for site in sites for kind in parts]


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
    suffix = _SUFFIX if guides[0][0].endswith(_SUFFIX) else ""
    pattern = re.compile(rf"(?:{prefixes})\d+\.(?:(loc)|(.+){suffix})")
    matches = (pattern.fullmatch(key) for key in keys if not GUIDE_KEY.fullmatch(key))
    return {match[0]: match[1] or match[2] for match in matches if match}


def _entrywise(constraint: Instance) -> Instance:
    """``constraints.independent`` only groups axes, and leaves each entry's transform as it is."""
    base = constraint.state.get("base_constraint")
    return base if constraint.name.endswith("._IndependentConstraint") and isinstance(base, Instance) else constraint


def _real(key: str, value: np.ndarray, constraint: Instance) -> np.ndarray:
    if not constraint.name.endswith("._Real"):
        raise FormatError(
            f"{key!r} has the constraint {constraint.name}, so it is no weight or bias of an AutoNormal guide. "
            "Other guides are not supported."
        )
    return value


def _scale_of(constraint: Instance) -> ScaleRule:
    """The standard deviation is ``torch.distributions.transform_to(constraint)(u)``."""
    match constraint.name.rpartition(".")[2], constraint.state.get("lower_bound"):
        case "_SoftplusPositive", _:
            return SOFTPLUS
        case "_GreaterThan" | "_GreaterThanEq", float(lowest) | int(lowest) if 0 <= lowest < 1e30:
            formula = f"({lowest:g} + exp(u))²" if lowest else LOG_STD.formula
            return ScaleRule(formula, lambda u: (lowest + np.exp(u)) ** 2)
    raise FormatError(
        f"Its scales have the constraint {constraint.name}. The supported ones are softplus_positive, positive, "
        "and greater_than with a bound of zero or more."
    )
