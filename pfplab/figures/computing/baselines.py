"""Baselines, such as a deep ensemble or MC dropout, given as stored logits or as a function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pfplab.checks import as_array, as_choice
from pfplab.chunks import chunks
from pfplab.covariance import COVARIANCES
from pfplab.errors import InputError
from pfplab.figures.computing.data import sample_rows
from pfplab.figures.computing.roles import ROLES, DataByRole
from pfplab.network.memory import digest

_RESERVED = ("PFP", "Diagonal PFP", "Sampling", *COVARIANCES)
_BATCH = 500
_PROBE = 3


class StoredBaseline:
    """Logits for whole data sets, in those sets' own order."""

    def __init__(self, name: str, arrays: Mapping[str, Any], sets: DataByRole, classes: int) -> None:
        self._logits = {}
        for role, logits in arrays.items():
            data = sets.for_baseline(as_choice(role, ROLES, f"Each role of the baseline {name!r}"), stored=True)
            remedy = f"Give a row for each example of {data.name}, in its own order."
            if data.total and data.total > len(data):
                remedy += f" The study has {len(data):,} of its {data.total:,}; a Dataset or a function avoids that."
            self._logits[role] = _as_logits(logits, f"The {role} array of {name!r}", (len(data), classes), remedy)
        if len(members := {len(logits) for logits in self._logits.values()}) != 1:
            raise InputError(f"{name!r} needs logits with one number of members in all roles, but has {[*members]}.")

    def of_sample(self, role: str, n: int, seed: int) -> np.ndarray | None:
        """The logits of ``Dataset.sample(n, seed)``, if there are any."""
        logits = self._logits.get(role)
        return None if logits is None else logits[:, sample_rows(logits.shape[1], n, seed)]


class FunctionBaseline:
    """A function from inputs to logits. It may be random, so its answers are kept for all figures to share."""

    def __init__(self, name: str, function: Callable[[np.ndarray], Any], sets: DataByRole, classes: int) -> None:
        self._name, self._function, self._sets, self._classes = name, function, sets, classes
        self._answers: dict[str, np.ndarray] = {}
        probe = sets.for_baseline("familiar", stored=False).x[:_PROBE]
        self._members = len(self._call(probe))  # fail now, and not after minutes of work

    def of_sample(self, role: str, n: int, seed: int) -> np.ndarray:
        """The logits of ``Dataset.sample(n, seed)``."""
        return self(self._sets.for_baseline(role, stored=False).sample(n, seed).x)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if (key := digest(x)) not in self._answers:
            parts = [self._call(x[rows]) for rows in chunks(len(x), _BATCH)]
            if other := {len(part) for part in parts} - {self._members}:
                raise InputError(f"{self._name!r} returned {self._members} members, and then {other.pop()}.")
            self._answers[key] = np.concatenate(parts, axis=1)
        return self._answers[key]

    def _call(self, x: np.ndarray) -> np.ndarray:
        what, remedy = f"The result of {self._name!r}", f"It was given a batch of shape {x.shape}."
        return _as_logits(self._function(x.copy()), what, (len(x), self._classes), remedy)


Baseline = StoredBaseline | FunctionBaseline


def as_baselines(baselines: Any, sets: DataByRole, classes: int) -> dict[str, Baseline]:
    """The `baselines` of a `Study`, checked against its data."""
    if not isinstance(baselines, Mapping):
        raise InputError(
            "baselines must map names to logits or to functions, as in {'Ensemble': logits}, "
            f"but is {type(baselines).__name__}."
        )
    found: dict[str, Baseline] = {}
    for name, given in baselines.items():
        if not isinstance(name, str) or not name.strip() or name in (*_RESERVED, *ROLES):
            raise InputError(f"A baseline needs a name of its own, as in {{'Ensemble': logits}}, but has {name!r}.")
        if callable(given):
            found[name] = FunctionBaseline(name, given, sets, classes)
        else:
            by_role = given if isinstance(given, Mapping) else {"familiar": given}
            found[name] = StoredBaseline(name, by_role, sets, classes)
    return found


def _as_logits(value: Any, what: str, shape: tuple[int, int], remedy: str) -> np.ndarray:
    """A copy of shape (members, examples, classes)."""
    logits = as_array(value, what)
    if logits.ndim not in (2, 3) or logits.shape[-2:] != shape or not logits.size:
        raise InputError(
            f"{what} must have shape (members, {shape[0]}, {shape[1]}) or {shape}, but has {logits.shape}. {remedy}"
        )
    if logits.min() >= 0 and np.allclose(logits.sum(axis=-1), 1, atol=1e-3):
        raise InputError(f"{what} sums to one, so it holds probabilities. Pass logits, or np.log(probabilities).")
    return np.array(logits, ndmin=3)
