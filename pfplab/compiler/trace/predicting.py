"""`pfplab.predict` as part of the graph: the same points and formulas, without leaving compiled code."""

import functools

import numpy as np

from pfplab.backend import Moments
from pfplab.backend.points import OPTIMISM, ranked_points
from pfplab.compiler.trace.graph import Node
from pfplab.compiler.trace.tracer import Tracer
from pfplab.layers import GaussianHead
from pfplab.layers.links import mean_variance
from pfplab.moments import centre
from pfplab.prediction.expected_softmax import average_points, average_softmax
from pfplab.prediction.heads import Head, LabelsHead
from pfplab.prediction.random_scale import scaled_offsets

#: The Cholesky factor takes a few kernel calls for each class, so beyond this NumPy is the better tool.
MAX_CLASSES = 32
#: Each label takes about 20 kB of the workspace.
MAX_LABELS = 256


def predicts_in_kernel(head: Head, drawn: bool = False) -> bool:
    """Whether `trace_probabilities` serves the task, or `trace_drawn_probabilities` if the logits are `drawn`."""
    most = {"classes": MAX_CLASSES, "binary": 1, "multilabel": MAX_LABELS}.get(str(head.name))
    return most is not None and (drawn or head.shape[0] <= most)


def trace_probabilities(head: Head, ops: Tracer, logits: Moments) -> dict[str, Node]:
    """The fields of a `SoftmaxAverage`. For several labels they have an axis of the labels after the batch."""
    if not isinstance(head, LabelsHead):
        return trace_prediction(ops, logits, getattr(head, "scale_share", 0.0))
    ops.label, ops.pooling, (labels,) = "predict", False, head.shape
    pairs = (ops.reshape(part, (labels, 1)) * ops.constant(np.arange(2)) for part in (logits.mean, logits.var))
    return _by_label(head, trace_prediction(ops, Moments(*pairs)))


def trace_drawn_probabilities(head: Head, ops: Tracer, draws: Node) -> dict[str, Node]:
    """`trace_probabilities` for draws of logits, of shape (1, n, k)."""
    ops.label, logits = "predict", ops.store(ops.transpose(draws, (0, 2, 1)))
    if not isinstance(head, LabelsHead):
        return average_points(ops, logits)._asdict()
    pairs = ops.transpose(logits, (1, 0, 2)) * ops.constant(np.arange(2)[:, None])
    return _by_label(head, average_points(ops, pairs)._asdict())


def _by_label(head: Head, fields: dict[str, Node]) -> dict[str, Node]:
    return fields if head.name == "binary" else {name: field[None] for name, field in fields.items()}


def trace_drawn_moments(ops: Tracer, draws: Node, with_covariance: bool = False) -> Moments:
    """The moments of draws of shape (1, n, ...), as those of a `DrawnGaussian`."""
    n, (mean, offsets) = draws.shape[1], centre(ops, draws, (1,))
    cov = ops.gram(ops.transpose(offsets, (0, 2, 1)), 1 / n) if with_covariance else None
    return Moments(mean[:, 0], ops.sum(offsets * offsets, (1,)) / n, cov)


def trace_drawn_targets(layer: GaussianHead, ops: Tracer, draws: Node) -> dict[str, Node]:
    """`trace_targets` for draws of the layer's input, of shape (1, n, k)."""
    values, s = layer.split(ops, Moments(draws[0]))
    found, squares = trace_drawn_moments(ops, values.mean[None]), ops.constant(layer.std**2)
    noise = ops.sum(mean_variance(ops, layer.link, s), (0,))[None] / draws.shape[1]
    target = found.mean * ops.constant(layer.std) + ops.constant(layer.mean)
    return {"target": target, "epistemic_var": found.var * squares, "aleatoric_var": noise * squares}


def trace_targets(layer: GaussianHead, ops: Tracer, x: Moments) -> dict[str, Node]:
    """The mean and the two variances of a `RegressionPrediction`, from the moments of the layer's input."""
    out, noise = layer.moments(ops, x), mean_variance(ops, layer.link, layer.split(ops, x)[1])
    return {"target": out.mean, "epistemic_var": out.var, "aleatoric_var": noise * ops.constant(layer.std**2)}


def trace_prediction(ops: Tracer, logits: Moments, scale_share: float = 0.0) -> dict[str, Node]:
    """The fields of a `SoftmaxAverage`, in order."""
    ops.label, ops.pooling = "predict", False
    mean = ops.store(logits.mean)
    var = ops.abs(0 * mean) if logits.var is None else logits.var
    logits = Moments(mean, var, None if logits.cov is None else ops.store(logits.cov))
    if scale_share and logits.cov is not None:
        offsets = scaled_offsets(ops, logits, scale_share, functools.partial(_point_offsets, ops))
        return average_points(ops, ops.store(mean[:, :, None] + offsets))._asdict()
    cov = ops.store(var[:, :, None] * ops.constant(np.eye(mean.shape[1]))) if logits.cov is None else logits.cov
    return average_softmax(ops, mean, cov, _point_offsets(ops, logits))._asdict()


def _point_offsets(ops: Tracer, x: Moments) -> Node:
    """As `pfplab.backend.points.point_offsets`."""
    std = ops.store(ops.sqrt(x.var))
    ranks = _ranks(ops, ops.store(x.mean + OPTIMISM * std))
    if x.cov is None:
        root = std[:, :, None] * ranks
    else:
        ordered = ops.matmul(ops.transpose(ranks, (0, 2, 1)), ops.matmul(x.cov, ranks))
        root = ops.matmul(ranks, ops.cholesky(ordered))
    return ops.dense(root, ops.constant(ranked_points(x.mean.shape[1])))


def _ranks(ops: Tracer, scores: Node) -> Node:
    """A stable sort from the largest score down, as a permutation matrix with the axes (1, class, rank)."""
    classes = scores.shape[1]
    other, own = scores[:, :, None], scores[:, None]
    ahead = ops.where(ops.constant(np.tri(classes, k=-1).T) > 0, other >= own, other > own)
    return ops.store(ops.sum(ahead, (1,))[:, :, None] == ops.constant(np.arange(classes)))
