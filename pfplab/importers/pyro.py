"""Pyro param stores, which hold each parameter unconstrained, beside its constraint."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab.backend import Parameter
from pfplab.checks import as_array
from pfplab.errors import FormatError
from pfplab.formats.inert_pickle import Instance
from pfplab.gaussian import Gaussian

_GUIDE_KEY = re.compile(r"(?:(.*?)\.)?(locs|scales)\.(.+)")

Variance = Callable[[np.ndarray, Instance], np.ndarray]


def read_as_declared(store: Any) -> dict[str, Parameter]:
    """The parameters as Pyro itself samples them."""
    return _read(store, lambda stored, constraint: _constrained_scale(stored, constraint) ** 2)


def read_as_published(store: Any) -> dict[str, Parameter]:
    """The parameters as the published PFP library reads them: the stored scale as a log-variance."""
    return _read(store, lambda stored, _: np.exp(stored))


def _read(store: Any, variance: Variance) -> dict[str, Parameter]:
    stored = _entries(store)
    parameters: dict[str, Parameter] = {}
    for key, (value, constraint) in stored.items():
        guide = _GUIDE_KEY.fullmatch(key)
        parameter: Parameter
        if guide is None:  # fitted as a point; pyro.module puts "$$$" after a module's name
            site, parameter = key.replace("$$$", "."), _unconstrained(key, value, constraint)
        else:
            partner = key[: guide.start(2)] + {"locs": "scales", "scales": "locs"}[guide[2]] + key[guide.end(2) :]
            if partner not in stored:
                raise FormatError(f"It has {key!r} but not {partner!r}. Save the whole param store.")
            if guide[2] == "scales":
                continue
            mean, (scale, bound) = _unconstrained(key, value, constraint), stored[partner]
            if scale.shape != mean.shape:
                raise FormatError(f"{partner!r} has shape {scale.shape}, but its mean has shape {mean.shape}.")
            with np.errstate(over="ignore"):
                var = variance(scale.astype(np.float64), bound).astype(mean.dtype)
            site, parameter = guide[3], Gaussian(mean, as_array(var, f"The variance from {partner!r}"))
        if site in parameters:
            raise FormatError(f"It describes {site!r} twice. Call pyro.clear_param_store() before training a guide.")
        parameters[site] = parameter
    if not any(isinstance(parameter, Gaussian) for parameter in parameters.values()):
        raise FormatError(
            f"It has no keys like 'AutoNormal.locs.<site>', only {list(stored)[:4]}. "
            "Train with an AutoNormal guide, which keeps a mean and a scale for each site."
        )
    return parameters


def _entries(store: Any) -> dict[str, tuple[np.ndarray, Instance]]:
    match store:
        case {"params": dict(params), "constraints": dict(constraints)}:
            entries = {}
            for key, value in params.items():
                constraint = constraints.get(key)
                if not (isinstance(key, str) and isinstance(value, np.ndarray) and isinstance(constraint, Instance)):
                    raise FormatError(f"Its entry {key!r} is not a named tensor with a constraint.")
                entries[key] = as_array(value, repr(key)), _entrywise(constraint)
            return entries
    raise FormatError(
        "It is not a Pyro param store: it has no 'params' and 'constraints'. "
        "Write one with pyro.get_param_store().save(path)."
    )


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
