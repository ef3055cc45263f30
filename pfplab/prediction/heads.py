"""A network's task: how its outputs become a prediction, how that is scored, and what training minimises.

A new task is one more `TaskHead`, with a case in `head_for` and a row in `_HEADS`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pfplab import metrics
from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.points import POINTS, sobol_points
from pfplab.checks import Shape, as_array, as_choice
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.errors import InputError, user_call, warn_of_nothing_random
from pfplab.layers import BernoulliHead, GaussianHead, Layer, Normalize, Reshape, Sigmoid, Softmax, Softplus, ValuesHead
from pfplab.layers.links import GRID, WEIGHTS, apply_link
from pfplab.layers.shapes.reshape import Reshaping
from pfplab.layers.subclassing import overridden
from pfplab.metrics.arguments import as_targets, task_of
from pfplab.metrics.classes import as_label_sets, as_labels
from pfplab.names import Names, as_positions, class_numbers, column_names, targets_by_name
from pfplab.prediction.classes import Prediction, label_logits, predict_classes, two_classes
from pfplab.prediction.labels import predict_labels
from pfplab.prediction.outputs import (
    DrawnGaussian,
    LabelDraws,
    LabelGaussian,
    NoLogitsDraws,
    NoLogitsGaussian,
    ScaledGaussian,
    SigmoidDraws,
    SigmoidGaussian,
    SoftmaxDraws,
    SoftmaxGaussian,
    TargetDraws,
    TargetGaussian,
    check_logits,
    named,
    names_of,
)
from pfplab.prediction.regression import RegressionPrediction, predict_targets

# Added to the logits' variances, as a share of them: float32 may leave their covariance slightly indefinite.
_JITTER = 1e-4
# Far out on the grid, the precision of a noise could overflow float32.
_LARGEST_EXPONENT = 60.0

#: How a network gets another task than its layers imply.
TO_REGRESSION = "For regression, import with task='regression' (--task), or end the network with GaussianHead."
TO_LABELS = (
    "For labels that are each present or absent, import with task={!r} (--task), or end the network with BernoulliHead."
)


@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """What `Network.head` gives. This base is the head of a network without a task, and leaves its outputs alone.

    Attributes
    ----------
    name : {"classes", "binary", "multilabel", "regression", None}
        The task.
    layers : tuple of Layer
        The network's body: the layers before the head, which applies a final Softmax, Sigmoid or head layer itself.
    shape : tuple of int
        The shape of one example's result.
    names : tuple of str or None
        Those of the classes, labels or targets. Its results carry them.
    """

    name: ClassVar[str | None] = None

    layers: tuple[Layer, ...]
    shape: Shape
    names: Names | None = field(default=None, kw_only=True)

    def gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        """The network's result, from the moments of its body."""
        result = self._gaussian(mean, var, cov)
        return named(result, self.names) if self.names else result

    def draws(self, values: np.ndarray) -> np.ndarray:
        """The network's result, from draws of its body."""
        return named(self._draws(values), self.names) if self.names else self._draws(values)

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        return unchecked(mean, var, cov)

    def _draws(self, values: np.ndarray) -> np.ndarray:
        return values

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, shape={self.shape})"


class NoLogitsHead(Head):
    """No task, for outputs that are known to be no logits, such as evidence. `predict` refuses them."""

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        return NoLogitsGaussian(mean, var, cov)

    def _draws(self, values: np.ndarray) -> np.ndarray:
        return NoLogitsDraws._pair(values)


class TaskHead(Head, ABC):
    """The head of a network that predicts something, and so can be scored and trained."""

    #: The name of the score that `loss` gives.
    metric: ClassVar[str]

    @staticmethod
    @abstractmethod
    def predict(result: Any, points: int = POINTS, link: str = "sobol", noise: Any = None) -> Any:
        """`pfplab.predict`, for a result of this task."""

    @abstractmethod
    def targets(self, y: Any, examples: int) -> np.ndarray:
        """`y`, checked to hold a label or a target for each example. Text and columns are matched to the `names`."""

    @staticmethod
    @abstractmethod
    def scores(prediction: Any, y: np.ndarray) -> dict[str, float]:
        """How well a prediction fits the targets, by the name of each score."""

    @abstractmethod
    def loss(self, ops: Backend, outputs: Moments, y: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's expected NLL and its score, in PyTorch, from one draw of the body's outputs or their moments."""

    @property
    def loss_covariance(self) -> str:
        """The cheapest covariance mode that gives what `loss` uses."""
        return "output"

    def loss_targets(self, y: Any, examples: int) -> np.ndarray:
        """`y` as `loss` takes it."""
        return self.targets(y, examples)

    def summary(self, mean_score: float) -> float:
        """The `metric` of an epoch, from the mean of its batches' scores."""
        return mean_score


@dataclass(frozen=True, eq=False, repr=False)
class ClassesHead(TaskHead):
    """One of two or more classes, with a logit for each. A pass may give them a random scale, of `scale_share`."""

    name, metric = "classes", "accuracy"

    scale_share: float = 0.0

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        if self.scale_share and cov is not None:
            return ScaledGaussian(mean, var, cov, self.scale_share)
        return unchecked(mean, var, cov)

    @staticmethod
    def predict(result: Any, points: int = POINTS, link: str = "sobol", noise: Any = None) -> Prediction:
        return predict_classes(result, points=points, link=link)

    def targets(self, y: Any, examples: int) -> np.ndarray:
        values = as_array(class_numbers(_label_columns(y, self.names), self.names), "The array of labels")
        if values.shape == (examples, *self.shape) and not np.isin(values, (0, 1)).all():
            raise InputError(f"The network counts as a classifier, but y has a number for each output. {TO_REGRESSION}")
        if values.shape == (examples, *self.shape) and (values.sum(axis=1) != 1).any():
            raise InputError(f"A row of y marks no class or several. {TO_LABELS.format('multilabel')}")
        return as_positions(as_labels(values, examples, self.shape[0], remedy=TO_REGRESSION), self.names)

    @staticmethod
    def scores(prediction: Any, y: np.ndarray) -> dict[str, float]:
        plain = (metrics.accuracy, metrics.nll, metrics.brier, metrics.ece, metrics.aurc)
        found = {score.__name__: score(prediction, y) for score in plain}
        return found | {"ece_equal_mass": metrics.ece(prediction, y, binning="equal-mass")}

    def loss(self, ops: Backend, outputs: Moments, y: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-entropy and the accuracy. Gaussian logits are integrated on fixed points."""
        import torch  # only training needs it

        mean, var, cov = outputs.mean, outputs.var, outputs.cov
        accuracy = (mean.argmax(1) == y).double().mean()
        if var is None:
            return torch.nn.functional.cross_entropy(mean, y), accuracy
        normal = ops.constant(sobol_points(*self.shape).T)
        if cov is None:
            offsets = ops.sqrt(var)[:, :, None] * normal
        else:
            offsets = torch.linalg.cholesky_ex(cov + torch.diag_embed(_JITTER * var + ops.tiny)).L @ normal
        return (mean[:, :, None] + offsets).logsumexp(1).mean() - mean.gather(1, y[:, None]).mean(), accuracy


class SoftmaxHead(ClassesHead):
    """Classes, from a network that ends in Softmax. Its results are probabilities that keep their logits."""

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        return SoftmaxGaussian(super()._gaussian(mean, var, cov))

    def _draws(self, values: np.ndarray) -> np.ndarray:
        return SoftmaxDraws.of(values)


@dataclass(frozen=True, eq=False, repr=False)
class LabelsHead(TaskHead):
    """Labels that are each present or absent, with a logit for each. After a `sigmoid`, results are probabilities."""

    name, metric = "multilabel", "accuracy"

    sigmoid: Sigmoid | None = None

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        return (
            SigmoidGaussian(self.sigmoid, unchecked(mean, var, cov)) if self.sigmoid else LabelGaussian(mean, var, cov)
        )

    def _draws(self, values: np.ndarray) -> np.ndarray:
        return SigmoidDraws.of(values) if self.sigmoid else LabelDraws._pair(values)

    @staticmethod
    def predict(result: Any, points: int = POINTS, link: str = "sobol", noise: Any = None) -> Any:
        return predict_labels(result, points, link)

    def targets(self, y: Any, examples: int) -> np.ndarray:
        y = class_numbers(_label_columns(y, self.names), self.names)
        if np.size(y) == examples and self.shape[0] > 1:  # the number of each example's only label
            return np.eye(self.shape[0], dtype=np.intp)[as_labels(y, examples, self.shape[0], TO_REGRESSION)]
        return as_label_sets(y, (examples, *self.shape), TO_REGRESSION)

    scores = staticmethod(ClassesHead.scores)

    def loss(self, ops: Backend, outputs: Moments, y: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-entropy, summed over the labels, and the share of them that is right."""
        import torch  # only training needs it

        against = outputs.mean * (1 - 2 * y.reshape(outputs.mean.shape))  # the logit of the wrong answer
        points = against[:, :, None]
        if outputs.var is not None:
            points = points + ops.sqrt(outputs.var)[:, :, None] * ops.constant(sobol_points(1).T)
        return torch.nn.functional.softplus(points).mean(2).sum(1).mean(), (against < 0).double().mean()

    @property
    def loss_covariance(self) -> str:
        return "diagonal"


class BinaryHead(LabelsHead):
    """One logit, of class 1 against class 0. Its prediction is that of two classes."""

    name = "binary"

    @staticmethod
    def predict(result: Any, points: int = POINTS, link: str = "sobol", noise: Any = None) -> Prediction:
        return predict_classes(two_classes(label_logits(result)), points=points, link=link)._named(names_of(result, 2))

    def targets(self, y: Any, examples: int) -> np.ndarray:
        return as_positions(as_labels(class_numbers(y, self.names), examples, 2, TO_REGRESSION), self.names)


@dataclass(frozen=True, eq=False, repr=False)
class RegressionHead(TaskHead):
    """Real targets with Gaussian noise. The network's last `layer` holds their units and any constant noise."""

    name, metric = "regression", "rmse"

    layer: GaussianHead

    def _gaussian(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> Gaussian:
        return TargetGaussian(self.layer, mean, var, cov)

    def _draws(self, values: np.ndarray) -> np.ndarray:
        return TargetDraws.of(self.layer, values)

    @staticmethod
    def predict(result: Any, points: int = POINTS, link: str = "sobol", noise: Any = None) -> RegressionPrediction:
        if (points, link) != (POINTS, "sobol"):
            raise InputError("points and link are for classifiers. Leave them out for a regressor.")
        return predict_targets(result, noise)

    def targets(self, y: Any, examples: int) -> np.ndarray:
        return as_targets(targets_by_name(y, self.names), (examples, *self.shape))

    @staticmethod
    def scores(prediction: Any, y: np.ndarray) -> dict[str, float]:
        found = {score.__name__: score(prediction, y) for score in (metrics.nll, metrics.rmse, metrics.crps)}
        found["coverage_95"] = metrics.coverage(prediction, y)
        return found | {"calibration_error": metrics.interval_calibration(prediction, y).error}

    def loss(self, ops: Backend, outputs: Moments, y: Tensor) -> tuple[Tensor, Tensor]:
        """The NLL, summed over the targets, and the squared error, both in the targets' units.

        For jointly Gaussian f and s with covariance c the expectation is exact (Wu et al., 2019)::

            E[(y - f)²·exp(-s)] = ((y - m_f + c)² + v_f)·exp(v_s/2 - m_s)

        With a link, s is integrated on a grid.
        """
        (f, s), std = self.layer.split(ops, outputs), y.new_tensor(self.layer.std)
        error = y - f.mean
        cov = None if outputs.cov is None else outputs.cov.diagonal(self.shape[0], 1, 2)
        if self.layer.link and s.var is not None:
            grid, weights = (ops.constant(each[:, None, None]) for each in (GRID, WEIGHTS))
            s_std = ops.sqrt(s.var + ops.tiny)
            slope: Tensor = 0.0 if cov is None else cov / s_std
            log_var = apply_link(ops, self.layer.link, s.mean + s_std * grid)
            squares = (error - slope * grid).square() + (f.var - slope * slope)
            twice = (weights * (log_var + squares * (-log_var).clamp(max=_LARGEST_EXPONENT).exp())).sum(0)
        else:
            log_var, shifted = apply_link(ops, self.layer.link, s.mean), error if cov is None else error + cov
            squares = shifted.square() if f.var is None else shifted.square() + f.var
            twice = log_var + squares * (-log_var if s.var is None else s.var / 2 - log_var).exp()
        nll = (math.log(2 * math.pi) + twice) / 2 + std.log()
        return nll.sum(1).mean(), (error.detach().double() * std).square().mean()

    @property
    def loss_covariance(self) -> str:
        return "output" if self.layer.log_var is None else "diagonal"

    def loss_targets(self, y: Any, examples: int) -> np.ndarray:
        """The targets, standardised before float32 can round them."""
        return ((self.targets(y, examples) - self.layer.mean) / self.layer.std).astype(np.float32)

    def summary(self, mean_score: float) -> float:
        return math.sqrt(mean_score)


def _label_columns(y: Any, names: Names | None) -> Any:
    """A table with a column for each class or label, in the order of `names`. A single column holds the labels."""
    return targets_by_name(y, names) if len(column_names(y) or ()) > 1 else y


def head_for(layers: tuple[Layer, ...], shapes: list[Shape]) -> Head:
    """The head that a network's layers imply, given the shape before each and after the last."""
    shape = shapes[-1]
    if layers and isinstance(last := layers[-1], GaussianHead):
        return RegressionHead(layers[:-1], shape, last)
    if len(shape) != 1:
        return Head(layers, shape)
    labels = BinaryHead if shape == (1,) else LabelsHead
    at = max((i for i, layer in enumerate(layers) if not isinstance(layer, Reshaping)), default=None)
    if at is not None and isinstance(layers[at], BernoulliHead):
        return labels(layers[:at] + layers[at + 1 :], shape)
    if at is not None and isinstance(sigmoid := layers[at], Sigmoid):
        if overridden(type(sigmoid)) or not shapes[at]:
            return Head(layers, shape)
        # An identity takes its place, so that each mode keeps as much covariance as it would with the Sigmoid.
        return labels((*layers[:at], Reshape(shapes[at]), *layers[at + 1 :]), shape, sigmoid)
    if _rules_out_logits(layers):
        return NoLogitsHead(layers, shape)
    if shape[0] < 2:
        return Head(layers, shape)
    if at is not None and isinstance(softmax := layers[at], Softmax) and shape == (softmax.classes(shapes[at]),):
        body = layers[:at] + layers[at + 1 :]
        # An identity after such a layer keeps the body a classifier.
        return SoftmaxHead((*body, Normalize(0.0, 1.0)) if _rules_out_logits(body) else body, shape)
    return ClassesHead(layers, shape)


def _rules_out_logits(layers: tuple[Layer, ...]) -> bool:
    """Whether `layers` end in ValuesHead or Softplus, or add a positive number to that."""
    for layer in reversed(layers):
        if isinstance(layer, Softplus | ValuesHead):
            return True
        if not (isinstance(layer, Reshaping) or (isinstance(layer, Normalize) and (layer.mean < 0).all())):
            return False
    return False


_HEADS: dict[str, type[TaskHead]] = {
    str(head.name): head for head in (ClassesHead, BinaryHead, LabelsHead, RegressionHead)
}

#: The names of the tasks.
TASKS = tuple(_HEADS)


def predict(
    logits: Any, *, points: int = POINTS, link: str = "sobol", noise: Any = None, task: str | None = None
) -> Any:
    """Average the softmax or the sigmoid over uncertain logits, or give the distribution of a regressor's targets.

    Parameters
    ----------
    logits : Gaussian of shape (batch, k), or array_like of shape (n, batch, k)
        The result of a pass, which is integrated on fixed points, or the draws of a sampler. The result of a
        compiled model keeps its draws or its random scale, and those are used.
        If the network ends in `Softmax`, its results remember their logits, and those are used. Draws
        that have forgotten them, but are not negative and sum to one, count as probabilities with a warning.
        A plain array or `Gaussian` counts as logits of classes unless `noise` or `task` is given.
    points : int
        How many Sobol points a Gaussian gets: a power of two from 256. A warning says when that is too few.
    link : {"sobol", "probit", "pairwise"}
        How Gaussian logits become probabilities. The last two are closed forms, and use no points. They approximate
        only the mean probabilities, so `aleatoric` and `mutual_information` are NaN.
    noise : float or array_like of shape (k,), optional
        Reads the outputs of a network without `GaussianHead` as targets, with this standard deviation of their noise.
        After a final `Sigmoid`, those are the values between 0 and 1.
    task : {"classes", "binary", "multilabel", "regression"}, optional
        What plain values are. A network's result knows its own task.

    Returns
    -------
    Prediction, LabelPrediction or RegressionPrediction
        The first for classes, and with two of them for a binary task. The second for several labels.
        An example's row does not depend on the rest of the batch.
    """
    known = "regression" if noise is not None else task_of(logits)
    if task is not None and as_choice(task, TASKS, "task") != (known or task):
        raise InputError(f"task is {task!r}, but this is the result of a network for {known!r}. Leave task out.")
    if task == "regression" and not known:
        raise InputError("Plain values need noise=, the standard deviation of the targets about them, for regression.")
    head = _HEADS[known or task or "classes"]
    if isinstance(logits, DrawnGaussian):
        logits = logits.unedited_draws()[:, None] if len(logits.shape) == 1 else logits.unedited_draws()
        if link != "sobol" and head is not RegressionHead:  # a closed form takes the moments of the logits
            check_logits(logits)
            moments = DrawnGaussian(logits._logits() if known else logits)
            logits = named(unchecked(moments.mean, moments.var, moments.cov), getattr(logits, "_names", None))
    prediction = head.predict(logits, points, link, noise)
    if _has_no_spread(logits) and user_call()[0].endswith("predict"):  # tools such as compare say it in their own way
        warn_of_nothing_random()
    return prediction


def _has_no_spread(result: Any) -> bool:
    """Whether a result's variances are all zero, or its draws all the same."""
    if isinstance(result, Gaussian):
        variances = getattr(result, "_source", result).var  # of the logits behind any probabilities
        return variances.size > 0 and not variances.any()
    if not isinstance(result, np.ndarray) or len(result) < 2 or not result.size:
        return False
    draws = np.asarray(result)
    return all(np.array_equal(draws[0], each) for each in draws[1:])
