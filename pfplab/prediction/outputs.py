"""A network's results, which carry its head so that `predict` needs no other argument.

Both kinds have a `_head` and the `_names` of their classes or targets. After a final Softmax or Sigmoid they keep their
`_logits`, and a regressor's keep the `_noise` of each entry. Indexing selects from all of these.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pfplab.backend import Moments, NumpyBackend
from pfplab.checks import Shape
from pfplab.chunks import FITS_CACHE, chunks_within
from pfplab.distributions import Gaussian
from pfplab.names import Names


@dataclass(frozen=True, eq=False, repr=False, init=False)
class HeadGaussian(Gaussian):
    """The result of a pass. Without `moments`, the head computes them from the `logits` when they are read."""

    # `dataclasses.replace` passes these on, and drops the logits and the noise, which would not follow new moments.
    _head: Any
    _names: Names | None
    _logits: ClassVar[Any]
    _noise: ClassVar[Any]

    def __init__(self, _head: Any, _names: Names | None, logits: Any = None, noise: Any = None, **moments: Any) -> None:
        vars(self).update(moments, _head=_head, _names=_names, _logits=logits, _noise=noise)

    @cached_property
    def _moments(self) -> dict[str, np.ndarray]:
        ops, logits, parts = NumpyBackend(), self._logits, []
        size = max(self._head.activation.working_size(logits.shape[1:]), np.size(logits[:1].cov))
        for rows in chunks_within(len(logits.mean), size, FITS_CACHE) or [slice(0)]:
            with np.errstate(over="ignore", under="ignore"):
                parts.append(vars(self._head.moments(ops, in_float64(logits[rows]))))
        names = (name for name, values in parts[0].items() if values is not None)
        return {name: np.concatenate([part[name] for part in parts], dtype=logits.mean.dtype) for name in names}

    mean = cached_property(lambda self: self._moments["mean"])  # type: ignore[assignment]
    var = cached_property(lambda self: self._moments["var"])  # type: ignore[assignment]
    cov = cached_property(lambda self: self._moments.get("cov"))  # type: ignore[assignment]

    @property
    def shape(self) -> Shape:
        return super().shape if self._logits is None else self._logits.shape

    @property
    def scale_share(self) -> float:
        """That of the logits' random scale, which applies as long as they have their covariance."""
        return self._head.scale_share

    def __getitem__(self, index: Any) -> Gaussian:
        kept = (None if each is None else each[index] for each in (self._logits, self._noise))
        return HeadGaussian(self._head, _selected_names(self, index), *kept, **vars(super().__getitem__(index)))


class HeadDraws(np.ndarray):
    """The result of a sampler. Indexing, pickling and the `copy` module keep all that it carries.

    Other copies keep only the head. So do arithmetic and joining if the head says so, lest they be taken for classes.
    """

    _head: Any
    _names: Names | None = None
    _logits: Any = None
    _noise: Any = None

    @classmethod
    def of(cls, values: Any, head: Any, names: Any = None, logits: Any = None, noise: Any = None) -> "HeadDraws":
        draws = values.view(cls).view(cls)  # only a view of a view remains the `base` of ``np.asarray(draws)``
        draws._head, draws._names, draws._logits, draws._noise = head, names, logits, noise
        if noise is not None:  # scaling targets in place would leave their noise behind
            draws.flags.writeable = False
        return draws

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(part, HeadDraws):
            part, kept = part.view(), (self._logits, self._noise)  # a view as in `of`
            part._logits, part._noise = (x[index] if x is not None and x.shape == self.shape else None for x in kept)
            part._names = _selected_names(self, index)
        return part

    def __array_finalize__(self, source: Any) -> None:
        self._head = getattr(source, "_head", None)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else self._derived(array)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._derived(super().__array_function__(func, types, args, kwargs))

    def _derived(self, value: Any) -> Any:
        are_draws = type(value) is np.ndarray and value.ndim == 2 + len(self._head.shape) and value.dtype.kind == "f"
        if not (are_draws and self._head.is_stated):
            return value
        draws = self.of(value, self._head)
        return draws if self._head._keeps_task(value) else np.asarray(draws)  # whose `base` still tells its origin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self._head, self._names, self._logits, self._noise)

    def __copy__(self) -> "HeadDraws":
        return self.of(np.array(self), self._head, self._names, self._logits, self._noise)

    def __deepcopy__(self, memo: Any) -> "HeadDraws":
        return self.of(np.array(self), self._head, self._names, *copy.deepcopy((self._logits, self._noise), memo))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def head_of(result: Any) -> Any:
    """The head that a result carries. None for a plain array or `Gaussian`."""
    head = getattr(result, "_head", None)
    return head and head._for_result(result.shape)


def task_of(result: Any) -> str | None:
    """The task of a result, if its network's last layer states one."""
    head = head_of(result)
    return head.name if head and head.is_stated else None


def names_of(result: Any, count: int) -> Names | None:
    """The names of a result's `count` classes or targets, if it knows them."""
    names = getattr(result, "_names", None)
    return names if names and len(names) == count else None


def in_float64(x: Gaussian | Moments) -> Moments:
    """The moments as the NumPy backend takes them."""
    return Moments(*(None if part is None else np.asarray(part, np.float64) for part in (x.mean, x.var, x.cov)))


def _selected_names(result: HeadGaussian | HeadDraws, index: Any) -> Names | None:
    """The names of the columns that `index` leaves. Those of channels stay only with whole examples."""
    if result._names and result._head.has_pixels:
        leading = len(result.shape) - len(result._head.shape)
        parts = index if isinstance(index, tuple) else (index,)
        return result._names if len(parts) <= leading and not any(part is ... for part in parts) else None
    if not (names := result._names) or result.shape[-1:] != (len(names),):  # such as the two classes of one logit
        return names
    columns = np.broadcast_to(np.arange(len(names), dtype=np.min_scalar_type(len(names))), result.shape)[index]
    if not columns.ndim or not columns.size:
        return None
    first = columns[(0,) * (columns.ndim - 1)].tolist()
    return tuple(names[k] for k in first) if len(set(first)) == len(first) else None
