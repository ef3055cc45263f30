"""A call of a PyTorch function, with its synonyms and keywords normalised. Importing this loads torch."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}

_SYNONYMS = {
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **dict.fromkeys(("divide", "true_divide", "truediv"), "div"),
    **dict.fromkeys(("swapaxes", "swapdims"), "transpose"),
    **{"multiply": "mul", "subtract": "sub", "negative": "neg", "rtruediv": "rdiv", "split_with_sizes": "split"},
    **dict.fromkeys(("mm", "bmm", "mv", "linalg_matmul"), "matmul"),
    **{"absolute": "abs", "clip": "clamp", "maximum": "max", "minimum": "min", "moveaxis": "movedim"},
    **{"special_expit": "sigmoid", "special_softmax": "softmax", "special_log_softmax": "log_softmax"},
}
_KEYWORDS = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim", "train": "training"}
_FIRST_ARGUMENT = ("input", "self", "tensor", "tensors")


class Call(NamedTuple):
    """An operation's usual `name`, with its first argument among `args` and PyTorch's own keywords in `kwargs`."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    in_place: bool

    @classmethod
    def of(cls, func: Callable, args: tuple, kwargs: Mapping[str, Any]) -> "Call":
        called = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__  # type: ignore[attr-defined]
        name = "item" if called in ("__float__", "__int__") else called.strip("_")
        name = "im2col" if func is torch.nn.functional.unfold else name  # a tensor's method has its name too
        options = {_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        args = args or tuple(options.pop(key) for key in _FIRST_ARGUMENT if key in options)
        in_place = bool(options.get("inplace")) or (called.endswith("_") and not called.endswith("__"))
        return cls(_SYNONYMS.get(name, name), args, options, in_place)

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    def dropout_rate(self, forced: bool) -> float:
        """A dropout's p if it is on or is `forced` on, and otherwise 0."""
        return self.argument(1, "p") if forced or self.argument(2, "training") else 0.0

    def masked(self, mask: Any) -> torch.Tensor:
        """The result of a dropout that is on and has drawn `mask`."""
        return self.args[0].mul_(mask) if self.in_place else self.args[0] * mask


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(entry)


def as_function_of(run: functools.partial, tensors: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """A function that repeats `run` with other values for these `tensors`, which it does not keep alive."""
    func, positions = run.func, {id(tensor): at for at, tensor in enumerate(tensors)}
    count, given = len(run.args), dict([*enumerate(run.args), *run.keywords.items()])
    fixed = {key: None if id(value) in positions else value for key, value in given.items()}
    varying = {key: positions[id(value)] for key, value in given.items() if id(value) in positions}

    def function(*values: torch.Tensor) -> Any:
        arguments: dict[Any, Any] = fixed | {key: values[at] for key, at in varying.items()}
        return func(*[arguments.pop(at) for at in range(count)], **arguments)

    return function
