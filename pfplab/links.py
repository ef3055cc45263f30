"""Closed forms for the mean of a softmax. Each gives scores whose softmax is the class probabilities.

Both rest on E[σ(z)] ≈ σ(m / √(1 + πv/8)) for a Gaussian z.
"""

import numpy as np
from scipy.special import logsumexp

from pfplab.checks import check_size
from pfplab.gaussian import Gaussian


def mean_field(logits: Gaussian) -> np.ndarray:
    """Shrink each logit by its own variance."""
    return _shrunk(logits.mean, logits.var.astype(np.float64))


def pairwise(logits: Gaussian) -> np.ndarray:
    """Shrink each difference of two logits by its variance, so that what all logits share has no effect."""
    mean, var = logits.mean.astype(np.float64), logits.var.astype(np.float64)
    check_size((*mean.shape, mean.shape[1]), "The array of pairs of classes", remedy='Use link="mean-field".')
    spread = var[:, :, None] + var[:, None, :]
    if logits.cov is not None:
        spread = np.maximum(spread - 2 * logits.cov, 0)
    return -logsumexp(_shrunk(mean[:, None, :] - mean[:, :, None], spread), axis=2)


def _shrunk(mean: np.ndarray, var: np.ndarray) -> np.ndarray:
    return mean / np.sqrt(1 + np.pi / 8 * var)


CLOSED_FORMS = {"mean-field": mean_field, "pairwise": pairwise}
