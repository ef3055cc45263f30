"""State dicts that keep a mean and a scale for each parameter, in the spelling of each library."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from pfplab.errors import FormatError, InputError
from pfplab.importers.libraries.pyro.guides import which_guide
from pfplab.importers.libraries.reading import EXP, LOG_VARIANCE, ROLES, SOFTPLUS, STD, Reading, unwrapped

FORMULAS = {
    "pyro": SOFTPLUS,
    "pyro-exp": EXP,
    "published": LOG_VARIANCE,
    "bayesian-torch": SOFTPLUS,
    "blitz": SOFTPLUS,
    "torchbnn": EXP,
    "torch-uncertainty": SOFTPLUS,
    "pytorch-bayesiancnn": SOFTPLUS,
    "std": STD,
}

_LAYER_KEY = re.compile(
    r"(.*\.|)(?:(?:mu|rho)_(weight|kernel|bias)|(weight|bias|W)_(?:mu|rho|sigma|log_sigma|sampler\.mu|sampler\.rho))"
)
_GUIDE_KEY = re.compile(r"(.*?\.|)(?:locs|scales)\.(.+?)(_unconstrained|)")


class Site(NamedTuple):
    """One random parameter. Where a value has several keys, the library samples from the first."""

    name: str
    means: list[str]
    scales: list[str]
    #: The conventions that name keys this way. `certain` says that it is the first of them.
    candidates: tuple[str, ...]
    certain: bool


def find_sites(keys: Collection[str]) -> Iterator[Site]:
    """The random parameters among `keys`, in their order."""
    seen: set[str] = set()
    for key in keys:
        if key in seen:
            continue
        if match := _LAYER_KEY.fullmatch(key):
            site = _layer_site(keys, match[1], match[2] or match[3], prefixed=bool(match[2]))
        elif match := _GUIDE_KEY.fullmatch(key):
            means, scales = ([f"{match[1]}{kind}.{match[2]}{match[3]}"] for kind in ("locs", "scales"))
            if not (match[3] or (means[0] in keys and scales[0] in keys)):  # such as a list named "scales"
                continue
            site = Site(match[2], means, scales, ("pyro", "pyro-exp", "published", "std"), certain=False)
        else:
            continue
        means, scales = ([name for name in names if name in keys] for names in (site.means, site.scales))
        if not (means and scales):
            lacking = (site.scales if means else site.means)[-1]
            raise FormatError(f"It has {key!r} but not {lacking!r}, so it follows no known convention.")
        seen.update(means, scales)
        yield site._replace(means=means, scales=scales)


def _layer_site(keys: Collection[str], layer: str, role: str, prefixed: bool) -> Site:
    if prefixed:
        name = layer + role.replace("kernel", "weight")
        return Site(name, [f"{layer}mu_{role}"], [f"{layer}rho_{role}"], ("bayesian-torch",), True)
    if f"{layer}W_rho" in keys:
        means, scales = ([f"{layer}{role}_{part}"] for part in ("mu", "rho"))
        return Site(layer + role.replace("W", "weight"), means, scales, ("pytorch-bayesiancnn", "blitz"), True)
    name = layer + role
    if f"{name}_log_sigma" in keys:
        return Site(name, [f"{name}_mu"], [f"{name}_log_sigma"], ("torchbnn",), True)
    means, rho = [f"{name}_sampler.mu", f"{name}_mu"], f"{name}_sampler.rho"
    if f"{name}_rho" in keys or f"{name}_sampler.eps_w" in keys:
        return Site(name, means, [rho, f"{name}_rho"], ("blitz",), rho in keys or f"{name}_sampler.eps_w" in keys)
    return Site(name, means, [rho, f"{name}_sigma"], ("torch-uncertainty", "std"), rho in keys)


def read_sites(reading: Reading, others: Collection[str], known_guides: Collection[str]) -> None:
    """Read every mean with its scale, except for keys that end in one of the `others`.

    `known_guides` are the prefixes of keys that are known to be of an AutoNormal or an AutoDiagonalNormal.
    """
    from_store, endings = set(reading.parameters), tuple(f".{name}" for name in others)
    keys = [key for key in reading.unread() if not f".{key}".endswith(endings)]
    for site in find_sites(dict.fromkeys(_without_settings(reading, keys))):
        if unwrapped(site.name) in from_store and "pyro" in site.candidates:  # the guide's state dict beside its store
            reading.aside.update(site.means, site.scales)
            continue
        # Without the suffix the keys are a param store's, whose scales come constrained or not as it is asked.
        if site.scales[0].endswith("_unconstrained") and reading.asked not in site.candidates:
            site = _of_auto_normal(reading, site, known_guides)
        convention = _choose(site, reading.asked)
        reading.conventions[convention] = FORMULAS[convention]
        reading.add_gaussian(site.name, site.means[0], site.scales[0], FORMULAS[convention])
        for first, *copies in (site.means, site.scales):
            for copy in copies:
                reading.used.add(copy)
                reading.sources[unwrapped(site.name)][1].append(copy)
                if not np.array_equal(reading.entries[first], reading.entries[copy]):
                    reading.conflicts.append(f"{copy} differs from {first}, which the library samples and was taken.")
        name = unwrapped(site.name)
        # bayesian-torch has the same keys with and without Flipout, and ambiguous keys may be any library's.
        if {"bayesian-torch", "pytorch-bayesiancnn"} & {*site.candidates} or not (
            site.certain or "pyro" in site.candidates
        ):
            reading.maybe_local.add(name)
        weight = reading.parameters.get(name.removesuffix("bias") + "weight")
        if site.candidates[0] == "blitz" and weight is not None and len(weight.shape) == 2:
            reading.optional[name] = site.means + site.scales


def _without_settings(reading: Reading, keys: list[str]) -> list[str]:
    """Leave out a setting such as a prior's "weight_sigma": one number, or a vector that is all of its "layer"."""
    layers = {key: match[1] for key in keys if (match := _LAYER_KEY.fullmatch(key))}
    counts = Counter(layers.values())
    return [key for key in keys if key not in layers or reading.rank(key) > (counts[layers[key]] == 1)]


def _of_auto_normal(reading: Reading, site: Site, known_guides: Collection[str]) -> Site:
    """A guide's state dict is read as AutoNormal's only where something else in the file shows that it is."""
    if site.scales[0].removesuffix(f"scales.{site.name}_unconstrained") not in known_guides:
        raise which_guide(site.scales[0], is_store=False)
    if "pyro" not in reading.conventions:
        reading.notes.append(
            "A guide's state dict does not record its constraint. Assumed softplus, as in Pyro 1.7 and later; "
            "for an older guide, choose the convention 'pyro-exp'."
        )
    return site._replace(certain=True)


def read_points(reading: Reading, others: Collection[str]) -> None:
    """Read the weights, biases and running statistics of plain layers, and keys that end in one of the `others`."""
    random, keys = set(reading.parameters), reading.unread()
    wrapped = {unwrapped(key) for key in keys if unwrapped(key) != key}  # of "model.mask" and "mask", the first counts
    endings = tuple(f".{name}" for name in others)
    for key in keys:
        if unwrapped(key) in random or key in wrapped:
            continue
        if f".{key}".endswith(endings):
            reading.add(key, reading.take_as_stored(key))
        elif key.rpartition(".")[2] in ROLES and reading.rank(key):
            reading.add(key, reading.take(key))


def _choose(site: Site, asked: str | None) -> str:
    if asked in site.candidates:
        return str(asked)
    if site.certain:  # in a mix of libraries, the user's choice is for the doubtful layers
        return site.candidates[0]
    choices = " or ".join(f"{name!r} for {FORMULAS[name]}" for name in site.candidates)
    raise InputError(
        f"The key {site.scales[0]!r} does not show how its value u becomes a variance. "
        f"Name the convention: {choices}. For another formula, give pfp.from_torch a mapping of variances."
    )
