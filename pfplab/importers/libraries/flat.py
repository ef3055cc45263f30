"""Cutting one flat vector into a model's parameters, as IVON, Laplace and Pyro's AutoDiagonalNormal need."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pfplab.distributions import Gaussian
from pfplab.errors import FormatError, InputError
from pfplab.files.tensor_files import EXTRA_STATE
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.libraries.reading import STATISTICS, Layout, Reading, unwrapped

Arrays = Mapping[str, np.ndarray]

USE_LIVE = "Load it in PyTorch and use pfp.from_torch(module, posterior=...)."
_FROZEN = (
    "If layers were frozen in training, give the torch module as the architecture, and freeze the same layers in it "
    "with requires_grad_(False). "
)


def layout_of(parameters: Mapping[str, Any]) -> Layout:
    return {name: tuple(value.shape) for name, value in parameters.items()}


def size_of(layout: Layout) -> int:
    return sum(map(math.prod, layout.values()))


def split(vector: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    """The part of `vector` for each parameter."""
    size = size_of(layout)
    if not layout or vector.shape != (size,):
        raise InputError(
            f"Its posterior has {vector.size:,} entries, but the model has {size:,} parameters. "
            f"{_FROZEN * (vector.size < size)}It may be of another model, or of a part that it does not name. "
            + USE_LIVE
        )
    parts = np.split(vector, np.cumsum([math.prod(shape) for shape in layout.values()])[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(layout.items(), parts, strict=True)}


def live_parameters(module: Any, tensors: Iterable[Any], vector: Any) -> Arrays:
    """The `tensors` that a live library's flat `vector` covers, under their names in `module`."""
    names, tensors = {id(parameter): name for name, parameter in module.named_parameters()}, list(tensors)
    if not all(id(tensor) in names for tensor in tensors) or vector.numel() != sum(t.numel() for t in tensors):
        raise InputError(
            "The posterior has parameters that are not this module's. Pass the very module that it fitted."
        )
    return {names[id(tensor)]: as_numpy(tensor) for tensor in tensors}


def saved_parameters(reading: Reading) -> Arrays:
    """The parameters of the model's state dict in the file."""
    if reading.conventions:
        raise FormatError("It holds more than one posterior. Save one in a file.")
    return {name: value for name, value in reading.parameters.items() if not name.endswith((*STATISTICS, EXTRA_STATE))}


def ordered_parameters(reading: Reading, key: str) -> Arrays:
    """The parameters that the file's vector under `key` may cover, in order. Empty if nothing shows their order.

    A module's frozen parameters are left out, unless the vector is long enough for them too. The file's
    order wins over a module's, since a rebuilt module may define its parameters in another order.
    """
    saved, module = saved_parameters(reading), reading.module
    own = {} if module is None else {unwrapped(name): each for name, each in module.named_parameters()}
    if np.size(reading.entries.get(key, 0)) != size_of(layout_of(own)):
        own = {name: each for name, each in own.items() if each.requires_grad}
    if not own:
        return saved if reading.keeps_order else {}
    follows_file = reading.keeps_order and list(saved) != sorted(saved) and own.keys() <= saved.keys()
    return {name: as_numpy(own[name]) for name in (saved if follows_file else own) if name in own}


def known(layout: Layout) -> Layout:
    """Refuse an empty `layout`."""
    if not layout:
        raise InputError(
            "Its posterior is one flat vector, and it does not record the shapes and order of the parameters. "
            "Give the torch module as the architecture, or save the model's state dict beside it with torch.save."
        )
    return layout


def take_number(reading: Reading, key: str) -> np.float64:
    value = reading.take(key)
    if value.size != 1:
        raise FormatError(f"Its {key!r} has shape {value.shape}, but must be one number.")
    return np.float64(value.item())


def from_precision(name: str, mean: np.ndarray, precision: np.ndarray) -> Gaussian:
    if not (np.isfinite(precision) & (precision > 0)).all():
        raise FormatError(f"The posterior precision of {name!r} is not positive and finite everywhere.")
    with np.errstate(over="ignore"):
        return Gaussian(mean, (1 / precision).astype(mean.dtype))
