"""What all predictions share: a row for each example."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from pfplab.errors import InputError
from pfplab.results.base import TabularResult


class _NoSuchExample(InputError, IndexError):
    """An `IndexError` too, which ends a loop over the examples."""


class Rows(TabularResult):
    """A result with a row for each example."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _take(self, rows: Any) -> Self:
        """The examples at a slice or at an array of positions."""

    def __getitem__(self, index: Any) -> Self:
        """Some examples, by a position, a slice, a mask or an array of positions. One keeps its batch axis."""
        if isinstance(index, slice):
            return self._take(index)
        positions = np.asarray(index)
        if isinstance(index, tuple) or positions.ndim > 1 or (positions.size and positions.dtype.kind not in "biu"):
            raise InputError(
                "A prediction selects examples by a position, a slice, a mask or an array of positions, "
                f"but got {index!r:.60}. For a class or a target, index one of its arrays, or its table."
            )
        try:
            return self._take(np.arange(len(self))[positions.reshape(-1) if positions.size else []])
        except IndexError as error:
            raise _NoSuchExample(f"The prediction has {len(self)} examples: {error}.") from None

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """One object, or NumPy would look for entries in ever deeper selections."""
        whole = np.empty((), object)
        whole.fill(self)
        return whole
