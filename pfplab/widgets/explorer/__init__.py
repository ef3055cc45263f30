"""The explorer: its inputs, its numbers, the code that repeats them, and the widget."""

from pfplab.widgets.explorer.widget import Explorer, explore

__all__ = ["Explorer", "explore"]
