"""The values that a Pyro model draws and looks up while it runs. Importing this loads Pyro."""

from collections.abc import Mapping
from typing import Any

import pyro
import torch
from pyro import poutine

from pfplab.errors import InputError


class Draws(poutine.messenger.Messenger):
    """While active, adds each value that a model draws to `found`, with its distribution."""

    def __init__(self, found: list[tuple[Any, Any]]) -> None:
        super().__init__()
        self.found = found

    def _pyro_post_sample(self, site: Any) -> None:
        if is_draw(site):
            self.found.append((site["value"], site["fn"]))


class TrainedParams(poutine.messenger.Messenger):
    """While active, a ``pyro.param`` that is no attribute of `module` has its trained value, whatever the store holds.

    That is its unconstrained value among a file's `params`, or without a file the value that the store has now.
    """

    def __init__(self, module: torch.nn.Module, params: Mapping[str, Any] | None) -> None:
        super().__init__()
        self._params, self._stored = params, {name: value.detach() for name, value in pyro.get_param_store().items()}
        parts = [part for part in module.modules() if isinstance(part, pyro.nn.PyroModule)]
        fields = ((part, field) for part in parts for field in (*part._parameters, *part._pyro_params))
        self._own = {f"{part._pyro_name}.{field}".lstrip(".") for part, field in fields}

    def _pyro_param(self, site: Any) -> None:
        if (name := site["name"]) in self._own or "$$$" in name:  # pyro.module names its parameters so
            return
        if self._params is None:
            site["value"] = self._stored[name].cpu() if name in self._stored else None
        elif name in self._params:
            constrain = torch.distributions.transform_to(site["kwargs"]["constraint"])
            site["value"] = constrain(torch.tensor(self._params[name]))
        else:
            raise InputError(f"The file lacks its pyro.param {name!r}. Save pyro.get_param_store(), which holds it.")


def is_draw(site: Any) -> bool:
    """``pyro.deterministic`` and ``pyro.factor`` make sample sites too."""
    return not (site["infer"].get("_deterministic") or isinstance(site["fn"], pyro.distributions.Unit))
