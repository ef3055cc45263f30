"""What each method makes of one example: its outputs, its prediction, its uncertainty and its time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import MaxNLocator

from pfplab.distributions import Gaussian
from pfplab.plots.dashboard.canvas import FAINT, INK, WIDTH, Canvas, wrapped
from pfplab.plots.distributions import bin_edges
from pfplab.plots.theme import PFP, SAMPLING, color
from pfplab.results.answers import Answer, Titles, rounded

PINNED = "Pinned"
#: The pinned pass is ink, which no method has as its colour.
COLORS = {PFP: color(PFP), SAMPLING: color(SAMPLING), PINNED: INK}

_LEFT, _TOP, _HEIGHT, _SIDE = 445, 62, 180, 885
_ROW_HEIGHT = 0.85
_NAME_CHARACTERS = 20


class OutputPanels:
    """Panels with so many `rows`, which are taken from `names`."""

    def __init__(self, canvas: Canvas, titles: Titles, names: Sequence[str], rows: int) -> None:
        self._longest = min(max(map(len, names)), _NAME_CHARACTERS)
        left, bottom = _LEFT + 8 + 6.3 * self._longest, _TOP + _HEIGHT
        width = 0.6 * (_SIDE - 40 - left)
        shared: dict[str, Any] = {"ylim": (0.9 - rows, 1), "yticks": -np.arange(rows), "yticklabels": []}
        self._outputs = ax = canvas.panel((left, _TOP, width, _HEIGHT), titles.outputs, **shared)
        self._histograms = canvas.moving(PolyCollection([], facecolors=COLORS[SAMPLING], alpha=0.5, linewidths=0), ax)
        self._curves = {
            method: canvas.moving(LineCollection([], colors=COLORS[method], **look), ax)
            for method, look in ((PFP, {"linewidths": 1.5}), (PINNED, {"linewidths": 0.9, "linestyles": "--"}))
        }
        box = (left + width + 22, _TOP, _SIDE - 44 - left - width, _HEIGHT)
        self._prediction = ax = canvas.panel(box, titles.prediction, **shared)
        self._bars = {m: canvas.moving(PolyCollection([], facecolors=c, linewidths=0), ax) for m, c in COLORS.items()}
        self._truth = canvas.moving(ax.plot([], [], "|", color=INK, markersize=150, markeredgewidth=1.2)[0])
        for ax, middle, label in (
            (self._outputs, left + width / 2, titles.outputs_axis),
            (self._prediction, box[0] + box[2] / 2, titles.prediction_axis),
        ):
            ax.xaxis.set_major_locator(MaxNLocator(4 if ax is self._outputs else 2))
            canvas.moving(ax.xaxis)
            canvas.text(middle, bottom + 28, label, ha="center", size=8)
        heights = _TOP + _HEIGHT * (np.arange(rows) + 0.55) / (rows + 0.1)
        look: dict[str, Any] = {"ha": "right", "va": "center", "linespacing": 0.9}
        size = 8 if max(map(len, names)) <= _NAME_CHARACTERS else 6
        self._names = [canvas.text(left - 5, y, size=size, **look) for y in heights]

    def show_outputs(self, names: Sequence[str], passes: Mapping[str, Gaussian], draws: np.ndarray) -> None:
        """The Gaussians of shape (rows,) of one or two passes, over draws of shape (n, rows)."""
        values = np.asarray(draws, float).T
        means, stds = (np.array([getattr(g, name) for g in passes.values()], float) for name in ("mean", "std"))
        lows, highs = np.quantile(values, [0.002, 0.998], axis=1, method="nearest")
        left, right = min(lows.min(), (means - 3 * stds).min()), max(highs.max(), (means + 3 * stds).max())
        margin = 0.03 * (right - left) or 1.0
        self._outputs.set_xlim(left - margin, right + margin)
        rows = [_ridge(*row, thinnest=margin / 8) for row in zip(means.T, stds.T, values, lows, highs, strict=True)]
        self._histograms.set_verts([steps - (0, row) for row, (steps, _) in enumerate(rows)])
        self._curves[PINNED].set_segments([])
        for position, method in enumerate(passes):
            self._curves[method].set_segments([curves[position] - (0, row) for row, (_, curves) in enumerate(rows)])
        for label, name in zip(self._names, names, strict=True):
            label.set_text(wrapped(name, 25, lines=2))

    def show_predictions(self, answers: Mapping[str, Answer], limits: tuple[float, float], truth: float | None) -> None:
        """Each method's bars, between `limits`. A line marks any `truth` on their axis."""
        self._prediction.set_xlim(limits)
        self._truth.set_data(*([[truth], [0.45]] if truth is not None else [[], []]))
        height = 0.8 / len(answers) / (1 if len(self._names) > 2 else 2)
        for place, (method, bars) in enumerate(self._bars.items()):
            bottom = 0.45 + height * (len(answers) / 2 - place - 1)
            ends = enumerate(answers[method].bars) if method in answers else ()
            bars.set_verts([_bar(start, stop, bottom - row, 0.92 * height) for row, (start, stop) in ends])


class AnswerPanels:
    """What every task shows: each method's answer in words, its uncertainty and its time."""

    def __init__(self, canvas: Canvas, titles: Titles) -> None:
        places = {PFP: (275, 35), SAMPLING: (665, 35), PINNED: (665, 16)}
        self._words = {m: canvas.text(*places[m], color=COLORS[m], weight="bold", size=9) for m in COLORS}
        self._caption = canvas.text(275, 16, size=9)
        self._uncertainty = _Bars(canvas, _TOP, titles.uncertainty)
        canvas.text(_SIDE, _TOP + 88, titles.parts, color=FAINT, size=7)
        self._times = _Bars(canvas, _TOP + 118, "Time")
        canvas.text(_SIDE, _TOP + 206, "One thread, weights drawn before", color=FAINT, size=7)

    def show(self, caption: str, answers: Mapping[str, Answer]) -> None:
        self._caption.set_text(wrapped(caption, 54 if PINNED in answers else 105))
        for method, text in self._words.items():
            words = wrapped(f"{method}: {answers[method].words}", 70) if method in answers else ""
            text.set(text=words, size=9 * 48 / max(len(words), 48))
        self._uncertainty.show({m: (f"{m}: {a.parts}", a.aleatoric, a.epistemic) for m, a in answers.items()})

    def show_times(self, seconds: Mapping[str, float], draws: int) -> None:
        """Each method's time, where sampling made so many `draws`."""
        names = {PFP: "One pass", SAMPLING: f"{draws:,} draws", PINNED: PINNED}
        self._times.show({m: (f"{names[m]}: {rounded(1e3 * time)} ms", 0, time) for m, time in seconds.items()})


class _Bars:
    """A labelled bar for each method, with a pale part and a strong one. The longest fills the panel."""

    def __init__(self, canvas: Canvas, top: float, title: str) -> None:
        ax = canvas.panel((_SIDE, top, WIDTH - 8 - _SIDE, 75), title, xlim=(0, 1), ylim=(-3, 0))
        ax.set_axis_off()
        shades = [(shade, alpha) for shade in COLORS.values() for alpha in (0.4, 1.0)]
        self._bars = canvas.moving(PolyCollection([], facecolors=shades, linewidths=0), ax)
        self._labels = [canvas.text(_SIDE, top + 11 + 25 * row, size=8) for row in range(len(COLORS))]

    def show(self, rows: Mapping[str, tuple[str, float, float]]) -> None:
        longest, bars = max(pale + strong for _, pale, strong in rows.values()) or 1, []
        for row, (method, label) in enumerate(zip(COLORS, self._labels, strict=True)):
            words, pale, strong = rows.get(method, ("", 0, 0))
            middle, end = pale / longest, (pale + strong) / longest
            bars += [_bar(0, middle, -0.95 - row, 0.33), _bar(middle, end, -0.95 - row, 0.33)]
            label.set_text(words)
        self._bars.set_verts(bars)


def _ridge(
    means: np.ndarray, stds: np.ndarray, draws: np.ndarray, low: float, high: float, thinnest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The outlines of a histogram and of Gaussians, as densities on one scale. A point is widened to `thinnest`."""
    stds = np.maximum(stds, thinnest / 2)[:, None]
    bins = int(min(np.sqrt(len(draws)), (high - low) / (2 * thinnest), 30))
    counts, edges = np.histogram(
        draws, bin_edges(draws, low, high, bins) if bins else [low - thinnest, high + thinnest]
    )
    density, z = counts / len(draws) / np.diff(edges), np.linspace(-3.2, 3.2, 49)
    curves = np.exp(-z * z / 2) / (stds * np.sqrt(2 * np.pi))
    scale = _ROW_HEIGHT / max(curves.max(), density.max())
    steps = np.column_stack([edges.repeat(2), np.r_[0, scale * density.repeat(2), 0]])
    return steps, np.stack([means[:, None] + stds * z, scale * curves], axis=-1)


def _bar(start: float, stop: float, bottom: float, height: float) -> list[tuple[float, float]]:
    return [(start, bottom), (stop, bottom), (stop, bottom + height), (start, bottom + height)]
