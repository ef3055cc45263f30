"""Scores of class probabilities and of regressors. Wherever `probs` is asked for, a `Prediction` serves too.

So does a `LabelPrediction`, each of whose labels then counts as an example of two classes, and a
`SegmentationPrediction`, each of whose pixels counts as one.
"""

from pfplab.metrics.classes import (
    Reliability,
    RiskCoverage,
    Roc,
    accuracy,
    aurc,
    auroc,
    brier,
    ece,
    fpr_at_95,
    mean_iou,
    nll,
    reliability,
    risk_coverage,
    roc,
    total_variation,
)
from pfplab.metrics.regression import IntervalCalibration, coverage, crps, interval_calibration, rmse

__all__ = [
    "IntervalCalibration",
    "Reliability",
    "RiskCoverage",
    "Roc",
    "accuracy",
    "aurc",
    "auroc",
    "brier",
    "coverage",
    "crps",
    "ece",
    "fpr_at_95",
    "interval_calibration",
    "mean_iou",
    "nll",
    "reliability",
    "risk_coverage",
    "rmse",
    "roc",
    "total_variation",
]
