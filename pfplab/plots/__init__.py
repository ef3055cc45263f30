"""Plots of arrays. Each draws on the `ax` it is given and returns it; none touches pyplot or rcParams."""

from pfplab.plots.calibration import probabilities, reliability
from pfplab.plots.distributions import logits, uncertainty
from pfplab.plots.latency import speed
from pfplab.plots.rules import error_map, rule_histogram
from pfplab.plots.theme import color, figure, style

__all__ = [
    "color",
    "error_map",
    "figure",
    "logits",
    "probabilities",
    "reliability",
    "rule_histogram",
    "speed",
    "style",
    "uncertainty",
]
