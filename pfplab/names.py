"""The names of features, targets and classes, and tables whose columns are matched to them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pfplab.checks import as_array
from pfplab.errors import InputError

Names = tuple[str, ...]

_MOST_SHOWN = 12
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")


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
        raise InputError(
            f"The network has {count} {what}, but {len(names)} names were given: {listed(names, quote=True)}."
        )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"The {what} must have different names, but {listed(repeated, quote=True)} is there more than once."
        )
    return names


def column_names(table: Any) -> Names | None:
    """The names of a data frame's columns, or of one row's entries. As in scikit-learn, only text counts as names."""
    labels = _labels(table)
    return tuple(map(as_name, labels)) if labels and all(isinstance(label, str) for label in labels) else None


def _labels(table: Any) -> list[Any]:
    labels: Any = table.columns if hasattr(table, "columns") else getattr(table, "index", None)
    labels = getattr(table, "_fields", labels)  # a row from ``itertuples``
    return list(labels) if np.iterable(labels) else []


def positions_of(names: Sequence[str], columns: Sequence[str], source: str = "The table") -> list[int]:
    """Where each of a network's `names` is among a table's `columns`."""
    counts = Counter(columns)
    if missing := [name for name in names if not counts[name]]:
        raise InputError(
            f"{source} lacks the network's column{'s' * (len(missing) > 1)} {listed(missing, quote=True)}. "
            f"It has {listed(columns, quote=True)}. Columns are matched by name, so add or rename the missing ones."
        )
    if repeated := [name for name in names if counts[name] > 1]:
        raise InputError(f"{source} has several columns named {listed(repeated, quote=True)}. Keep one.")
    positions = {name: position for position, name in enumerate(columns)}
    return [positions[name] for name in names]


def by_name(table: Any, names: Names | None) -> Any:
    """The columns of a data frame that have these `names`, in their order. Anything else is returned as it is."""
    if names is None or not hasattr(table, "__getitem__"):
        return table
    if isinstance(table, list) and table and _labels(table[0]):
        return [by_name(row, names) for row in table]
    labels = _labels(table)
    columns = [as_name(label) for label in labels]
    if not any(isinstance(label, str | tuple) for label in labels) and not set(names) <= set(columns):
        return table  # numbered columns have no names, unless the network's names are those numbers
    positions = positions_of(names, columns)
    if not hasattr(table, "columns"):
        return np.array(list(table), object)[positions].tolist()  # a row may hold numbers beside text
    return table[[labels[position] for position in positions]]


def targets_by_name(y: Any, names: Names | None) -> Any:
    """`by_name` for targets or labels, where a series is a column, and its index names examples."""
    return by_name(y, names) if hasattr(y, "columns") else y


class Positions(np.ndarray):
    """Labels that know that they are positions among these `classes`. Indexing keeps that, and arithmetic does not."""

    classes: Names | None = None

    @classmethod
    def among(cls, classes: Names | None, y: np.ndarray) -> "Positions":
        positions = y.view(cls)
        positions.classes = classes
        return positions

    def __array_finalize__(self, source: Any) -> None:
        self.classes = getattr(source, "classes", None)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def as_positions(y: np.ndarray, names: Names | None) -> np.ndarray:
    """Class numbers, marked as such if `class_numbers` could take them for `names`."""
    return Positions.among(names, y) if _by_value(names) else y


def _by_value(names: Names | None) -> dict[float, int]:
    """The position of each class that has a number for its name, unless those numbers are the positions."""
    found = {float(name): at for at, name in enumerate(names or ()) if _NUMBER.fullmatch(name)}
    return found if any(value != at for value, at in found.items()) else {}


def check_spellings(labels: Sequence[str], source: str, remedy: str) -> None:
    """Refuse different `labels` that seem to be spellings of one."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault("".join(label.casefold().split()), label)) != label:
            raise InputError(
                f"{source} has the labels {other!r} and {label!r}, which differ only in case or spacing. "
                f"If they are one class, spell them alike. Otherwise: {remedy}"
            )


def _numeric_labels(y: Any, names: Names) -> Any:
    """Numbers that may be the classes' `names` or their positions."""
    values, positions = as_array(y, "The array of labels"), _by_value(names)
    if (values.ndim > 1 and values.shape[1] > 1) or not (found := set(values.ravel().tolist())) <= positions.keys():
        return y
    is_category = str(getattr(y, "dtype", "")) == "category"
    if not is_category and found <= {*range(len(names))} and any(positions[value] != value for value in found):
        raise InputError(
            f"The classes are named {listed(names, quote=True)}, so numeric labels may be those "
            "names or positions from 0. Give them as text: y.astype(str) for names, or "
            "np.array(net.class_names)[y] for positions."
        )
    return np.reshape([positions[value] for value in values.ravel().tolist()], values.shape)


def class_numbers(y: Any, names: Names | None) -> Any:
    """Labels as their positions among the class `names`. Numbers are positions already, unless they are the names."""
    if isinstance(y, Positions):
        is_other_order = y.classes and names and y.classes != names and not set(y.classes).isdisjoint(names)
        if not is_other_order:  # the same classes, perhaps under other names
            return y
        y = np.array(y.classes)[y]
    labels = y if isinstance(y, np.ndarray) or hasattr(y, "detach") else np.asarray(y, object)
    given = labels.ravel().tolist() if getattr(labels.dtype, "kind", "f") in "OUT" else []
    is_text = any(isinstance(label, str) for label in given)
    if not is_text and names and _by_value(names):
        return _numeric_labels(y, names)
    if not is_text and str(getattr(y, "dtype", "")) != "category":
        return y
    positions = {name: position for position, name in enumerate(names or ())}
    unknown = [name for name in dict.fromkeys(map(as_name, given)) if name not in positions]
    if not unknown:
        return np.reshape([positions[as_name(label)] for label in given], labels.shape)
    if not is_text:
        return y
    if names is None:
        raise InputError(
            f"The labels are text ({listed(unknown, quote=True)}), but the names of the classes are not known. "
            "Give class numbers, or name the network's classes with net.with_names(classes=[...])."
        )
    raise InputError(
        f"The labels hold {listed(unknown, quote=True)}, but the classes are {listed(names, quote=True)}. "
        "Correct those labels."
    )


def listed(items: Iterable[Any], quote: bool = False) -> str:
    """The first few items, for a message. With `quote`, each is in quotes, and a long one is cut short."""
    texts = [str(item) for item in items]
    shown = [repr(text[:40]) if quote else printable(text) for text in texts[:_MOST_SHOWN]]
    return ", ".join(shown) + (f" and {len(texts) - _MOST_SHOWN} more" if len(texts) > _MOST_SHOWN else "")


def printable(text: str) -> str:
    """Text from a file may hold line breaks or a terminal's control codes, and is then quoted and escaped."""
    return text if text.isprintable() else repr(text)
