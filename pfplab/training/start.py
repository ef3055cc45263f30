"""What a network takes from its training data before the first step: its names, its noise and its first posterior."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from pfplab.backend import NumpyBackend, Parameter
from pfplab.chunks import FITS_MEMORY, chunks, rows_at_once
from pfplab.distributions import Discrete, Gaussian
from pfplab.distributions.base import mean_of, varies
from pfplab.errors import InputError
from pfplab.layers import Layer
from pfplab.layers.linear import Linear
from pfplab.layers.recurrent.base import Recurrent
from pfplab.names import Names, Positions, as_name, check_spellings, column_names, listed
from pfplab.network import Network, Path, chunk_rows, run_forward
from pfplab.network.randomness import is_random
from pfplab.network.tasks import task_head

#: The first standard deviation of a weight that had none, in its `unit_of`. Small enough to keep the accuracy.
INITIAL_STD = 0.1

_MOST_EXAMPLES = 1000
# The share of the targets' variance that trained weights explain, and random ones hardly ever do.
_TRAINED_SHARE = 0.25


def with_names_of(net: Network, x: Any, y: Any) -> Network:
    """`net` with the names that it lacks from the columns of `x`, and from the columns or the labels of `y`."""
    if net.feature_names is None and hasattr(x, "columns"):
        net = net.with_names(features=column_names(x))
    if net.head.has_pixels:
        return net
    columns = column_names(y.to_frame() if isinstance(y, pd.Series) else y)
    is_one_an_output = len(columns or ()) == net.output_shape[0]
    if (head := net.head).is_continuous:
        return net.with_names(targets=columns) if net.target_names is None and is_one_an_output else net
    if net.class_names is not None:
        return net
    if head.has_columns and is_one_an_output:
        return net.with_names(classes=columns)
    return net.with_names(classes=_sorted_labels(y, head.name_count))


def check_class_order(net: Network, x: np.ndarray | Gaussian, y: Any) -> None:
    """Refuse class names that were sorted from the labels, if `net` was trained with the classes in another order."""
    if not net.class_names or net.head.has_columns or net.head.has_pixels or is_trained(net, x, y):
        return
    outputs, targets = _outputs_and_targets(net, x, y)
    _, order = optimize.linear_sum_assignment(np.nan_to_num(outputs.T @ targets), maximize=True)
    names, numbers = [net.class_names[at] for at in order], task_head(net, "Training").targets(y, x.shape[0])
    if is_trained(net.with_names(classes=names), x, np.array(net.class_names)[numbers]):
        raise InputError(
            "The network has no class names, and its outputs do not follow the sorted labels, but another order. "
            f"Name its classes first: net.with_names(classes={names})."
        )


def _sorted_labels(y: Any, count: int) -> Names | None:
    """The `count` different labels, if they are text or categories and so are not class numbers."""
    if hasattr(y, "detach"):  # a torch tensor
        return None
    if isinstance(y, Positions):  # as `datasets.read` gives them
        return y.classes if len(y.classes or ()) == count else None
    labels = np.asarray(y, object).ravel()
    categories = list(getattr(getattr(y, "dtype", None), "categories", ()))
    if not any(isinstance(label, str) for label in labels):
        return tuple(map(as_name, sorted(categories))) if len(categories) == count else None
    if (missing := pd.isna(labels)).any():
        raise InputError(f"The label of example {missing.argmax()} is missing. Drop the examples without a label.")
    names = sorted(set(map(as_name, categories if len(categories) == count else labels)))
    check_spellings(names, "y", "Name the classes with net.with_names(classes=[...]).")
    if len(names) != count:
        raise InputError(
            f"The network has {count} classes, but the labels name {len(names)}: {listed(names, quote=True)}. "
            "Build it with as many classes, or name all of its classes with net.with_names(classes=[...])."
        )
    return tuple(names)


def with_noise_of(net: Network, x: np.ndarray | Gaussian, y: Any) -> Network:
    """`net` with its head initialised from the data. A regressor without a noise parameter gets one."""
    layer = task_head(net, "Training").starting_layer(lambda: _errors(net, x, y)[0])
    return net if layer is None else net.replace(-1, layer)


def is_ordinary(net: Network) -> bool:
    """Whether `net` has real weights and nothing random, so that fitting it as it is would give no uncertainty."""
    weights = [weight for _, layer in net.walk() if (weight := _main_weight(layer)) is not None]
    return bool(weights) and not is_random(net) and not any(isinstance(weight, Discrete) for weight in weights)


def is_trained(net: Network, x: np.ndarray | Gaussian, y: Any) -> bool:
    """Whether the weights know something about these data, and so are worth centring a prior on."""
    error, variance = _errors(net, x, y)
    return bool(error.sum() < (1 - _TRAINED_SHARE) * variance.sum())


def with_gaussian_weights(net: Network) -> Network:
    """`net` with a small variance for each parameter that has a `unit_of`."""

    def widened(path: Path, name: str, parameter: Parameter) -> Parameter:
        unit = unit_of(net[path], parameter)
        return parameter if unit is None else Gaussian(mean_of(parameter), (INITIAL_STD * unit) ** 2)

    return net.map_parameters(widened)


def unit_of(layer: Layer, parameter: Parameter) -> float | None:
    """The root mean square of a point parameter of a dense, convolution or recurrent layer. None for any other."""
    if (weight := _main_weight(layer)) is None or varies(parameter) or isinstance(parameter, Discrete):
        return None
    of_weights, own = (math.sqrt(np.square(mean_of(each), dtype=float).mean()) for each in (weight, parameter))
    # A bias may be far smaller than the weights, or zero. Weights that are all zero get the scale of new ones.
    return max(of_weights or 1 / math.sqrt(math.prod(weight.shape[1:])), own)


def _main_weight(layer: Layer) -> Parameter | None:
    return layer.weight if isinstance(layer, Linear) else layer.weight_hh if isinstance(layer, Recurrent) else None


def _errors(net: Network, x: np.ndarray | Gaussian, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each target or class, the mean squared error of the network's means, and that of the best constant."""
    outputs, targets = _outputs_and_targets(net, x, y)
    with np.errstate(all="ignore"):
        return np.square(targets - outputs).mean(0), targets.var(0)


def _outputs_and_targets(net: Network, x: np.ndarray | Gaussian, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """For some examples, the means or probabilities that the mean weights give, and what they should be."""
    head = task_head(net, "Training")
    most = min(_MOST_EXAMPLES, rows_at_once(math.prod(head.shape), FITS_MEMORY)) if head.has_pixels else _MOST_EXAMPLES
    some = slice(None, None, -(-x.shape[0] // most))
    inputs, targets = mean_of(x)[some], head.loss_targets(y, x.shape[0])[some]
    with np.errstate(all="ignore"):  # training itself names a layer that overflows
        parts = (inputs[rows].astype(np.float64) for rows in chunks(len(inputs), chunk_rows(net)))
        outputs = np.concatenate([run_forward(NumpyBackend(), head.layers, part) for part in parts])
        return head.fitted_and_observed(outputs, targets)
