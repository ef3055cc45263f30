"""`pfplab.predict` as part of the graph: the same points and formulas, without leaving compiled code."""

import numpy as np

from pfplab.backend import Moments
from pfplab.compiler.graph import Node
from pfplab.compiler.tracer import Tracer
from pfplab.prediction import POINTS, sobol_points

#: The Cholesky factor takes a few kernel calls for each class, so beyond this NumPy is the better tool.
MAX_CLASSES = 32


def trace_prediction(ops: Tracer, logits: Moments) -> dict[str, Node]:
    """The fields of a `Prediction`, in order. Tensors here are (1, classes, points)."""
    ops.label = "predict"
    classes = logits.mean.shape[1]
    points = ops.constant(sobol_points(classes))
    z = logits.mean[:, :, None]
    if logits.cov is not None:
        z = z + ops.dense(_covariance_root(ops, logits.cov), points)
    elif logits.var is not None:
        z = z + ops.store(ops.sqrt(logits.var))[:, :, None] * ops.transpose(points, (1, 0))

    shifted = z - ops.max(z, (1,))[:, None]
    log_p = ops.store(shifted - ops.log(ops.sum(ops.exp(shifted), (1,)))[:, None])
    top = ops.max(log_p, (2,))
    scaled, count = ops.exp(log_p - top[:, :, None]), 1 if logits.var is None else POINTS
    log_mean = top + ops.log(ops.sum(scaled, (2,)) * (1 / count))
    weight = ops.exp(top) * (1 / count)
    aleatoric = ops.abs(ops.sum(weight * ops.sum(scaled * log_p, (2,)), (1,)))
    information = ops.maximum(ops.sum(weight * ops.sum(scaled * (log_p - log_mean[:, :, None]), (2,)), (1,)), 0.0)
    return {
        "log_probs": log_mean,
        "entropy": aleatoric + information,
        "aleatoric": aleatoric,
        "mutual_information": information,
    }


def _covariance_root(ops: Tracer, cov: Node) -> Node:
    """As `gaussian.covariance_root`. Every step has the same shapes, so all share their code."""
    classes = cov.shape[1]

    def diagonal(matrix: Node) -> Node:
        return ops.reshape(matrix, (1, classes * classes))[:, :: classes + 1]

    smallest_pivot = ops.store(diagonal(ops.store(cov)) * float(np.finfo(ops.dtype).eps))
    columns = []
    for j in range(classes):
        cov = ops.store(cov)
        left = ops.sqrt(ops.maximum(diagonal(cov), 0.0))
        pivot, below = cov[:, j, j : j + 1], ops.constant(np.arange(classes) >= j)
        column = ops.where(pivot > smallest_pivot[:, j : j + 1], cov[:, j] / ops.sqrt(pivot), 0.0)
        column = ops.store(below * ops.minimum(ops.maximum(column, -left), left))
        cov = cov - column[:, :, None] * column[:, None]
        columns.append(column[:, None])
    return ops.transpose(ops.concat(columns, 1), (0, 2, 1))
