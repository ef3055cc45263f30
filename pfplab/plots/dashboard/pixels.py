"""What each method makes of one example whose output has pixels: maps of its prediction and its uncertainties."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.collections import LineCollection

from pfplab.plots.dashboard.canvas import FAINT, HEIGHT, Canvas
from pfplab.plots.dashboard.outputs import COLORS
from pfplab.plots.dashboard.tiles import place
from pfplab.plots.pixels import as_plane, class_colors
from pfplab.results.answers import rounded

_LEFT, _TOP, _WIDTH, _HEIGHT, _STEP = 462, 62, 128, 180, 138


class PixelPanels:
    """A panel for each of the `titles`. Its images stand one above the other, and its sequences are lines."""

    def __init__(self, canvas: Canvas, titles: Sequence[str], classes: int) -> None:
        self._classes, self._panels = class_colors(classes), []
        for column, title in enumerate(titles):
            left = _LEFT + _STEP * column
            ax = canvas.panel((left, _TOP, _WIDTH, _HEIGHT), title, bold=False)
            note = canvas.text(left + _WIDTH / 2, _TOP + _HEIGHT + 4, color=FAINT, size=7.5, ha="center", va="top")
            self._panels.append((canvas.image(ax), canvas.moving(LineCollection([], linewidths=1.2), ax), note))
        look: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center", "size": 8}
        self._methods = {method: canvas.text(_LEFT - 8, _TOP, color=shade, **look) for method, shade in COLORS.items()}

    def show(self, maps: Mapping[str, Sequence[np.ndarray]]) -> None:
        """Each method's maps, in the order of the titles. The methods share each scale."""
        for column, (image, lines, note) in enumerate(self._panels):
            planes = np.array([as_plane(each[column]) for each in maps.values()])
            are_classes = planes.dtype.kind == "i"
            low, high = planes.min() if column == 0 else 0, planes.max()
            shares = (planes - low) / (high - low or 1)
            if planes.ndim == 2:
                steps = np.linspace(0, 1, planes.shape[1])
                lines.set(segments=[np.column_stack([steps, each]) for each in shares], colors=[*map(COLORS.get, maps)])
                image.set_data(np.zeros((1, 1, 4)))
                image.axes.set(xlim=(0, 1), ylim=(-0.03, 1.03))
            else:
                cmap = mpl.colormaps["magma" if column else "viridis"]
                place(image, _stacked(self._classes(planes, bytes=True) if are_classes else cmap(shares, bytes=True)))
            note.set_text("A colour for each class" if are_classes else f"{rounded(low)} to {rounded(high)}")
        # The images fill the panel's height or its width.
        height = min(_HEIGHT, _WIDTH * len(maps) * planes.shape[1] / planes.shape[-1])
        for row, (method, label) in enumerate(self._methods.items()):
            label.set_text(method if method in maps and planes.ndim == 3 else "")
            middle = _TOP + _HEIGHT / 2 + max(height, 50 * len(maps)) * ((row + 0.5) / len(maps) - 0.5)
            label.set_y(1 - middle / HEIGHT)


def _stacked(tiles: np.ndarray) -> np.ndarray:
    """Coloured tiles one above the other, with clear gaps."""
    gap = -(-tiles.shape[1] // 32)
    return np.pad(tiles, ((0, 0), (gap, 0), (0, 0), (0, 0))).reshape(-1, *tiles.shape[2:])[gap:]
