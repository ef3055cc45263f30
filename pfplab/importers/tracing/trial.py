"""What the recorder must know of a module before it starts. Importing this loads torch."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pfplab.checks import Shape
from pfplab.importers.tracing.calls import Call, tensors_in
from pfplab.importers.tracing.definitions import decomposed
from pfplab.importers.tracing.definitions.recurrent import recurrence
from pfplab.importers.tracing.modules import run_module, trial_inputs

#: The verification's batch size. The recorder's must differ, or a module that uses its batch size would pass.
VERIFIED_BATCH = 7


class Trial(NamedTuple):
    #: A prime that divides no length of any tensor in the module, so that it shows where each has its batch.
    batch: int
    #: How many calls of a recurrent layer use a tensor, by its id.
    recurrent_uses: Counter[int]


def try_out(module: Module, shape: Shape) -> Trial:
    with contextlib.suppress(Exception), _Observer(shape) as seen:  # the recorder will say where it fails
        run_module(module, trial_inputs(module, shape, 2), seed=0)
    primes = (n for n in itertools.count(3) if all(n % factor for factor in range(2, n)))
    batch = next(n for n in primes if n != VERIFIED_BATCH and all(length % n for length in seen.lengths - {0}))
    return Trial(batch, seen.recurrent_uses)


class _Observer(TorchFunctionMode):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.lengths, self.recurrent_uses = set(shape), Counter[int]()

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.lengths.update(length for tensor in tensors_in((args, kwargs)) for length in tensor.shape)
        self.recurrent_uses.update(map(id, args) if func is recurrence else ())
        with contextlib.suppress(Exception):
            decomposed(Call.of(func, args, kwargs or {}), self)
        result = func(*args, **kwargs or {})
        self.lengths.update(length for tensor in tensors_in(result) for length in tensor.shape)
        return result
