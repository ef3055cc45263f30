"""Measurements of the pass, whose results print and plot themselves."""

from pfplab.analysis.comparison import Comparison, compare
from pfplab.analysis.evaluation import Evaluation
from pfplab.analysis.layer_check import check_layer
from pfplab.analysis.layer_report import LayerCheck
from pfplab.analysis.timing import Timing, time_calls

__all__ = ["Comparison", "Evaluation", "LayerCheck", "Timing", "check_layer", "compare", "time_calls"]
