"""What scores and plots take. They know a prediction by its methods, so that they need not import its class."""

import math
from typing import Any

import numpy as np

from pfplab.checks import as_array, as_int, as_number
from pfplab.errors import InputError
from pfplab.names import Names, as_name, listed, targets_by_name


def predicts_targets(prediction: Any) -> bool:
    """Whether `prediction` is a distribution of real targets, as a `RegressionPrediction` is."""
    return hasattr(prediction, "log_density")


def as_targets(y: Any, shape: tuple[int, ...], names: Names | None) -> np.ndarray:
    """`y` with the `shape` of a batch, and its columns in the order of `names`.

    Axes of length 1 may be left out, and an image or a sequence may be flattened.
    """
    y = as_array(targets_by_name(y, names), "The array of targets").astype(np.float64)
    y = y.reshape(-1, 1) if y.ndim < 2 and shape[1:] == (1,) else y
    if y.shape in ((shape[0], math.prod(shape[1:])), (shape[0], *(length for length in shape[1:] if length > 1))):
        return y.reshape(shape)
    if y.shape != shape:
        raise InputError(f"The targets must have shape {shape}, a row for each example, but have shape {y.shape}.")
    return y


def as_level(level: Any) -> float:
    """The probability of an interval."""
    if not 0 < as_number(level, "level") < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
    return float(level)


def as_target(target: Any, targets: int, names: Names | None = None) -> int:
    """The number of one of `targets`, which may be given by one of their `names`."""
    if isinstance(target, str) and names:
        if as_name(target) not in names:
            raise InputError(f"There is no target {target!r}. The targets are {listed(names, quote=True)}.")
        return names.index(as_name(target))
    if as_int(target, "target", minimum=0) >= targets:
        raise InputError(f"target must be below {targets}, the number of targets, but is {target}.")
    return int(target)


def as_prediction(prediction: Any) -> Any:
    """`prediction`, if it is a regressor's and not empty."""
    if not predicts_targets(prediction):
        raise InputError(
            f"This takes a RegressionPrediction, but got {type(prediction).__name__}. "
            "pfp.predict makes one from the result of a network that ends in GaussianHead."
        )
    if not len(prediction):
        raise InputError("The prediction is empty, and this needs at least one example.")
    return prediction
