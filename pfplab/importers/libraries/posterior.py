"""What a library's reader returns, and helpers that read PyTorch's objects without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pfplab.checks import as_array
from pfplab.distributions import Distribution, Gaussian
from pfplab.errors import InputError


@dataclass
class Posterior:
    """A model's parameters by name, such as "fc1.weight", and what the import's report says about them."""

    parameters: dict[str, Any] = field(default_factory=dict)
    #: The variance formula of each convention that was used.
    conventions: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    verification: float | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The name of a Laplace fit's likelihood.
    likelihood: str = ""
    #: A regressor's noise, as a standard deviation, where the library records it.
    noise: Any = None
    #: Where the `noise` comes from, or why it could not be read.
    noise_note: str = ""
    #: The name of the submodule whose output has the `noise`, if that is not the module itself.
    noisy_part: str = ""
    #: The unconstrained values of a file's Pyro param store. None for a live module.
    pyro_params: Mapping[str, Any] | None = None

    @property
    def random(self) -> set[str]:
        """The names of the parameters that have a variance."""
        return {name for name, value in self.parameters.items() if value.var.any()}

    def warn(self, note: str) -> None:
        """Add a note that is also issued as a Python warning."""
        self.warnings.append(note)


def from_mapping(module: Any, variances: Mapping) -> Posterior:
    """The posterior that gives some of a module's parameters a variance, or a whole distribution."""
    own, parameters = dict(module.named_parameters()), dict[str, Distribution]()
    for name, value in variances.items():
        if name in sampled_names(module) and isinstance(value, Gaussian) and value.cov is None:
            parameters[name] = value
            continue
        if name not in own:
            raise InputError(f"The posterior names {name!r}, but the module's parameters are {', '.join(own)}.")
        if isinstance(value, Gaussian) and (value.cov is not None or value.shape != own[name].shape):
            raise InputError(f"The posterior of {name} must be diagonal, of shape {tuple(own[name].shape)}.")
        if isinstance(value, Distribution) and value.shape != own[name].shape:
            raise InputError(f"The posterior of {name} has shape {value.shape}, not {tuple(own[name].shape)}.")
        parameters[name] = value if isinstance(value, Distribution) else live_gaussian(name, own[name], value)
    return Posterior(parameters, {"mapping": "as given"})


def live_gaussian(name: str, mean: Any, var: Any) -> Gaussian:
    """A checked Gaussian from tensors or arrays. One variance may stand for all entries."""
    mean, var = (as_numpy(value) if is_a(value, "torch", "Tensor") else value for value in (mean, var))
    mean, var = as_array(mean, f"The mean of {name}"), as_array(var, f"The variance of {name}")
    if var.shape not in ((), mean.shape):
        raise InputError(f"The variance of {name} has shape {var.shape}. Give one number, or shape {mean.shape}.")
    if (var < 0).any():
        raise InputError(f"The variance of {name} is negative in places, down to {var.min():.3g}.")
    return Gaussian(mean, np.broadcast_to(var, mean.shape).astype(mean.dtype))


def sampled_names(module: Any) -> list[str]:
    """The names of a module's ``PyroSample`` attributes."""
    parts = module.named_modules()
    return [f"{name}.{field}".lstrip(".") for name, part in parts for field in getattr(part, "_pyro_samples", ())]


def is_a(value: Any, package: str, *names: str) -> bool:
    """Whether `value` is an instance of a class with one of these `names` in `package`, which need not be installed."""
    return any(cls.__module__.partition(".")[0] == package and cls.__name__ in names for cls in type(value).__mro__)


def as_numpy(tensor: Any) -> np.ndarray:
    """A copy of a torch tensor on the CPU, in at least single precision."""
    tensor = tensor.detach().cpu()
    return (tensor if str(tensor.dtype) == "torch.float64" else tensor.float()).numpy().copy()
