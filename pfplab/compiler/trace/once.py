"""The work on constants: done once for all their uses, and repeated for other draws without tracing them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Result = TypeVar("_Result")


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: Any


class _Slot(NamedTuple):
    """Stands for an input of a replay, or for an earlier result."""

    number: int


class Once:
    """Calls functions, and gives the same object again for the same arguments, as at each step of a recurrent layer.

    Arrays count by their identity and never by their values, since all draws must fit one program.
    """

    def __init__(self) -> None:
        self._calls: dict[tuple[object, ...], _Call] = {}  # it keeps the arguments alive, or their ids would be reused

    def __call__(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """``function(*args)``. Every array that the result depends on must be one of the `args`."""
        key = (function, *(id(arg) if isinstance(arg, np.ndarray) else repr(arg) for arg in args))
        if key not in self._calls:
            self._calls[key] = _Call(function, args, function(*args))
        return self._calls[key].result

    def replay(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[Any]]:
        """The function that gives the `outputs` for other `inputs`. It holds on to nothing that came from these."""
        slots, steps = {id(each): _Slot(number) for number, each in enumerate(inputs)}, []
        for function, args, result in self._calls.values():
            if any(id(arg) in slots for arg in args):
                steps.append((function, [slots.get(id(arg), arg) for arg in args]))
                slots[id(result)] = _Slot(len(inputs) + len(steps) - 1)
        assert all(id(each) in slots or len(each) == 1 for each in outputs), "A drawn constant cannot be replayed."
        wanted = [slots.get(id(each), each) for each in outputs]

        def run(*others: Any) -> list[Any]:
            values = list(others)

            def filled(args: list[Any]) -> list[Any]:
                return [values[arg.number] if isinstance(arg, _Slot) else arg for arg in args]

            for function, args in steps:
                values.append(function(*filled(args)))
            return filled(wanted)

        return run
