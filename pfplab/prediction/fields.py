"""The arrays in which an export gives a prediction, and how closely its self-test holds them to NumPy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TOLERANCE = 1e-3
#: Rounding in float32, as a share of an example's largest output. It matters where the variance is tiny.
ROUNDING = 1e-4


class Field(NamedTuple):
    """One array: its meaning for the README and the header, and how its self-test reads the NumPy prediction.

    `tolerance` takes the prediction and the expected values. Those are its `attribute`, by default the field's name.
    """

    meaning: str
    tolerance: Callable[[Any, np.ndarray], np.ndarray] = lambda _, values: TOLERANCE * np.maximum(np.abs(values), 1)
    attribute: str = ""


def largest(values: np.ndarray) -> np.ndarray:
    """Each example's largest magnitude, with all axes kept."""
    return np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
