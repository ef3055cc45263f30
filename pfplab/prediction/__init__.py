"""From a network's outputs to probabilities or targets, with their uncertainty."""

from pfplab.backend.points import sobol_points
from pfplab.prediction.dispatch import predict
from pfplab.prediction.normal_mixture import RegressionPrediction
from pfplab.prediction.probabilities import Prediction
from pfplab.prediction.tasks.labels import LabelPrediction
from pfplab.prediction.tasks.segmentation import SegmentationPrediction

__all__ = ["LabelPrediction", "Prediction", "RegressionPrediction", "SegmentationPrediction", "predict", "sobol_points"]
