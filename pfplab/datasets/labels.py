"""From the labels in a file to the numbers of a network's classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfplab.checks import as_array
from pfplab.datasets.sources import Data
from pfplab.errors import InputError
from pfplab.files.numerals import parse_number
from pfplab.files.paths import PathLike
from pfplab.names import Names, Positions, as_name, as_names, check_spellings, listed
from pfplab.network import Network

_GIVE_CLASSES = "List the classes in the network's order with classes (--classes on the command line)."


@dataclass(frozen=True)
class Outputs:
    """What is known of the outputs that labels or targets are read for.

    One column of labels chooses among the `classes`. `class_count` is None for a regressor, and 0 where unknown.
    A task with a column for each output takes `width` columns, which may be named `columns`.
    One that `has_pixels` takes arrays as they are.
    """

    classes: Names | None = None
    class_count: int | None = 0
    columns: Names | None = None
    width: int = 1
    has_pixels: bool = False

    @classmethod
    def of(cls, net: Network | None, classes: Sequence[str] | None) -> "Outputs":
        if net is None:
            return cls() if classes is None else cls(as_names(classes, len(classes), "classes"), len(classes))
        head = with_class_names(net, classes).head
        if head.has_pixels:
            return cls(None, None, None, math.prod(head.shape[not head.is_continuous :]), has_pixels=True)
        if not head.has_columns:
            return cls(head.names, head.name_count or max(head.shape[0], 2))
        columns = head.names and tuple(name.strip() for name in head.names)  # as a table's cells are
        if head.is_continuous:
            return cls(None, None, columns, head.name_count)
        return cls(head.names, head.name_count, columns, head.name_count)


def with_class_names(net: Network, classes: Sequence[str] | None) -> Network:
    """`net` with these names for its classes. They may replace its own, but cannot move one to another class."""
    named = net.with_names(classes=classes)
    old, new = net.class_names or (), named.class_names or ()
    only_count = new == tuple(map(str, range(len(new)))) and set(new) != set(old)  # for labels that are positions
    if any(name in old and name != own for name, own in zip(new, old, strict=False)) and not only_count:
        raise InputError(
            f"The network's classes are {listed(old, quote=True)}, in this order, which {listed(new, quote=True)} "
            "contradicts. Leave out classes (--classes), since labels are matched by name."
        )
    return named


def with_labels(data: Data, y: np.ndarray, outputs: Outputs, source: PathLike, are_folders: bool = False) -> Data:
    """`data` with the targets `y`, or with the number of each label's class."""
    if not y.ndim or (y.ndim > 2 and not outputs.has_pixels) or len(y) != len(data.x):
        remedy = " If their first line is a header, make it a word." * (y.shape[:1] == (len(data.x) + 1,))
        raise InputError(f"There are {len(data.x):,} inputs, but the labels in {source} have shape {y.shape}.{remedy}")
    y = y.ravel() if y.size == len(y) else y
    if y.dtype.kind != "U" and (outputs.classes is None or y.ndim > 1):
        return replace(data, y=y.astype(np.int64) if y.dtype.kind in "biu" else as_array(y, str(source)))
    if y.dtype.kind == "b" and "True" not in (outputs.classes or ()):
        y = y.astype(np.int64)
    texts = [as_name(label) for label in y.ravel()]
    if "" in texts:
        raise InputError(f"Example {texts.index('') + 1} in {source} has no label. Add it, or remove the example.")
    labels, classes = sorted(set(texts)), outputs.classes
    are_whole = all(label.isdecimal() and len(label) < 10 for label in labels)
    if are_folders and are_whole and outputs.class_count is not None and not set(labels) & set(classes or ()):
        data = replace(data, notes=(*data.notes, *_on_folder_order(labels, outputs.class_count, source)))
    if classes is None and are_whole:
        return replace(data, y=np.array([int(text) for text in texts], np.int64).reshape(y.shape))
    if classes is None:
        check_spellings(labels, str(source), _GIVE_CLASSES)
        classes = tuple(labels)
    if outputs.class_count and len(classes) != outputs.class_count:
        raise InputError(
            f"The labels in {source} name {len(classes)} classes, but the network has {outputs.class_count}. "
            + _GIVE_CLASSES
        )
    numbers = _class_numbers(labels, classes, source)
    note = f"The labels are {listed([f'{number} for {name!r}' for number, name in enumerate(classes)])}."
    y = np.array([numbers[text] for text in texts], np.int64).reshape(y.shape)
    return replace(data, y=Positions.among(classes, y), classes=classes, notes=(*data.notes, note))


def _class_numbers(labels: list[str], classes: Names, source: PathLike) -> dict[str, int]:
    """Each label's class: by its name, or else by its value, so that 1.0 finds the class "1"."""
    by_name = {name.strip(): number for number, name in enumerate(classes)}
    by_name |= {name: number for number, name in enumerate(classes)}
    values = [parse_number(name, ".") for name in classes]
    if all(value in (None, number) for number, value in enumerate(values)):  # no name speaks against counting from 0
        values = list(range(len(classes)))
    by_value = {value: number for number, value in enumerate(values) if values.count(value) == 1}
    by_value.pop(None, None)
    found = {label: by_name.get(label, by_value.get(parse_number(label, "."))) for label in labels}
    if unknown := [label for label, number in found.items() if number is None]:
        raise InputError(
            f"{source} has labels that are not among the classes: {listed(unknown, quote=True)}. The classes are "
            f"{listed(classes, quote=True)}. Correct the labels, or give the classes as the labels spell them "
            "(--classes)."
        )
    return {label: number for label, number in found.items() if number is not None}


def _on_folder_order(folders: list[str], class_count: int, source: PathLike) -> list[str]:
    """Refuse numbered folders whose order depends on how they are sorted, and note where just their numbers do."""
    numbers = sorted(map(int, folders))
    could_lack_some = numbers[-1] < class_count and set(folders) == set(map(str, numbers))
    as_text = sorted(map(str, range(class_count))) if could_lack_some else folders
    as_numbers = sorted(as_text, key=int)
    if any(a != b and a in folders for a, b in zip(as_text, as_numbers, strict=True)):
        raise InputError(
            f"The class folders in {source} have two orders: numeric ({listed(as_numbers)}) and that of "
            f"torchvision's ImageFolder, which sorts them as text ({listed(as_text)}). {_GIVE_CLASSES}"
        )
    note = (
        f"The class folders are taken as the numeric labels {listed(numbers)}, where torchvision's ImageFolder "
        f"would number them {listed(range(len(numbers)))}. If that is how the network learnt: {_GIVE_CLASSES}"
    )
    return [note] * (numbers[-1] >= len(numbers))
