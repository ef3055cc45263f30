"""A torch module as the architecture: a copy takes a checkpoint's parameters by name, and is traced.

Importing this loads torch.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from pfplab.distributions import Correlated, Gaussian
from pfplab.distributions.base import Distribution, mean_of
from pfplab.errors import InputError
from pfplab.files.inert_pickle import Instance, is_replaced
from pfplab.files.tensor_files import EXTRA_STATE, ExtraState
from pfplab.importers.libraries import LIBRARIES
from pfplab.importers.libraries.bayesian_layers import find_pairs
from pfplab.importers.libraries.posterior import as_numpy, sampled_names
from pfplab.importers.libraries.reading import ROLES, KeyPair, Reading, ends_in, unwrapped
from pfplab.importers.tracing.modules import working_copy

# What a Bayesian layer keeps beside its posterior: its last noise, its prior, and a bias that is switched off.
_LAYER_BOOKKEEPING = re.compile(r"(^|[._])(eps|prior|mu|rho|sigma)([._]|$)")


class ModuleSlots(NamedTuple):
    """What a module takes from a checkpoint.

    Attributes
    ----------
    pairs : list of KeyPair
        The parameters of Bayesian layers.
    points : list of str
        The weights, biases and running statistics of plain layers.
    others : list of str
        Any other state, such as a buffer with the input's mean, a mask, or what ``set_extra_state`` takes.
    unset : list of str
        The buffers that are None or not persistent. They are taken if the file has them.
    sampled : list of str
        The weights and biases that are a ``PyroSample``.
    """

    pairs: list[KeyPair]
    points: list[str]
    others: list[str]
    unset: list[str]
    sampled: list[str]

    @classmethod
    def of(cls, module: Any, stand_ins: Collection[type] = ()) -> "ModuleSlots":
        """A submodule of a class in `stand_ins` takes its state as stored, even if its keys look like a library's."""
        state, parts = module.state_dict(), module.named_modules()
        own = tuple(f"{name}.".lstrip(".") for name, part in parts if isinstance(part, tuple(stand_ins)))
        known = dict.fromkeys(key for key in state if not key.startswith(own) and _has_axes(state[key]))
        pairs = [pair for pair, _ in find_pairs(known) if not _is_switched_off(module, pair.name)]
        points = [key for key in state if key.rpartition(".")[2] in ROLES]
        bayesian = tuple(pair.name.removesuffix(pair.name.rpartition(".")[2]) for pair in pairs)

        def is_other(key: str) -> bool:
            owner, _, name = key.rpartition(".")
            if name == EXTRA_STATE:
                return type(module.get_submodule(owner)).set_extra_state is not torch.nn.Module.set_extra_state
            fields = (key.removeprefix(layer) for layer in bayesian if key.startswith(layer))
            is_posterior = any(key in pair.means + pair.scales for pair in pairs)
            is_bookkeeping = name == "num_batches_tracked" or any(map(_LAYER_BOOKKEEPING.search, fields))
            return not (name in ROLES or is_posterior or is_bookkeeping)

        buffers = [f"{name}.{field}".lstrip(".") for name, part in module.named_modules() for field in part._buffers]
        unset = [key for key in buffers if key not in state and is_other(key)]
        sampled = [name for name in sampled_names(module) if name.endswith(("weight", "bias"))]
        return cls(pairs, points, [*filter(is_other, state)], unset, sampled)

    @property
    def names(self) -> set[str]:
        pairs = (pair.name for pair in self.pairs)
        return {*map(unwrapped, (*pairs, *self.points, *self.others, *self.unset, *self.sampled))}


def _has_axes(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0


def fill_module(module: Any, slots: ModuleSlots, reading: Reading) -> tuple[Any, dict[str, Any]]:
    """A copy of `module` with the state that was read, and the posterior of its plain layers. Its modes are kept."""
    module = working_copy(module, {})
    state, (pairs, points, others, unset, sampled) = module.state_dict(), slots
    left, variances = dict(reading.parameters), dict[str, Any]()
    for name, values in (reading.pyro_params or {}).items():  # a PyroParam, which the store names without the suffix
        for key in (key for key in others if ends_in(f"{name}_unconstrained", key)):
            left.pop(unwrapped(name), None)
            left[unwrapped(key)] = values

    def take(name: str, key: str | None = None) -> Any:
        if unwrapped(name) not in left:
            raise InputError(f"It lacks the module's {name!r}. It has {list(reading.parameters)[:6]}.")
        value = left.pop(unwrapped(name))
        if key and value.shape != tuple(state[key].shape):
            raise InputError(f"Its {name!r} has shape {value.shape}, but the module's has {tuple(state[key].shape)}.")
        return value

    def write(keys: list[str], values: np.ndarray) -> None:
        for key in keys:
            state[key].copy_(_as_tensor(values))

    for pair in pairs:
        value = take(pair.name, pair.means[0])
        if isinstance(value, Correlated):
            raise InputError(f"Its {pair.name!r} is correlated, but the module's is not. Give it a plain layer there.")
        if not isinstance(value, Gaussian):
            raise InputError(f"It has no posterior for {pair.name!r}, which is random in the module.")
        write(pair.means, value.mean)
        write(pair.scales, next(iter(pair.conventions.values())).stored(value.var))
    partial = any(library.may_be_partial and reading.conventions.keys() & library.conventions for library in LIBRARIES)
    lacking = [key for key in points + others if partial and unwrapped(key) not in left]
    if lacking:
        reading.warn(f"The file lacks {', '.join(lacking)}. The module's own values were taken, so it must be trained.")
        reading.parameters |= {unwrapped(key): as_numpy(state[key]) for key in lacking if key in points}
    for key in (key for key in points + others + unset if key not in lacking):
        owner, _, field = key.rpartition(".")
        if field == EXTRA_STATE:
            _set_extra_state(module.get_submodule(owner), key, take(key))
        elif key in state:
            write([key], mean_of(value := take(key, key)))
            if isinstance(value, Distribution):
                variances[key] = value.var if isinstance(value, Gaussian) else value
        elif unwrapped(key) in left:
            setattr(module.get_submodule(owner), field, _as_tensor(mean_of(take(key))))
    for name in sampled:
        value = take(name)
        variances[name] = value if isinstance(value, Distribution) else Gaussian(value, 0.0)
    for name in left:
        reading.drop(name, f"Its {name!r} has no place in the module. Give the architecture that was trained.")
    return module, variances


def _as_tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("=")))


def _set_extra_state(module: Any, key: str, stored: ExtraState) -> None:
    remedy = "Load the state dict in PyTorch, and use pfp.from_torch."

    def rebuilt(value: Any) -> Any:
        if isinstance(value, Instance) or callable(value) or (isinstance(value, dict) and any(map(is_replaced, value))):
            raise InputError(f"Its {key!r} holds more than tensors, numbers, text, lists and dicts. {remedy}")
        if isinstance(value, dict):
            return {name: rebuilt(entry) for name, entry in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(rebuilt, value))
        return _as_tensor(value) if isinstance(value, np.ndarray) else value

    content = rebuilt(stored.content)
    try:
        module.set_extra_state(content)
    except Exception as error:
        raise InputError(f"The module's set_extra_state fails on its {key!r}: {error!r}. {remedy}") from error


def _is_switched_off(module: Any, name: str) -> bool:
    layer, _, role = name.rpartition(".")
    return role == "bias" and getattr(module.get_submodule(layer), "bias", None) is False
