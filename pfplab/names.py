"""The names of features, targets and classes, and tables whose columns are matched to them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pfplab.errors import InputError

Names = tuple[str, ...]

_MOST_SHOWN = 12


def as_name(value: Any) -> str:
    """`value` as text in one Unicode form, since keyboards and file systems spell accents in two."""
    return unicodedata.normalize("NFC", str(value))


def as_names(values: Any, count: int, what: str) -> Names:
    """`count` different names."""
    if isinstance(values, str) and count == 1:
        values = [values]
    if isinstance(values, str | set) or not np.iterable(values):
        raise InputError(f"The {what} must be a list of names, but are {values!r}.")
    names = tuple(map(as_name, values))
    if len(names) != count:
        raise InputError(f"The network has {count} {what}, but {len(names)} names were given: {quoted(names)}.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"The {what} must have different names, but {quoted(repeated)} is there more than once.")
    return names


def column_names(table: Any) -> Names | None:
    """The names of a data frame's columns, or of one row's entries. As in scikit-learn, only text counts as names."""
    labels: Any = getattr(table, "columns", None)
    labels = getattr(table, "index", None) if labels is None else labels
    if not np.iterable(labels) or not len(labels) or not all(isinstance(label, str) for label in labels):
        return None
    return tuple(map(as_name, labels))


def positions_of(names: Sequence[str], columns: Sequence[str], source: str = "The table") -> list[int]:
    """Where each of a network's `names` is among a table's `columns`."""
    counts = Counter(columns)
    if missing := [name for name in names if not counts[name]]:
        raise InputError(
            f"{source} lacks the network's column{'s' * (len(missing) > 1)} {quoted(missing)}. "
            f"It has {quoted(columns)}. Columns are matched by name, so add or rename the missing ones."
        )
    if repeated := [name for name in names if counts[name] > 1]:
        raise InputError(f"{source} has several columns named {quoted(repeated)}. Keep one.")
    positions = {name: position for position, name in enumerate(columns)}
    return [positions[name] for name in names]


def by_name(table: Any, names: Names | None) -> Any:
    """The columns of a data frame that have these `names`, in their order. Anything else is returned as it is."""
    if names is None or (columns := column_names(table)) is None:
        return table
    labels = list(table.columns if hasattr(table, "columns") else table.index)
    return table[[labels[position] for position in positions_of(names, columns)]]


def quoted(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - _MOST_SHOWN} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(repr(name[:40]) for name in names[:_MOST_SHOWN]) + more
