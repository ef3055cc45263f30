"""Measurements of the pass, whose results print and plot themselves."""

from pfplab.analysis.comparison import Comparison, compare
from pfplab.analysis.evaluation import Evaluation
from pfplab.analysis.timing import Timing, time_calls

__all__ = ["Comparison", "Evaluation", "Timing", "compare", "time_calls"]
