"""Weights stored in float16."""

from dataclasses import replace

import numpy as np

from pfplab.compiler.plan.fusion import WeightedSum
from pfplab.errors import warn_user

_LARGEST = 2.0**15


def halve(weighted: WeightedSum) -> WeightedSum:
    """A sum of one term with float16 weights, and the factor that restores each output channel.

    Each channel is scaled to the top of float16's range, so only its spread matters. Variances that
    spread too far to keep their precision give a warning and stay as they are.
    """
    (weight,) = weighted.weights
    largest = np.abs(weight).max(axis=tuple(range(2, weight.ndim)), keepdims=True)
    scale = np.maximum(2.0 ** np.frexp(largest)[1] / _LARGEST, np.finfo(np.float32).tiny)
    scaled = weight / scale
    if weighted.of_variances and ((scaled > 0) & (scaled < np.finfo(np.float16).tiny)).any():
        warn_user(f"Layer {weighted.label} has weight variances that would underflow float16. They stay in float32.")
        return weighted
    return replace(weighted, weights=(scaled.astype(np.float16),), scale=scale.reshape(scale.shape[:2]))
