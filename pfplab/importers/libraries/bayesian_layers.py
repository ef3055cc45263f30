"""The live layers of Bayesian libraries. They are known by their classes' names, so no library is imported."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pfplab.checks import as_array
from pfplab.errors import InputError
from pfplab.importers.libraries.reading import EXP, SOFTPLUS, STATISTICS, VARIANCES, stored_gaussian
from pfplab.layers import BatchNorm, Conv1d, Conv2d, Dense, Layer


def as_numpy(tensor: torch.Tensor) -> np.ndarray:
    """A copy on the CPU, in at least single precision."""
    return tensor.detach().to("cpu", torch.float64 if tensor.dtype == torch.float64 else torch.float32).numpy().copy()


def _prefixed(module: Any, field: str) -> tuple[Any, Any]:
    stored = "kernel" if field == "weight" and hasattr(module, "mu_kernel") else field
    return getattr(module, f"mu_{stored}"), getattr(module, f"rho_{stored}")


def _suffixed(module: Any, field: str) -> tuple[Any, Any]:
    return getattr(module, f"{field}_mu"), getattr(module, f"{field}_log_sigma")


def _in_sampler(module: Any, field: str) -> tuple[Any, Any]:
    sampler = getattr(module, f"{field}_sampler", None)
    absent = sampler is None or (field == "bias" and not getattr(module, "bias", True))
    return (None, None) if absent else (sampler.mu, sampler.rho)  # type: ignore[union-attr]


@dataclasses.dataclass(frozen=True)
class Library:
    """Which layers a library has, and how they store a mean and a scale u."""

    name: str
    kinds: dict[str, type[Layer]]
    stored: Callable[[Any, str], tuple[Any, Any]]
    unfrozen: dict[str, Any]  # the attributes of a layer that is not frozen
    formula: str = SOFTPLUS


_LIBRARIES = {
    "bayesian_torch": Library(
        "bayesian-torch",
        {
            "LinearReparameterization": Dense,
            "LinearFlipout": Dense,
            "Conv1dReparameterization": Conv1d,
            "Conv1dFlipout": Conv1d,
            "Conv2dReparameterization": Conv2d,
            "Conv2dFlipout": Conv2d,
        },
        _prefixed,
        {},
    ),
    "blitz": Library(
        "blitz",
        {"BayesianLinear": Dense, "BayesianConv1d": Conv1d, "BayesianConv2d": Conv2d},
        _in_sampler,
        {"freeze": False},
    ),
    "torchbnn": Library(
        "torchbnn",
        {"BayesLinear": Dense, "BayesConv2d": Conv2d, "BayesBatchNorm2d": BatchNorm},
        _suffixed,
        {"weight_eps": None, "bias_eps": None},
        EXP,
    ),
    "torch_uncertainty": Library(
        "torch-uncertainty",
        {"BayesLinear": Dense, "BayesConv1d": Conv1d, "BayesConv2d": Conv2d},
        _in_sampler,
        {"frozen": False},
    ),
}


def recognise(module: torch.nn.Module) -> tuple[Library, type[Layer]] | None:
    """The library of a Bayesian layer and its pfplab layer class. A subclass with its own ``forward`` is unknown."""
    for cls in type(module).__mro__:
        library = _LIBRARIES.get(cls.__module__.partition(".")[0])
        if library and cls.__name__ in library.kinds:
            return library, library.kinds[cls.__name__]
        if "forward" in vars(cls):
            break
    return None


def is_flipout(module: torch.nn.Module) -> bool:
    """Whether a recognised layer multiplies its noise by random signs."""
    return any(cls.__name__.endswith("Flipout") for cls in type(module).__mro__)


def translate(module: Any, name: str, library: Library, kind: type[Layer]) -> Layer:
    """The pfplab layer for a recognised Bayesian layer."""
    fields: dict[str, Any] = {}
    for field in ("weight", "bias"):
        mean, scale = library.stored(module, field)
        if mean is not None:
            mean = as_array(as_numpy(mean), f"The mean of {name}'s {field}")
            fields[field] = stored_gaussian(mean, as_numpy(scale), VARIANCES[library.formula], f"{name}.{field}")
    if kind in (Conv1d, Conv2d):
        if getattr(module, "padding_mode", "zeros") != "zeros":
            raise InputError(f"padding_mode={module.padding_mode!r} is not supported, only 'zeros'")
        fields |= {option: getattr(module, option) for option in ("stride", "padding", "dilation", "groups")}
    if kind is BatchNorm:
        if module.running_mean is None:
            raise InputError("it has no running statistics, so its output depends on the rest of the batch")
        fields |= {key: as_numpy(getattr(module, key)) for key in STATISTICS}
        fields["eps"] = module.eps
    return kind(**fields)


def conflicts(module: Any, name: str) -> list[str]:
    """Where a layer's own copy of a parameter differs from its sampler's."""
    found = []
    for field in ("weight", "bias"):
        for own, used in (("mu", "mu"), ("rho", "rho"), ("sigma", "rho")):
            pair = (
                getattr(module, f"{field}_{own}", None),
                getattr(getattr(module, f"{field}_sampler", None), used, None),
            )
            if pair[0] is not None and pair[1] is not None and not torch.equal(pair[0], pair[1]):
                found.append(f"{name}.{field}_{own} differs from {name}.{field}_sampler.{used}, which was taken")
    return found


def is_a(value: Any, package: str, name: str) -> bool:
    """Whether `value` is an instance of the class `name` in `package`, which need not be installed."""
    return any((cls.__module__.partition(".")[0], cls.__name__) == (package, name) for cls in type(value).__mro__)
