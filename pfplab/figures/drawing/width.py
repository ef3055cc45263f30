"""The width of a printed figure."""

from typing import Any

from pfplab.checks import as_number
from pfplab.errors import InputError

#: The text width of a one-column thesis, in inches.
WIDTH = 6.0
_NARROWEST, _WIDEST = 3.3, 7.0


def as_width(width: Any) -> float:
    """`width`, if figures can be laid out in so many inches."""
    if not _NARROWEST <= (inches := as_number(width, "width")) <= _WIDEST:
        raise InputError(
            f"The width must be from {_NARROWEST:g} to {_WIDEST:g} inches (84 to 177 mm), but is {inches:g}."
        )
    return inches
