"""Measure and wrap text, and find labels that overlap."""

import functools
import itertools
from collections.abc import Callable, Iterable

from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

_HINTING = 1.065  # on a screen, text can be this much wider than its outline


def text_width(words: str, font: FontProperties) -> float:
    """The width of one line, in inches."""
    advances = _advances(font.copy())  # it becomes a key
    for character in set(words) - advances.keys():
        between, bars = (
            text_to_path.get_text_width_height_descent(s, font, False)[0] for s in (f"|{character}|", "||")
        )
        advances[character] = between - bars
    return _HINTING * sum(map(advances.__getitem__, words)) / 72


def wrap(words: str, font: FontProperties, room: float) -> str:
    """`words` in even lines of at most `room` inches. A word is broken only if it is longer than a line."""
    width = functools.cache(functools.partial(text_width, font=font))
    lines: list[str] = []
    for paragraph in words.split("\n"):
        pieces = [
            piece for word in paragraph.split() for piece in _pieces(f"{word} ", lambda s: width(s.strip()) <= room)
        ]
        # Take the narrowest wrapping that has the fewest lines, so that no last word stands alone.
        tried = [_filled(pieces, width, share * room) for share in (0.6, 0.7, 0.8, 0.9, 1)]
        lines.extend(min(tried, key=lambda filled: len(filled)))
    return "\n".join(lines)


def overlapping_ticks(axis: Axis) -> list[Text]:
    """The tick labels to hide, at even steps, so that the others do not overlap."""
    low, high = sorted(axis.get_view_interval())
    slack, places = 1e-9 * (high - low), axis.get_majorticklocs()
    ticks = zip(places, axis.get_major_ticks(len(places)), strict=True)
    axis.get_majorticklabels()  # brings their text and places up to date
    labels = [tick.label1 for at, tick in ticks if low - slack <= at <= high + slack and tick.label1.get_visible()]
    boxes = [label.get_window_extent().expanded(1.25, 1.1) for label in labels]
    for step in range(1, len(labels) + 1):
        if not any(a.overlaps(b) for a, b in itertools.pairwise(boxes[::step])):
            return [label for i, label in enumerate(labels) if i % step]
    return []


def overlapping_labels(texts: Iterable[Text]) -> list[Text]:
    """The labels of points that would be written over an earlier one."""
    boxes = {text: text.get_window_extent().padded(-0.25) for text in texts if text.get_visible()}
    return [b for a, b in itertools.combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]


def _filled(pieces: list[str], width: Callable[[str], float], room: float) -> list[str]:
    lines, used = [""], 0.0
    for piece in pieces:
        if used and used + width(piece.strip()) > room:
            lines, used = [*lines, ""], 0.0
        lines[-1] += piece
        used += width(piece)
    return [line.strip() for line in lines]


def _pieces(word: str, fits: Callable[[str], bool]) -> list[str]:
    """Parts of `word` that fit, ending after punctuation where there is some."""
    if len(word.strip()) < 2 or fits(word):
        return [word]
    end = next(end for end in range(2, len(word) + 1) if not fits(word[:end])) - 1
    end = max(word.rfind(mark, 0, end) for mark in "-_/") + 1 or end
    return [word[:end], *_pieces(word[end:], fits)]


@functools.cache
def _advances(font: FontProperties) -> dict[str, float]:
    """The widths of the characters that have been measured in `font`, in points."""
    return {}
