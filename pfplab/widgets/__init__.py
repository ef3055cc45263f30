"""Interactive figures for notebooks."""

from pfplab.widgets.live import LiveFigure
from pfplab.widgets.picker import pick_image
from pfplab.widgets.rules import compare_max_rules, explore_rules

__all__ = ["LiveFigure", "compare_max_rules", "explore_rules", "pick_image"]
