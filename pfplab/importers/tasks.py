"""Give an imported network the task that its user names, and say what was assumed where none is named."""

import dataclasses
from typing import Any

import numpy as np

from pfplab.checks import as_array, as_choice
from pfplab.errors import InputError
from pfplab.importers.outputs.bounds import are_nonnegative
from pfplab.importers.outputs.noise import ALEATORIC, MEANINGS, may_hold_noise, with_noise_head
from pfplab.importers.outputs.probabilities import gives_probabilities, with_sigmoid_last
from pfplab.layers import (
    AvgPool1d,
    AvgPool2d,
    BernoulliHead,
    Flatten,
    GaussianHead,
    GlobalAvgPool2d,
    Layer,
    MaxPool1d,
    MaxPool2d,
    Normalize,
    Reduce,
    Sigmoid,
    Softmax,
    ValuesHead,
)
from pfplab.layers.head import NO_NOISE
from pfplab.layers.shapes.reshape import before_reshaping
from pfplab.network import Network
from pfplab.prediction.heads import TASKS, ClassesHead, RegressionHead, SoftmaxHead
from pfplab.prediction.outputs import NO_LOGITS

#: The words that `noise` takes, where the model computes its own.
NOISE_MEANINGS = (*MEANINGS, ALEATORIC)

_LAPLACE_TASKS = {
    "classification": ("classes",),
    "bernoulli": ("multilabel", "binary"),
    "regression": ("regression",),
    "heteroscedastic_gaussian": ("regression",),
}
_PROBABILITIES = (
    "Its outputs lie between 0 and 1, as probabilities do, but it does not end in the sigmoid or softmax that makes "
    "them. Let it return the logits, or end in that sigmoid or softmax. "
    "For one of two classes, the logit is the difference of theirs."
)
_NONNEGATIVE = (
    "Its outputs cannot be negative, as evidence, counts or a noise cannot, so they seem to be no logits. "
    "If training did take them for logits, end the module in log_softmax to say so."
)
_PER_PIXEL = (
    'That would be one softmax over all positions. A class for each position, task="segmentation", is not supported. '
    "For one class for each example, end the model in pooling or a dense layer."
)


def check_task(task: Any, noise: Any) -> None:
    """Refuse bad arguments before anything is read."""
    if task is not None:
        as_choice(task, TASKS, "task")
    if noise is None:
        return
    if task != "regression":
        raise InputError("noise is that of a regressor's targets. Give task='regression' too, or leave it out.")
    if isinstance(noise, str):
        as_choice(noise, NOISE_MEANINGS, "A noise that is no number")
    elif (values := as_array(noise, "noise")).ndim > 1 or not (values > 0).all():
        raise InputError("noise must be a positive standard deviation, or one for each target.")


def task_for(task: str | None, likelihood: str) -> str | None:
    """The user's `task`, or else that of a Laplace fit's `likelihood`, where the outputs would be taken for classes."""
    return task or next((name for name in _LAPLACE_TASKS.get(likelihood, ()) if name != "classes"), None)


def with_task(net: Network, task: str | None, noise: Any = None) -> tuple[Network, list[str]]:
    """`net` with the last layer that `task` needs, and notes for the report."""
    if task is None:
        net = with_sigmoid_last(net) if len(net.output_shape) == 1 and not _ends_in_sigmoid(net) else net
        if type(net.head) is ClassesHead and (reason := _why_no_logits(net)):
            return without_prediction(net, reason)
        return net, _assumed(net)
    if task in ("classes", "binary") and sum(length > 1 for length in net.output_shape) > 1:
        raise InputError(f"task={task!r} does not fit an output of shape {net.output_shape}. {_PER_PIXEL}")
    if task != "regression" and not _ends_in_sigmoid(net):
        net = with_sigmoid_last(net)
    if task != "regression" and (reason := _why_no_logits(net)):
        raise InputError(f"task={task!r} does not fit the model. {reason}")
    return _with_head(net, task, noise)


def without_prediction(net: Network, reason: str) -> tuple[Network, list[str]]:
    """`net` with a last layer that keeps its outputs from being taken for logits, and a note of the `reason`."""
    return net.with_layers([*net.layers, ValuesHead()]), [f"The network gives moments, but no prediction. {reason}"]


def _why_no_logits(net: Network) -> str:
    if isinstance((flat := _flattened(net)).head, SoftmaxHead | RegressionHead) or _ends_in_sigmoid(flat):
        return ""  # these heads take no logits from the outputs
    if gives_probabilities(net):
        return _PROBABILITIES
    # Evidence comes straight from its activation. A pooled ReLU is how SqueezeNet and its kin make their logits.
    is_pooled = isinstance(
        before_reshaping(net.layers)[1], AvgPool1d | AvgPool2d | GlobalAvgPool2d | MaxPool1d | MaxPool2d | Reduce
    )
    return _NONNEGATIVE if not is_pooled and are_nonnegative(net).any() else ""


def likelihood_warnings(net: Network, likelihood: str) -> list[str]:
    """The warning for outputs that are read as another task's than a Laplace fit's `likelihood` says."""
    tasks = _LAPLACE_TASKS.get(likelihood)
    if not tasks or net.head.name in (None, *tasks):
        return []
    return [
        f"The fit's likelihood is {likelihood!r}, but the network's task is {net.head.name!r}, so its predictions "
        f"are not the fit's. Give task={tasks[0]!r}."
    ]


def as_logits_of_classes(net: Network) -> Network:
    """The outputs that a log_softmax followed, with a shift that hides a final activation from the head."""
    net = _flattened(net)
    if type(net.head) is ClassesHead:
        return net
    shift = 0.0 if _ends_in_sigmoid(net) else 1.0  # `predict` refuses logits that sum to one
    return net.with_layers([*net.layers, Normalize(shift, 1.0)])


def _flattened(net: Network) -> Network:
    return net if len(net.output_shape) == 1 else net.with_layers([*net.layers, Flatten()])


def _ends_in_sigmoid(net: Network) -> bool:
    return getattr(net.head, "sigmoid", None) is not None


def _with_head(net: Network, task: str, noise: Any) -> tuple[Network, list[str]]:
    last = before_reshaping(net.layers)[1]
    if isinstance(noise, str) and not isinstance(last, Softmax | GaussianHead | BernoulliHead):
        meaning = "log_var" if noise == ALEATORIC else noise
        note = f"The outputs are read as each target's mean, and the {MEANINGS[meaning][0]} of its noise."
        return with_noise_head(net, meaning), [note]
    net = _flattened(net)
    (outputs,), ending = net.output_shape, type(last).__name__
    if task == "binary" and outputs != 1:
        raise InputError(f"task='binary' takes one logit, but there are {outputs}. Choose 'classes' or 'multilabel'.")
    if task == "classes" and outputs == 1:
        raise InputError("task='classes' takes a logit for each class, but there is one. Choose 'binary'.")
    task = "binary" if (task, outputs) == ("multilabel", 1) else task
    if task == net.head.name and noise is None:
        return net, []
    if isinstance(last, GaussianHead) and task == "regression":
        if last.log_var is None and isinstance(noise, str) and noise == ALEATORIC:
            return net, []
        if last.log_var is not None and not isinstance(noise, str):
            head = dataclasses.replace(last, log_var=2 * np.log(as_array(noise, "noise").astype(float) / last.std))
            return net.map_layers(lambda _, old: head if old is last else old), []
    if isinstance(last, Softmax | GaussianHead | BernoulliHead) or (isinstance(last, Sigmoid) and task != "regression"):
        given = f"task={task!r}" if noise is None else "noise"
        raise InputError(f"{given} does not fit a network that ends in {ending}, whose task is {net.head.name!r}.")
    if task == "classes":
        raise InputError(f"task='classes' does not fit the model. {NO_LOGITS}")
    layer, notes = _constant_noise_head(net, noise) if task == "regression" else (BernoulliHead(), [])
    return net.with_layers([*net.layers, layer]), notes


def _constant_noise_head(net: Network, noise: Any) -> tuple[Layer, list[str]]:
    if noise is not None:
        return GaussianHead(2 * np.log(as_array(noise, "noise").astype(float))), []
    if may_hold_noise(net):
        raise InputError(
            "The second half of its outputs cannot be negative, so it may be the noise of the first. If it is, give "
            'noise="std" or "var". If all are targets, give the standard deviation of their noise, such as noise=0.1.'
        )
    return GaussianHead(NO_NOISE), [
        "No noise is known, so intervals hold the model's uncertainty alone. "
        "noise= gives the standard deviation of the targets about the model."
    ]


def _assumed(net: Network) -> list[str]:
    head, choices = net.head, "task= takes 'classes', 'binary', 'multilabel' or 'regression'."
    if type(head) is ClassesHead:
        return [f"No task was given, so the {head.shape[0]} outputs are assumed to be the logits of classes. {choices}"]
    if _ends_in_sigmoid(net):
        return [f"No task was given, so the final Sigmoid is assumed to give labels' probabilities. {choices}"]
    return [] if head.name else [f"No task was given, so the network gives moments but no prediction. {choices}"]
