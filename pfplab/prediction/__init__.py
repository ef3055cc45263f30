"""From a network's outputs to probabilities or targets, with their uncertainty."""

from pfplab.backend.points import sobol_points
from pfplab.prediction.classes import Prediction
from pfplab.prediction.heads import predict
from pfplab.prediction.labels import LabelPrediction
from pfplab.prediction.regression import RegressionPrediction

__all__ = ["LabelPrediction", "Prediction", "RegressionPrediction", "predict", "sobol_points"]
