"""The batch size at which a module is recorded. Importing this loads torch."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pfplab.checks import Shape
from pfplab.importers.tracing.calls import Call, tensors_in
from pfplab.importers.tracing.definitions import decomposed
from pfplab.importers.tracing.modules import run_module, trial_inputs

#: The verification's batch size. The recorder's must differ, or a module that uses its batch size would pass.
VERIFIED_BATCH = 7


def trial_batch(module: Module, shape: Shape) -> int:
    """A prime that divides no length of any tensor in the module, so that it shows where each has its batch."""
    with contextlib.suppress(Exception), _Lengths(shape) as lengths:  # the recorder will say where it fails
        run_module(module, trial_inputs(module, shape, 2), seed=0)
    primes = (n for n in itertools.count(3) if all(n % factor for factor in range(2, n)))
    return next(n for n in primes if n != VERIFIED_BATCH and all(length % n for length in lengths.found - {0}))


class _Lengths(TorchFunctionMode):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.found = set(shape)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.found.update(length for tensor in tensors_in((args, kwargs)) for length in tensor.shape)
        with contextlib.suppress(Exception):
            decomposed(Call.of(func, args, kwargs or {}), self)
        result = func(*args, **kwargs or {})
        self.found.update(length for tensor in tensors_in(result) for length in tensor.shape)
        return result
