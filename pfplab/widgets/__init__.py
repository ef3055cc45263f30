"""Interactive figures for notebooks."""

from pfplab.widgets.live import LiveFigure
from pfplab.widgets.picker import pick_image

__all__ = ["LiveFigure", "pick_image"]
