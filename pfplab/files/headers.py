"""Telling a header of numbers, such as wavelengths or pandas' 0, 1, 2, from the first example of a table."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pfplab.files.numerals import is_number, is_word, parse_number

_HEADING = re.compile(
    r"(sample|subject|patient|file)([ _]?(id|name))?|id|index|name|unnamed: 0|labels?|class|targets?|category", re.I
)
_FEWEST_ROWS = 3  # with fewer, any first row stands apart
_LONG_COUNT = 10  # no example counts this far by chance
_FAR = 3  # in ranges of a column


def is_header(
    first: Sequence[str], below: Sequence[Sequence[str]], numeric: Sequence[bool], names: Sequence[str] = ()
) -> bool | None:
    """Whether the `first` row is a header, which would hold these `names`, and not an example. None if in doubt."""
    columns = [(cell, [row[c] for row in below if c < len(row)]) for c, cell in enumerate(first[: len(numeric)])]
    if names and set(names) <= set(first):
        # The names "0" and "1" in another order are also what an example of zeros and ones looks like.
        return None if list(names) != list(first) and all(cell in cells for cell, cells in columns) else True
    numbers = [(cell, cells) for cell, cells in columns if is_number(cell)]
    if not numbers or not below:
        return False
    words = sum(wanted and is_word(cell) for cell, wanted in zip(first, numeric, strict=False))
    has_words = words or any(_is_heading(cell, cells) for cell, cells in columns)
    counts = [cell for cell, _ in numbers] == [str(c) for c in range(len(numbers))]
    alone_whole = np.array([_is_whole(cell) and not any(map(_is_whole, cells)) for cell, cells in numbers])
    is_grid, stands_out = _grid_and_outlier(numbers, alone_whole)
    if words > len(numbers) or ((has_words or not first[0]) and (counts or is_grid or stands_out)):
        return True
    if counts and is_grid and (alone_whole.any() or len(numbers) >= _LONG_COUNT):
        return True
    may_count = counts and (len(numbers) > 1 or (len(first) == 1 and alone_whole[0]))
    return None if has_words or stands_out or may_count else False


def _is_heading(cell: str, below: list[str]) -> bool:
    """Whether `cell` is a usual heading, or the only text of its column that does not repeat."""
    if cell in below:
        return False
    repeats = len(below) >= _FEWEST_ROWS and min(Counter(below).values()) > 1
    return bool(_HEADING.fullmatch(cell)) or (repeats and is_word(cell))


def _grid_and_outlier(numbers: list[tuple[str, list[str]]], alone_whole: np.ndarray) -> tuple[bool, bool]:
    """Whether only the first row is evenly spaced, and whether it stands out, by that or in most of its columns."""
    values = np.array([_value(cell) for cell, _ in numbers])
    others = np.array([[_value(cell) for cell in row] for row in zip(*(cells for _, cells in numbers), strict=False)])
    with np.errstate(all="ignore"):
        is_grid = _is_evenly_spaced(values) and not any(map(_is_evenly_spaced, others))
        if len(others) < _FEWEST_ROWS or len(set(values)) == 1:
            return is_grid, False
        ranges = np.ptp(others, axis=0)
        far_outside = (np.abs(values - others).min(axis=0) > _FAR * ranges) & (ranges > 0)
    return is_grid, is_grid or 2 * np.sum(alone_whole | far_outside) > len(values)


def _value(cell: str) -> float:
    return next((value for mark in ".," if (value := parse_number(cell, mark)) is not None), np.nan)


def _is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdecimal()


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
