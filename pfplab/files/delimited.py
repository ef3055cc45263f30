"""CSV and its relatives, as people and spreadsheets save them. An ambiguous value is refused with its line."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pfplab.errors import FormatError
from pfplab.files.headers import is_header
from pfplab.files.numerals import is_missing, is_number, is_word, parse_number
from pfplab.files.paths import open_content, read_up_to
from pfplab.files.summaries import first_summary
from pfplab.names import as_name

MAX_BYTES = 256 << 20

_SEPARATORS = "\t;|, "  # the comma comes late, because it may be a decimal mark
_SAMPLED_ROWS = 50


class FileRow(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """The rows of data in a file, all of one length. `header` is None if the columns have no names."""

    path: Path
    header: list[str] | None
    rows: list[FileRow]
    numeric: list[bool]
    separator: str
    skipped_lines: list[int]

    def name(self, column: int) -> str:
        """The column's name or number, for error messages."""
        return repr(self.header[column][:40]) if self.header and self.header[column] else str(column + 1)

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def numbers(self, columns: list[int], decimal: str | None) -> np.ndarray:
        """These columns as float64, of shape (rows, columns)."""
        cells = dict.fromkeys(row.cells[column] for row in self.rows for column in columns)
        decimal = decimal or self._decimal_mark(list(cells), columns)
        values = {cell: parse_number(cell, decimal) for cell in cells}
        for cell, value in values.items():
            if value is None or np.isinf(value):
                cause = f"is not a plain number with the decimal mark {decimal!r}"
                cause = "is a missing value" if not cell or is_missing(cell) else cause
                raise FormatError(f"{self._place(cell, columns)} {cause}. Correct it, or remove the row.")
        return np.array([[values[row.cells[column]] for column in columns] for row in self.rows], np.float64)

    def _decimal_mark(self, cells: list[str], columns: list[int]) -> str:
        readings = {cell: (parse_number(cell, "."), parse_number(cell, ",")) for cell in cells}
        differing = {cell: pair for cell, pair in readings.items() if pair[0] != pair[1]}
        for point, comma in differing.values():
            if point is None or comma is None:
                return "," if point is None else "."
        for cell, (point, comma) in differing.items():
            if "," in cell or self.separator == ";":
                raise FormatError(
                    f"{self._place(cell, columns)} may be {point:g} or {comma:g}. "
                    "Name the decimal mark: decimal='.' or ',' (--decimal on the command line)."
                )
        return "."

    def _place(self, cell: str, columns: list[int]) -> str:
        line, column = next((row.line, c) for row in self.rows for c in columns if row.cells[c] == cell)
        return f"{self.path}, line {line}, column {self.name(column)}: {cell[:40]!r}"


def read_table(
    path: Path,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    names: Sequence[str] = (),
    count: int | None = None,
) -> Table:
    """Find the separator, the header and the rows of data.

    Whether the first row is a header may be unclear. That is settled by `header`, by the `names` that it would hold,
    or by the `count` of the rows of data.
    """
    rows, separator = _split(_read_text(path), path, decimal)
    if not rows:
        raise FormatError(f"{path} holds no rows.")
    used = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    # Spreadsheets leave empty columns beside a table. One inside it is a column of missing values.
    rows = [FileRow(row.line, _trimmed(row.cells[used[0] :])) for row in rows]
    body = rows[len(rows) // 2 :][:_SAMPLED_ROWS]
    width = max(Counter(len(row.cells) for row in body).items(), key=lambda item: item[::-1])[0]
    numeric = [any(any(map(is_number, row.cells[c : c + 1])) for row in body) for c in range(width)]
    top, start = _find_header(rows, numeric, header, names, count, path)
    numeric += [True] * (len(top.cells) - width if top else 0)
    data = rows[start:] if top is None else _without_repeats(top, rows[start:], numeric)
    data = [_checked(row, len(numeric), path) for row in data]
    if not data:
        raise FormatError(f"{path} has a header, but no rows of data.")
    if len(numeric) > 1 and (summary := first_summary([row.cells for row in data], numeric, decimal)) is not None:
        line, cells = data[summary]
        raise FormatError(
            f"{path}, line {line}: {next(filter(None, cells))!r} looks like a row of totals or averages. "
            "Remove it, or rename it if it is an example."
        )
    skipped = [row.line for row in rows[:start] if row is not top]
    titles = None if top is None else _checked(top, len(numeric), path).cells
    return Table(path, titles, data, numeric, separator, skipped)


def _read_text(path: Path) -> str:
    from bs4 import UnicodeDammit  # slow to import

    with open_content(path) as stream:
        content = bytes(read_up_to(stream, MAX_BYTES + 1))
    if len(content) > MAX_BYTES:
        raise FormatError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for text. Save it as .npy.")
    # The statistical detectors misread short tables of numbers, so the encodings are named.
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "cp1252"])
    text = (decoded.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a")
    is_named = str(decoded.original_encoding).startswith(("utf-", "cp1252"))
    if not is_named or decoded.contains_replacement_characters or re.search("[\0-\x08]", text):
        raise FormatError(f"{path} is not a .npy, .npz, idx, image or CSV file. Save a spreadsheet as CSV in UTF-8.")
    return as_name(text)


def _split(text: str, path: Path, decimal: str | None) -> tuple[list[FileRow], str]:
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        return _parse(text[declared.end() :], declared[1], path), declared[1]
    lines = [line for line in text.splitlines() if re.search(r"\w", line)]
    sample = lines[len(lines) // 2 :][:_SAMPLED_ROWS]
    for separator in _SEPARATORS:
        if separator == decimal and '"' not in text:
            continue
        rows = [row.cells for line in sample for row in _parse(line, separator, path, strict=False)]
        if separator == " ":  # not the words of a label
            rows = [cells for cells in rows if any(map(is_number, cells))]
        split = [cells for cells in rows if len(cells) > 1 and (separator != "\t" or all(cells[-2:]) or len(cells) > 2)]
        if 2 * len(split) >= len(sample) and split:
            return _parse(text, separator, path), separator
    return _parse(text, "\t", path), "\t"


def _parse(text: str, separator: str, path: Path, strict: bool = True) -> list[FileRow]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    rows, line = [], 1
    try:
        for cells in reader:
            if strict and reader.line_num > line and any(_holds_rows(cell, separator) for cell in cells):
                raise FormatError(f"{path}, line {line}: a quotation mark is not closed. Close or remove it.")
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(FileRow(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"{path}, line {line}: {error}. Look for a quotation mark that is not closed.") from error
    return rows


def _holds_rows(cell: str, separator: str) -> bool:
    return separator in cell and any(is_number(line.split(separator)[-1]) for line in cell.splitlines()[1:])


def _trimmed(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return cells


def _find_header(
    rows: list[FileRow], numeric: list[bool], header: bool | None, names: Sequence[str], count: int | None, path: Path
) -> tuple[FileRow | None, int]:
    """The row that names the columns, if there is one, and the position of the first row of data."""
    if header is False:
        return None, 0
    width, start = len(numeric), _first_data_row(rows, numeric) if any(numeric) else 0
    has_full_row_above = any(len(row.cells) >= width for row in rows[:start])
    if named := [row for row in rows[:start] if set(names) & set(row.cells)]:
        top = max(named, key=lambda row: (len(set(names) & set(row.cells)), len(row.cells)))
        if len(top.cells) >= width:
            return top, start
        if not has_full_row_above:
            raise FormatError(
                f"{path}, line {top.line} names {len(top.cells)} columns, but the table has {width}. Name them all."
            )
    if not has_full_row_above:
        first, *below = (row.cells for row in rows[start : start + _SAMPLED_ROWS])
        header = header or is_header(first, below, numeric, names)
        if header is None and count is None:
            raise FormatError(
                f"{path}, line {rows[start].line}: {', '.join(first)[:60]!r} may name the columns or be an example. "
                "Say which: header=True or False (--header or --no-header on the command line)."
            )
        if header or (header is None and len(rows) - start - 1 == count):
            return rows[start], start + 1
    above = [row for row in rows[:start] if len(row.cells) >= width and all(row.cells[1:width])]
    if not above:
        return None, start
    # The names stand above a row of units, but below a title, which a single column cannot tell from them.
    return above[0] if width > 1 and len(above[0].cells) == width else above[-1], start


def _first_data_row(rows: list[FileRow], numeric: list[bool]) -> int:
    """The position of the first row with a number where the table has numbers."""

    def is_data(row: FileRow) -> bool:
        cells = list(compress(row.cells, numeric))
        if any(map(is_word, cells)):  # among units, a dash is no missing value
            cells = [cell for cell in cells if cell != "-"]
        return any(is_number(cell) or is_missing(cell) for cell in cells)

    start = next(i for i, row in enumerate(rows) if is_data(row))
    # A title may hold a number, but is shorter than the header below it.
    for i, row in enumerate(rows[:_SAMPLED_ROWS]):
        if len(row.cells) >= len(numeric):
            if i > start and not is_data(row):
                return next((j for j in range(i, len(rows)) if is_data(rows[j])), len(rows))
            break
    return start


def _without_repeats(header: FileRow, rows: list[FileRow], numeric: list[bool]) -> list[FileRow]:
    """Joined files repeat their header. But an example may equal a header of numbers."""
    others = [row for row in rows if row.cells != header.cells]
    sample = [row.cells for row in others[:_SAMPLED_ROWS]]
    return others if not all(map(is_number, header.cells)) or is_header(header.cells, sample, numeric) else rows


def _checked(row: FileRow, width: int, path: Path) -> FileRow:
    if len(row.cells) > width:
        raise FormatError(
            f"{path}, line {row.line} has {len(row.cells)} values, but the table has {width} columns. "
            "Look for a stray separator, or a decimal comma without quotation marks."
        )
    return FileRow(row.line, row.cells + [""] * (width - len(row.cells)))


def as_text(text: str) -> str:
    """`text` escaped for a CSV cell, so that a spreadsheet does not run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number(text) else text
