"""IVON: the means are the model's weights, and each group of the optimiser has one flat vector for the variances."""

import re
from typing import Any

import numpy as np

from pfplab.checks import as_array
from pfplab.errors import FormatError, InputError
from pfplab.importers.libraries import flat
from pfplab.importers.libraries.posterior import Posterior, as_numpy, is_a, live_gaussian
from pfplab.importers.libraries.reading import Library, Reading, ends_in, unwrapped
from pfplab.names import listed

_FORMULAS = {"ivon": "1/(ess·(hess + weight_decay))"}


def _precision(ess: Any, weight_decay: Any, hess: Any) -> Any:
    return ess * (hess + weight_decay)


def _read_live(module: Any, optimiser: Any, needs_noise: bool) -> Posterior | None:
    if not is_a(optimiser, "ivon", "IVON"):
        return None
    posterior = Posterior(conventions=dict(_FORMULAS))
    for group in optimiser.param_groups:
        variances = 1 / _precision(group["ess"], group["weight_decay"], group["hess"])
        means = flat.live_parameters(module, group["params"], variances)
        for name, var in flat.split(as_numpy(variances), flat.layout_of(means)).items():
            posterior.parameters[name] = live_gaussian(name, means[name], var)
    return posterior


def _read_flat(reading: Reading) -> None:
    groups = [key.removesuffix("hess") for key in reading.entries if re.search(r"param_groups\.\d+\.hess$", key)]
    if not groups:
        return
    if not (means := flat.saved_parameters(reading)):
        raise FormatError(
            "It holds an IVON optimiser without the model, which has the means. "
            "Save {'model': model.state_dict(), 'optimizer': optimizer.state_dict()}."
        )
    for group in groups:
        names = _names(reading, group, is_only_group=len(groups) == 1)
        names = [name if name in means else next((n for n in means if ends_in(n, name)), name) for name in names]
        if absent := [name for name in names if name not in means]:
            raise FormatError(f"It has no mean for {absent[0]!r}. Save the model's whole state dict.")
        ess, decay = (flat.take_number(reading, group + name) for name in ("ess", "weight_decay"))
        precision = _precision(ess, decay, reading.take(f"{group}hess").astype(np.float64))
        for name, part in flat.split(precision, {name: means[name].shape for name in names}).items():
            reading.parameters[name] = flat.from_precision(name, as_array(reading.parameters[name], repr(name)), part)
    reading.conventions |= _FORMULAS


def _names(reading: Reading, group: str, is_only_group: bool) -> list[str]:
    """The parameters of a `group` in order: as the optimiser records them, or else all of the model's."""
    if names := [str(value) for key, value in reading.entries.items() if key.startswith(f"{group}param_names.")]:
        return [*map(unwrapped, names)]
    if not is_only_group:
        raise InputError(
            f"Its optimiser has several groups, and does not record which parameters each has. {flat.USE_LIVE}"
        )
    names = list(flat.known(flat.layout_of(flat.ordered_parameters(reading, f"{group}hess"))))
    if len(names) > 1:
        reading.warn(
            "The IVON optimiser does not record the order of its parameters. Assumed that it was given "
            f"model.parameters() ({listed(names)}); in another order, the variances are misplaced. "
            "Give IVON model.named_parameters() to settle it, or use pfp.from_torch with the live optimiser."
        )
    return names


LIBRARY = Library(_FORMULAS, _read_live, read_flat=_read_flat)
