"""Plots of arrays. Each draws on the `ax` it is given and returns it; none touches pyplot or rcParams."""

from pfplab.plots.agreement import information
from pfplab.plots.calibration import bin_counts, probabilities, reliability
from pfplab.plots.detection import risk_coverage, roc
from pfplab.plots.distributions import logits, uncertainty
from pfplab.plots.pixels import maps
from pfplab.plots.regression import fit, interval_calibration
from pfplab.plots.rules import error_map, rule_histogram
from pfplab.plots.theme import color, figure, style
from pfplab.plots.timings import speed

__all__ = [
    "bin_counts",
    "color",
    "error_map",
    "figure",
    "fit",
    "information",
    "interval_calibration",
    "logits",
    "maps",
    "probabilities",
    "reliability",
    "risk_coverage",
    "roc",
    "rule_histogram",
    "speed",
    "style",
    "uncertainty",
]
