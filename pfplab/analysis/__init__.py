"""Measurements of the pass, whose results print and plot themselves."""

from pfplab.analysis.comparison import Comparison, compare
from pfplab.analysis.evaluation import Evaluation
from pfplab.analysis.layer_check import check_layer
from pfplab.analysis.layer_report import LayerCheck
from pfplab.analysis.speed.ablating import Ablation, ablation
from pfplab.analysis.speed.profiling import Profile, profile
from pfplab.analysis.speed.result import Benchmark
from pfplab.analysis.speed.sweep import benchmark
from pfplab.analysis.timing import Timing, time_calls

__all__ = [
    "Ablation",
    "Benchmark",
    "Comparison",
    "Evaluation",
    "LayerCheck",
    "Profile",
    "Timing",
    "ablation",
    "benchmark",
    "check_layer",
    "compare",
    "profile",
    "time_calls",
]
