"""Copying a user's module, and running the copy. Importing this loads torch."""

import contextlib
import copy
import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.libraries.bayesian_layers import recognise
from pfplab.importers.libraries.posterior import is_a
from pfplab.importers.returned import ReturnedTensor, returned_tensors
from pfplab.importers.tracing.calls import tensors_in


def core_of(module: Any) -> Any:
    """The model inside any wrappers that only compile or repeat it, with the same parameters."""
    if is_a(module, "torch", "OptimizedModule"):
        return core_of(module._orig_mod)
    if is_a(module, "torch_uncertainty", "StochasticModel"):
        return core_of(module.core_model)
    if is_a(module, "torch_uncertainty", "_MCDropout"):  # its eval mode leaves the chosen dropouts on
        return core_of(copy_of(module, {id(each): each for each in module.parameters()}).eval().core_model)
    return module


def dtype_of(module: torch.nn.Module) -> torch.dtype:
    return next((p.dtype for p in module.parameters()), torch.float32)


def trial_inputs(module: torch.nn.Module, shape: Shape, count: int = 3) -> torch.Tensor:
    """Random examples to run `module` on, the same at every call."""
    return torch.tensor(np.random.default_rng(0).standard_normal((count, *shape)), dtype=dtype_of(module))


def copy_of(module: torch.nn.Module, shared: Mapping[int, Any] | None = None) -> Any:
    """A deep copy, but for the objects that `shared` holds under their ids."""
    # Layers keep their last draw, and deepcopy refuses a tensor that is part of a graph.
    kept = (tensor for part in module.modules() for tensor in tensors_in([vars(part)]) if not tensor.is_leaf)
    try:
        copied = copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in kept} | dict(shared or {}))
    except Exception as error:
        raise InputError(f"It cannot be copied, which keeps the original unchanged: {error}") from error
    for part in copied.modules():
        vars(part).pop("_compiled_call_impl", None)  # after module.compile(), it would call the original
    return copied


def working_copy(module: torch.nn.Module, means: Mapping[str, np.ndarray]) -> torch.nn.Module:
    """A copy on the CPU, in at least single precision, with no frozen Bayesian layer and with these `means`."""
    working = copy_of(module).cpu()
    if not all(p.dtype == torch.float64 for p in working.parameters()):
        working.float()
    for name, part in working.named_modules():
        if is_a(part, "torch_uncertainty", "_MCDropout"):  # inside another module, it must not repeat the batch
            vars(part)["forward"] = part.core_model
        if known := recognise(part):
            for attribute, value in known[0].unfrozen.items():
                setattr(part, attribute, value)
        for field in list(getattr(part, "_pyro_samples", ())):
            if (key := f"{name}.{field}".lstrip(".")) in means:
                del part._pyro_samples[field]
                part._parameters[field] = torch.nn.Parameter(torch.tensor(means[key]))
    for name, parameter in working.named_parameters():
        if name in means:
            parameter.data = torch.tensor(means[name], dtype=parameter.dtype)
    return working


@contextlib.contextmanager
def around_forwards(module: torch.nn.Module, around: Callable[..., Any]) -> Iterator[None]:
    """Run each part through ``around(name, part, forward, *args, **kwargs)``. Hooks would miss ``part.forward(x)``."""
    with contextlib.ExitStack() as stack:
        for name, part in module.named_modules():
            fields = vars(part)
            if "forward" in fields:
                stack.callback(fields.update, forward=fields["forward"])
            else:
                stack.callback(fields.pop, "forward")
            fields["forward"] = functools.partial(around, name, part, part.forward)
        yield


def run_module(module: torch.nn.Module, x: torch.Tensor, seed: int) -> list[ReturnedTensor]:
    """Run `module`, and leave PyTorch's random generator as it was."""
    draws: list[tuple[Any, Any]] = []
    with torch.no_grad(), torch.random.fork_rng([]), contextlib.ExitStack() as stack:
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)  # validation would read the values of tensors
        if "pyro" in sys.modules:
            from pfplab.importers.libraries.pyro.models import DrawRecorder

            stack.enter_context(DrawRecorder(draws))
        torch.default_generator.manual_seed(seed)
        return returned_tensors(module(x), draws)


def eager_context(module: torch.nn.Module, params: Mapping[str, Any] | None) -> contextlib.AbstractContextManager:
    """A context that turns off torch.compile, fused layers and Pyro's validation, and guards the param store.

    A ``pyro.param`` gets its unconstrained value from a file's `params`, or without a file from Pyro's store.
    """
    stack = contextlib.ExitStack()
    stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)  # a fused transformer layer hides its steps, and skips its dropout
    if "torch._dynamo" in sys.modules:  # it is slow to import, and nothing is compiled without it
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    if pyro := sys.modules.get("pyro"):
        from pfplab.importers.libraries.pyro.models import TrainedParams

        stack.enter_context(TrainedParams(module, params))
        stack.enter_context(pyro.validation_enabled(False))
        stack.enter_context(pyro.get_param_store().scope())
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "trying to observe a value outside of inference")
    return stack
