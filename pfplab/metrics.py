"""Scores of class probabilities. Wherever `probs` is asked for, a `Prediction` serves too."""

from typing import Any, NamedTuple

import numpy as np

from pfplab.checks import as_array, as_int, check_size
from pfplab.errors import InputError

__all__ = ["Reliability", "accuracy", "auroc", "ece", "nll", "reliability", "total_variation"]

# Admits probabilities that were rounded or kept in half precision, but not logits.
_SUM_TOLERANCE = 1e-2


class Reliability(NamedTuple):
    """The mean confidence, the accuracy and the number of examples in each bin that has any."""

    confidence: np.ndarray
    accuracy: np.ndarray
    examples: np.ndarray


def accuracy(probs: Any, y: Any) -> float:
    """The fraction of examples whose most probable class is their label `y`."""
    probs = _as_probs(probs)
    return float(np.mean(probs.argmax(axis=1) == as_labels(y, *probs.shape)))


def nll(probs: Any, y: Any) -> float:
    """The mean negative log probability of the labels `y`, in nats.

    Nothing is clipped: a plain probability of 0 gives infinity, which a `Prediction` never does.
    """
    plain = _as_probs(probs)
    with np.errstate(divide="ignore"):
        log_probs = probs.log_probs if hasattr(probs, "log_probs") else np.log(plain)
    return float(np.mean(0.0 - log_probs[np.arange(len(plain)), as_labels(y, *plain.shape)]))


def reliability(probs: Any, y: Any, bins: int = 10) -> Reliability:
    """Group examples by their largest probability, in `bins` of equal width that include their upper edge."""
    probs, bins = _as_probs(probs), as_int(bins, "bins")
    check_size([bins], "The array of bins")
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == as_labels(y, *probs.shape)
    _, which, examples = np.unique(
        np.searchsorted(np.arange(1, bins) / bins, confidence), return_inverse=True, return_counts=True
    )
    return Reliability(np.bincount(which, confidence) / examples, np.bincount(which, correct) / examples, examples)


def ece(probs: Any, y: Any, bins: int = 10) -> float:
    """The expected calibration error: the gap between confidence and accuracy, averaged over `reliability`."""
    curve = reliability(probs, y, bins)
    return float(np.average(np.abs(curve.accuracy - curve.confidence), weights=curve.examples))


def auroc(*, familiar: Any, unfamiliar: Any) -> float:
    """The chance that an unfamiliar example has a higher score than a familiar one. A tie counts half."""
    low, high = np.sort(_as_scores(familiar, "familiar")), _as_scores(unfamiliar, "unfamiliar")
    beaten = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(beaten.mean() / (2 * len(low)))


def total_variation(probs: Any, other: Any) -> float:
    """The mean distance ½ Σ|p − q| between two predictions: 0 if they are equal, 1 if they are disjoint."""
    probs, other = _as_probs(probs), _as_probs(other)
    if probs.shape != other.shape:
        raise InputError(f"The two predictions must have the same shape, but have {probs.shape} and {other.shape}.")
    return float(np.abs(probs - other).sum(axis=1).mean() / 2)


def as_labels(y: Any, examples: int, classes: int) -> np.ndarray:
    """`y` as one class number for each example."""
    labels = as_array(y, "The array of labels")
    if labels.size != examples or labels.shape not in ((), (examples,), (examples, 1)):
        remedy = "Convert one-hot labels with y.argmax(axis=1)." if labels.ndim == 2 else "Give one for each example."
        raise InputError(f"The labels must have shape ({examples},), but have shape {labels.shape}. {remedy}")
    labels = labels.reshape(examples)
    wrong = (labels < 0) | (labels >= classes) | (labels != np.round(labels))
    if wrong.any():
        raise InputError(
            f"The labels must be whole numbers from 0 to {classes - 1}, "
            f"but the one at index {wrong.argmax()} is {labels[wrong][0]:g}."
        )
    return labels.astype(np.intp)


def _as_probs(probs: Any) -> np.ndarray:
    probs = as_array(getattr(probs, "probs", probs), "The array of probabilities").astype(np.float64, copy=False)
    if probs.ndim != 2 or not probs.size:
        raise InputError(
            f"Probabilities must have shape (batch, classes) with at least one example, but have shape {probs.shape}."
        )
    if probs.min() < 0 or np.abs(probs.sum(axis=1) - 1).max() > _SUM_TOLERANCE:
        raise InputError("Probabilities must be non-negative and add up to 1 in each row. Pass logits to pfp.predict.")
    return probs


def _as_scores(scores: Any, name: str) -> np.ndarray:
    scores = as_array(scores, f"The array of {name} scores")
    if scores.ndim != 1 or not scores.size:
        raise InputError(f"The {name} scores must be one number for each example, but have shape {scores.shape}.")
    return scores
