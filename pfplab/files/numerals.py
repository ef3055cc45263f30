"""Numbers as people write them: either decimal mark, grouped thousands, a typographic minus."""

import re

_GROUPING = " \u00a0\u202f\u2009'\u2019"
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_GROUPING}][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans({mark: ".", other: None, **dict.fromkeys(_GROUPING)}) for mark, other in (".,", ",.")}
_MISSING = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|null|none|\?|-+|#[a-z/0-9]+[!?]?", re.IGNORECASE)


def parse_number(text: str, decimal: str) -> float | None:
    """The value of `text` if `decimal` is its decimal mark, or None if it is then no number."""
    if text.isascii() and text.isdigit():
        return float(text)
    text = text.replace("\u2212", "-")
    return float(text.translate(_PLAIN[decimal])) if _PATTERNS[decimal].fullmatch(text) else None


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_missing(text: str) -> bool:
    """Whether `text` marks a missing value, as "NA" and "#DIV/0!" do."""
    return _MISSING.fullmatch(text) is not None


def is_word(text: str) -> bool:
    """Whether `text` is neither empty, a number nor the mark of a missing value."""
    return bool(text) and not is_number(text) and not is_missing(text)
