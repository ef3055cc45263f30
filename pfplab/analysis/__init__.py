"""Measurements of the pass, whose results print and plot themselves."""

from pfplab.analysis.comparison import Comparison, compare
from pfplab.analysis.diagnosis.result import Diagnosis, Finding
from pfplab.analysis.diagnosis.search import diagnose
from pfplab.analysis.evaluation import Evaluation
from pfplab.analysis.fitting import Fit, calibrate_to_labels, match_sampling
from pfplab.analysis.layer_check import check_layer
from pfplab.analysis.layer_report import LayerCheck
from pfplab.analysis.reference import Reference
from pfplab.analysis.regression import RegressionComparison
from pfplab.analysis.speed.ablating import Ablation, ablation
from pfplab.analysis.speed.profiling import Profile, profile
from pfplab.analysis.speed.result import Benchmark
from pfplab.analysis.speed.sweep import benchmark
from pfplab.analysis.timing import Timing, time_calls
from pfplab.analysis.tradeoff import frontier
from pfplab.analysis.tradeoff_result import Frontier
from pfplab.analysis.worth import Worth

__all__ = [
    "Ablation",
    "Benchmark",
    "Comparison",
    "Diagnosis",
    "Evaluation",
    "Finding",
    "Fit",
    "Frontier",
    "LayerCheck",
    "Profile",
    "Reference",
    "RegressionComparison",
    "Timing",
    "Worth",
    "ablation",
    "benchmark",
    "calibrate_to_labels",
    "check_layer",
    "compare",
    "diagnose",
    "frontier",
    "match_sampling",
    "profile",
    "time_calls",
]
