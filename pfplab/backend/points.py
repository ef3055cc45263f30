"""The fixed points at which Gaussian logits are evaluated."""

import functools
from typing import Any

import numpy as np
from scipy.special import ndtri

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import as_int, check_size
from pfplab.errors import InputError

POINTS = 256
MAX_POINTS = 1 << 20
MAX_CLASSES = 21_201
# A likely class is one whose mean plus this many standard deviations is large.
_OPTIMISM = 2.0


@functools.lru_cache(maxsize=8)
def sobol_points(k: int, points: int = POINTS) -> np.ndarray:
    """Fixed standard-normal points for `k` logits: a read-only array of shape (points, k).

    They have mean 0 and variance 1 exactly, and for ``k <= points / 2`` no correlation, so that small variances give
    the right result to second order. For up to 32 classes they are the points of `predict`.
    """
    return _in_blocks(k, points, k) if as_int(k, "The number of classes") <= points // 2 else ranked_points(k, points)


@functools.lru_cache(maxsize=8)
def ranked_points(k: int, points: int = POINTS) -> np.ndarray:
    """Points for logits in the order of their chance to win: the earlier a dimension, the better it is spread."""
    return _in_blocks(k, points, min(k, points // 8))


def optimistic_logits(ops: Backend, logits: Moments) -> Tensor:
    """What the classes are ranked by: a value that each logit reaches now and then."""
    return logits.mean + _OPTIMISM * ops.sqrt(logits.var)


def point_offsets(ops: Backend, logits: Moments, points: int = POINTS) -> Tensor:
    """How far the logits lie from their means at `ranked_points`, as (examples, classes, points)."""
    normal = ops.constant(ranked_points(logits.mean.shape[1], points))
    order = ops.argsort(ops.store(-optimistic_logits(ops, logits)))
    ranks = ops.argsort(order)
    if logits.cov is None:
        return ops.store(ops.store(ops.sqrt(logits.var))[:, :, None] * ops.lookup(ranks, ops.transpose(normal, (1, 0))))
    return ops.take(ops.correlated(normal, logits.cov, order), ranks)


def softmax_offsets(ops: Backend, logits: Moments) -> Tensor:
    """`point_offsets` at the `sobol_points` of the layer `Softmax`, while those are free of correlation."""
    if (k := logits.mean.shape[1]) > POINTS // 2:
        return point_offsets(ops, logits)
    normal = ops.constant(sobol_points(k).T)
    return ops.sqrt(logits.var)[:, :, None] * normal if logits.cov is None else ops.cholesky(logits.cov) @ normal


def as_point_count(points: Any) -> int:
    """The argument `points` of `predict`."""
    points = as_int(points, "points", minimum=POINTS)
    if points.bit_count() != 1 or points > MAX_POINTS:
        raise InputError(f"points must be a power of two from {POINTS} to {MAX_POINTS}, but is {points}.")
    return points


def _in_blocks(k: int, points: int, width: int) -> np.ndarray:
    """Blocks of the first `width` Sobol dimensions, each in its own order of the points (Owen, 1998).

    Later Sobol dimensions would not do: among a few hundred points, some pairs of them are almost equal.
    """
    from scipy.stats import qmc  # slow to import

    if k > MAX_CLASSES:
        raise InputError(f"A Gaussian may have at most {MAX_CLASSES:,} logits, but has {k:,}. Predict from draws.")
    check_size((as_point_count(points), k), "The array of Sobol points")
    cells = (qmc.Sobol(width, scramble=False).random(points) * points).astype(np.int64)
    random = np.random.RandomState(0)  # its stream is frozen, whereas SciPy's scrambling may change between versions

    def shifted() -> np.ndarray:
        return cells ^ random.randint(points, size=width, dtype=np.int64)

    blocks = [shifted() + 0.5]
    # The winner among many classes lies further out than the centre of the last cell, so these fill their cells.
    blocks += [random.permutation(shifted() + random.uniform(size=cells.shape)) for _ in range(width, k, width)]
    normal = np.asfortranarray(np.hstack([_whitened(ndtri(block / points)) for block in blocks])[:, :k])  # for BLAS
    normal.flags.writeable = False
    return normal


def _whitened(normal: np.ndarray) -> np.ndarray:
    normal = (normal - normal.mean(axis=0)) / normal.std(axis=0)
    values, vectors = np.linalg.eigh(normal.T @ normal / len(normal))
    return normal @ (vectors / np.sqrt(values)) @ vectors.T
