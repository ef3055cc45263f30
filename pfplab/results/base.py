"""The base of all results: how they show themselves as text and in a notebook."""

import html
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pfplab.results.lazy import pd


class TabularResult(ABC):
    """A result that is shown as a heading, a table and notes. All three are plain text, which is escaped for HTML.

    A subclass gives `_formatted`, and `_heading` or `_notes` if it has any. As a dataclass it needs
    ``repr=False``. By convention its numbers are in ``table``, and its ``plot(ax=None)`` gets
    its axes from `pfplab.plots.panels.axes_for`.
    """

    #: Arguments for both ``DataFrame.to_string`` and ``to_html``, such as `index`, `float_format` and `max_rows`.
    _table_options: ClassVar[dict[str, Any]] = {}

    def _heading(self) -> list[str]:
        """The lines above the table."""
        return []

    @abstractmethod
    def _formatted(self) -> "pd.DataFrame":
        """The table as it is shown. One without rows is left out."""

    def _notes(self) -> list[str]:
        """The lines below the table."""
        return []

    def __repr__(self) -> str:
        table, notes = self._formatted(), self._notes()
        above = [*self._heading(), *([table.to_string(**self._table_options)] if len(table) else [])]
        return "\n\n".join("\n".join(lines) for lines in (above, notes) if lines)

    def _repr_html_(self) -> str:
        table = self._formatted()
        shown = table.to_html(border=0, **self._table_options) if len(table) else ""
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        parts = _paragraph(self._heading()) + shown + _paragraph(self._notes())
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def _paragraph(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""
