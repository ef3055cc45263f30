"""Telling a spreadsheet's row of totals or averages from an example that is merely labelled so."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from pfplab.files.numerals import parse_number

_LABEL = re.compile(
    r"(grand |sub-?|overall )?(totals?|sums?|summe|gesamt|averages?|avg\.?|means?|median|mittelwert):?", re.IGNORECASE
)
_MOST_COLUMNS = 20

Cells = Sequence[Sequence[str]]


def labelled_as_summaries(rows: Cells) -> dict[str, list[int]]:
    """The positions of the rows that start with a word such as "Total" or "average", by that word."""
    found: dict[str, list[int]] = {}
    for position, cells in enumerate(rows):
        if _LABEL.fullmatch(label := next(filter(None, cells))):
            found.setdefault(label, []).append(position)
    return found


def first_summary(rows: Cells, numeric: Sequence[bool], decimal: str | None) -> int | None:
    """The position of a row whose label and numbers both say that it summarises other rows.

    A label that recurs is a class, unless all of its rows are summaries, as subtotals are.
    """
    labels = labelled_as_summaries(rows)
    marked = sorted(itertools.chain(*labels.values()))
    for position in marked:
        if numeric[rows[position].index(next(filter(None, rows[position])))]:  # no class stands among numbers
            return position
    if not marked:
        return None
    # In a constant column, every row is the average.
    varying = (c for c, is_numeric in enumerate(numeric) if is_numeric and any(r[c] != rows[0][c] for r in rows))
    columns = list(itertools.islice(varying, _MOST_COLUMNS))
    cells = [[row[column] for column in columns] for row in rows]
    for mark in decimal or ".,":
        values = np.array([[parse_number(cell, mark) for cell in row] for row in cells], float)
        values[np.isinf(values)] = np.nan
        # The rows with another of these labels may be summaries too, or examples that a summary includes.
        for positions in labels.values():
            if any(_are_summaries(positions, left_out, cells, values, mark) for left_out in (marked, positions)):
                return positions[0]
    return None


def _are_summaries(positions: list[int], marked: list[int], cells: Cells, values: np.ndarray, decimal: str) -> bool:
    """Whether most numbers at each of `positions` are a statistic of all rows not `marked`, or of the block above."""
    overall = _statistics(np.delete(values, marked, axis=0))
    unmarked = set(range(len(values))) - set(marked)
    first, last = min(unmarked, default=0), max(unmarked, default=0)
    previous = dict(zip(marked, [-1, *marked], strict=False))
    for position in positions:
        statistics = _statistics(values[previous[position] + 1 : position])
        if not first < position < last:  # above or below the whole table
            statistics = np.concatenate([statistics, overall])
        row = values[position]
        rounding = np.array([0.5 * 10.0 ** -len(cell.partition(decimal)[2]) for cell in cells[position]])
        agrees = (np.abs(statistics - row) <= rounding + 1e-3 * np.abs(row)).any(axis=0)
        if 2 * agrees.sum() <= np.isfinite(row).sum():
            return False
    return True


def _statistics(block: np.ndarray) -> np.ndarray:
    """A row each for the sums, the means and the medians. Lying midway between just two examples proves nothing."""
    if len(block) < 2:
        return block[:0]
    with np.errstate(all="ignore"):
        return np.stack([f(block, axis=0) for f in ((np.sum, np.mean, np.median) if len(block) > 2 else (np.sum,))])
