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
    labels = _labels(table)
    return tuple(map(as_name, labels)) if labels and all(isinstance(label, str) for label in labels) else None


def _labels(table: Any) -> list[Any]:
    labels: Any = table.columns if hasattr(table, "columns") else getattr(table, "index", None)
    return list(labels) if np.iterable(labels) else []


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
    if names is None or not hasattr(table, "__getitem__"):
        return table
    labels = _labels(table)
    columns = [as_name(label) for label in labels]
    if not any(isinstance(label, str) for label in labels) and not set(names) <= set(columns):
        return table  # numbered columns have no names, unless the network's names are those numbers
    positions = positions_of(names, columns)
    if not hasattr(table, "columns"):
        return table.iloc[positions].tolist()  # a row of numbers and booleans holds them as objects
    return table[[labels[position] for position in positions]]


def targets_by_name(y: Any, names: Names | None) -> Any:
    """`by_name` for targets or labels, where a series is a column, and its index names examples."""
    return by_name(y, names) if hasattr(y, "columns") else y


def class_numbers(y: Any, names: Names | None) -> Any:
    """Text or categorical labels as their positions among the class `names`. Numbers are positions already."""
    if hasattr(y, "detach"):  # a torch tensor
        return y
    labels = y if isinstance(y, np.ndarray) else np.asarray(y, object)
    if labels.dtype.kind not in "OUT":
        return y
    given, positions = labels.ravel().tolist(), {name: position for position, name in enumerate(names or ())}
    is_text = any(isinstance(label, str) for label in given)
    if not is_text and str(getattr(y, "dtype", "")) != "category":
        return y
    unknown = [name for name in dict.fromkeys(map(as_name, given)) if name not in positions]
    if not unknown:
        return np.reshape([positions[as_name(label)] for label in given], labels.shape)
    if not is_text:
        return y
    if names is None:
        raise InputError(
            f"The labels are text ({quoted(unknown)}), but the names of the classes are not known. "
            "Give class numbers, or name the network's classes with net.with_names(classes=[...])."
        )
    raise InputError(f"The labels hold {quoted(unknown)}, but the classes are {quoted(names)}. Correct those labels.")


def quoted(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - _MOST_SHOWN} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(repr(name[:40]) for name in names[:_MOST_SHOWN]) + more
