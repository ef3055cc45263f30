"""The state of one import: a checkpoint's entries, and the parameters that were made of them so far."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pfplab.backend import Parameter
from pfplab.checks import as_array
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import FormatError
from pfplab.files.inert_pickle import Instance
from pfplab.files.tensor_files import ExtraState

STATISTICS = ("running_mean", "running_var")
#: What a plain layer stores.
ROLES = ("weight", "bias", *STATISTICS)

SOFTPLUS, EXP, LOG_VARIANCE, STD = "softplus(u)²", "exp(2u)", "exp(u)", "u²"
VARIANCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    SOFTPLUS: lambda stored: np.logaddexp(0, stored) ** 2,
    EXP: lambda stored: np.exp(2 * stored),
    LOG_VARIANCE: np.exp,
    STD: np.square,
}
_WRAPPERS = re.compile(r"^(?:(?:(?!ema|swa)\w*state_dict|model_state|state|model|module|net|network|_orig_mod)\.)+")


@dataclass
class Reading:
    """Each convention's reader takes the `entries` that it knows, and adds to `parameters`."""

    entries: dict[str, Any]
    #: The convention that the user named.
    asked: str | None = None
    #: Weights, biases and running statistics, under names such as "fc1.weight", and any other state of a module.
    parameters: dict[str, Any] = field(default_factory=dict)
    #: The formula of each convention that was used.
    conventions: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    #: The keys of parameters that a library stores whether or not its layer uses them.
    optional: dict[str, list[str]] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The random parameters that may belong to a Flipout or local-reparameterisation layer.
    maybe_local: set[str] = field(default_factory=set)
    #: Each parameter's name as the file has it, and the keys that it was read from.
    sources: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    #: What was read but is no part of the model's layers, by its name in the file.
    extras: dict[str, Parameter] = field(default_factory=dict)
    #: The keys of the extras.
    aside: set[str] = field(default_factory=set)
    #: A regressor's noise, as a standard deviation, where the file records it.
    noise: float | np.ndarray | None = None
    #: The name of a Laplace fit's likelihood.
    likelihood: str = ""

    @property
    def keeps_order(self) -> bool:
        """Whether the keys are in the order of saving. Sorted keys may have lost it."""
        keys = [key for key, value in self.entries.items() if isinstance(value, np.ndarray) and value.ndim]
        return keys != sorted(keys)

    def tensors(self) -> list[str]:
        """The keys of tensors, without a run's settings and an optimiser's state, which may have parameters' names."""
        groups = (re.match(r"(.*\.|)param_groups\.\d+\.", key) for key in self.entries)
        optimisers = tuple({group[1] + part for group in groups if group for part in ("state.", "param_groups.")})
        return [key for key, value in self.entries.items() if _is_tensor(value) and not key.startswith(optimisers)]

    def unread(self) -> list[str]:
        """The keys of the tensors that were neither used nor set aside."""
        return [key for key in self.tensors() if key not in self.used and key not in self.aside]

    def rank(self, key: str) -> int:
        """The number of a tensor's axes. An extra state, or a tensor that could not be read, counts as a vector."""
        return getattr(self.entries[key], "ndim", 1)

    def take(self, key: str) -> np.ndarray:
        """The finite numbers under `key`, in single or double precision."""
        return as_array(self.take_as_stored(key), repr(key))

    def take_as_stored(self, key: str) -> Any:
        """The value under `key`. A buffer may hold truth values, indices or infinity."""
        if key not in self.entries:
            raise FormatError(f"It lacks {key!r}. Save the whole state.")
        if isinstance(value := self.entries[key], Instance) or (
            isinstance(value, np.ndarray) and value.dtype.kind == "U"
        ):
            raise FormatError(f"{key!r} is no dense tensor of real numbers. Convert it with .to_dense().float().")
        self.used.add(key)
        return value

    def add(self, name: str, value: Parameter, keys: Sequence[str] = ()) -> None:
        """Add a parameter that was read from `keys`, or else from its own name."""
        own = unwrapped(name)
        if own in self.parameters:
            raise FormatError(f"It describes {own!r} twice. Save one model in a file.")
        self.parameters[own], self.sources[own] = value, (name, list(keys or [name]))

    def wrapper(self, name: str) -> str:
        """The usual keys, such as "state_dict.", under which a parameter lay."""
        found = _WRAPPERS.match(self.sources[name][0].replace("$$$", "."))
        return found[0] if found else ""

    def set_aside(self, name: str) -> None:
        """Move a parameter to the `extras`."""
        source, keys = self.sources.pop(name)
        self.extras[source] = self.parameters.pop(name)
        self.optional.pop(name, None)
        self.maybe_local.discard(name)
        self.used -= set(keys)
        self.aside |= set(keys)

    def rename(self, names: dict[str, str]) -> None:
        """Give some parameters new `names`."""
        self.maybe_local = {names.get(name, name) for name in self.maybe_local}
        for table in (self.parameters, self.optional, self.sources):
            renamed: dict[str, Any] = {names.get(name, name): value for name, value in table.items()}
            table.clear()
            table.update(renamed)

    def add_gaussian(self, name: str, mean_key: str, scale_key: str, formula: str) -> None:
        mean, scale = self.take(mean_key), self.take(scale_key)
        if formula == STD and (scale < 0).any():
            raise FormatError(f"{scale_key!r} has negative entries, so it is no standard deviation.")
        self.add(name, stored_gaussian(mean, scale, VARIANCES[formula], scale_key), (mean_key, scale_key))

    def warn(self, note: str) -> None:
        """Add a note that is also issued as a Python warning."""
        self.warnings.append(note)

    def drop(self, name: str) -> None:
        """Leave out an optional parameter."""
        del self.parameters[name]
        self.used -= set(self.optional[name])


def _is_tensor(value: Any) -> bool:
    """One that could not be read counts too, so that a layer is refused and not skipped."""
    if isinstance(value, Instance):
        return "._rebuild" in value.name or "._reconstruct" in value.name
    return isinstance(value, np.ndarray | ExtraState)


def stored_gaussian(mean: np.ndarray, scale: np.ndarray, variance: Callable[..., np.ndarray], key: str) -> Gaussian:
    """The Gaussian whose variance is ``variance(scale)``, computed in float64. Errors name the scale's `key`."""
    if scale.shape != mean.shape:
        raise FormatError(f"{key!r} has shape {scale.shape}, but its mean has shape {mean.shape}.")
    with np.errstate(over="ignore"):
        var = variance(scale.astype(np.float64)).astype(mean.dtype)
    return Gaussian(mean, as_array(var, f"The variance from {key!r}"))


def unwrapped(name: str) -> str:
    """`name` without the prefixes that training loops, DataParallel and torch.compile add.

    Pyro puts "$$$" between the name of a plain module and those of its parameters.
    """
    return _WRAPPERS.sub("", name.replace("$$$", ".")).replace("._orig_mod.", ".")


def natural(name: str) -> str:
    """A sort key that puts fc2 before fc10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
