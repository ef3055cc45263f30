"""The explorer's picture: the data set on the left, one example on the right, and one of its layers beneath."""

from pfplab.plots.dashboard.canvas import Canvas
from pfplab.plots.dashboard.example import InputPanel
from pfplab.plots.dashboard.maps import LayerMaps
from pfplab.plots.dashboard.outputs import OutputPanels
from pfplab.plots.dashboard.overview import OverviewPanel
from pfplab.plots.dashboard.tiles import mosaic

__all__ = ["Canvas", "InputPanel", "LayerMaps", "OutputPanels", "OverviewPanel", "mosaic"]
