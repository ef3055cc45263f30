"""The rows of a comparison's table."""

import math
from typing import NamedTuple

import numpy as np

from pfplab import metrics
from pfplab.analysis.evaluation import Evaluation


class Row(NamedTuple):
    """How a score is shown."""

    label: str
    format: str


#: Every score by its name in `Comparison.table`, in the order shown.
ROWS = {
    "accuracy": Row("Accuracy", ".4f"),
    "nll": Row("NLL (nats)", ".4f"),
    "ece": Row("ECE", ".4f"),
    "auroc_mutual_information": Row("AUROC, mutual information", ".4f"),
    "auroc_logit_variance": Row("AUROC, mean logit variance", ".4f"),
    "distance": Row("Distance from sampling", ".4f"),
    "distance_unfamiliar": Row("Distance from sampling, unfamiliar", ".4f"),
    "std_ratio": Row("Logit std / sampled", ".3f"),
    "std_ratio_unfamiliar": Row("Logit std / sampled, unfamiliar", ".3f"),
    "latency_ms": Row("Latency (ms)", ",.3f"),
}


def label_scores(result: Evaluation, y: np.ndarray) -> dict[str, float]:
    """How well a method predicts the labels."""
    return {score.__name__: score(result.prediction, y) for score in (metrics.accuracy, metrics.nll, metrics.ece)}


def detection_scores(familiar: Evaluation, unfamiliar: Evaluation) -> dict[str, float]:
    """How well a method's uncertainty tells unfamiliar inputs from familiar ones."""
    return {
        "auroc_mutual_information": metrics.auroc(
            familiar=familiar.prediction.mutual_information, unfamiliar=unfamiliar.prediction.mutual_information
        ),
        "auroc_logit_variance": metrics.auroc(
            familiar=familiar.logits.var.mean(axis=1), unfamiliar=unfamiliar.logits.var.mean(axis=1)
        ),
    }


def agreement_scores(result: Evaluation, sampled: Evaluation, suffix: str = "") -> dict[str, float]:
    """How close a method comes to sampling."""
    varies = sampled.logits.var > 0
    ratios = result.logits.std[varies] / sampled.logits.std[varies]
    return {
        f"distance{suffix}": metrics.total_variation(result.prediction, sampled.prediction),
        f"std_ratio{suffix}": float(np.median(ratios)) if ratios.size else math.nan,
    }
