"""Live Pyro modules, whose parameters the global param store may have replaced since they last ran."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from pfplab.names import listed


class _Stale(NamedTuple):
    """A parameter of which the store holds another value, under `name`."""

    name: str
    owner: Any
    field: str
    own: torch.Tensor
    stored: torch.Tensor


@contextlib.contextmanager
def as_pyro_runs(module: torch.nn.Module, posterior: Any) -> Iterator[list[str]]:
    """Temporarily give `module` and `posterior` the values that Pyro would use. Yields a warning if they differ."""
    stale = list(_stale_parameters(module, posterior))
    # At each call Pyro takes a PyroParam from the store. It does not replace an nn.Parameter.
    replaced = [found for found in stale if found.field in getattr(found.owner, "_pyro_params", ())]
    ignored = [found.name for found in stale if found.field not in getattr(found.owner, "_pyro_params", ())]
    warnings = []
    if _is_of_another_guide(replaced):
        warnings.append(
            f"Pyro's param store holds another guide's values for {listed([found.name for found in stale])}. "
            "This guide's own were taken. Pyro would replace them with the store's at its next call."
        )
        replaced, ignored = [], []
    if replaced:
        warnings.append(
            f"Pyro's param store has other values for {listed([found.name for found in replaced])} than the last "
            "call used. The store's were taken, as Pyro does. To ignore them, call pyro.clear_param_store() first."
        )
    if ignored:
        warnings.append(
            f"Pyro's param store has other values for {listed(ignored)}, which Pyro ignores once a module has its "
            "own, and so they were not taken. To use them, restore the module or guide with load_state_dict."
        )
    with contextlib.ExitStack() as stack:
        for name, owner, field, _, stored in replaced:
            constraint = sys.modules["pyro"].get_param_store()._constraints[name]
            _set_until_exit(stack, owner._parameters, f"{field}_unconstrained", torch.nn.Parameter(stored.detach()))
            _set_until_exit(stack, owner._pyro_params, field, (constraint, owner._pyro_params[field][1]))
        yield warnings


def _stale_parameters(*given: Any) -> Iterator[_Stale]:
    pyro = sys.modules.get("pyro")
    parts = [part for root in given if isinstance(root, torch.nn.Module) for part in root.named_modules()]
    if pyro is None or not any(isinstance(part, pyro.nn.PyroModule) for _, part in parts):
        return
    store = {} if pyro.settings.get("module_local_params") else dict(pyro.get_param_store().named_parameters())
    # pyro.module registers a plain module's parameters after "$$$", under a name that only the model knows.
    registered = {name: "." + name.replace("$$$", ".") for name in store if "$$$" in name}
    for path, owner in parts:
        for key, own in owner.named_parameters(recurse=False):
            field = key.removesuffix("_unconstrained")
            if isinstance(owner, pyro.nn.PyroModule):
                names = [f"{owner._pyro_name}.{field}".lstrip(".")]
            else:
                ending = "." + f"{path}.{key}".lstrip(".")
                names = [name for name, dotted in registered.items() if dotted.endswith(ending)]
            candidates = [name for name in names if name in store and store[name].shape == own.shape]
            if candidates and not any(torch.equal(own, store[name].to(own)) for name in candidates):
                yield _Stale(candidates[0], owner, field, own, store[candidates[0]])


def _is_of_another_guide(stale: list[_Stale]) -> bool:
    """Whether the store's entries now belong to a second guide, as when several are trained in turn."""
    if not any(found.own._version for found in stale):  # an optimiser's steps count up the version
        return False
    stored = {id(found.stored) for found in stale}
    guide_type = sys.modules["pyro"].infer.autoguide.AutoGuide
    guides = (value for value in gc.get_objects() if issubclass(type(value), guide_type))
    return any(id(parameter) in stored for guide in guides for parameter in guide.parameters())


def _set_until_exit(stack: contextlib.ExitStack, entries: dict, key: str, value: Any) -> None:
    stack.callback(entries.update, {key: entries[key]})
    entries[key] = value
