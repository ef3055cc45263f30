"""The mean softmax of many rows of logits in NumPy, a few rows at a time."""

import contextlib
import functools
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pfplab.backend import Moments, NumpyBackend
from pfplab.backend.points import as_point_count, point_offsets
from pfplab.backend.single import SingleNumpyBackend
from pfplab.checks import as_choice
from pfplab.chunks import FITS_CACHE, chunks_within
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.prediction.common_noise import CommonNoise
from pfplab.prediction.expected_softmax import SoftmaxAverage, average_gaussian
from pfplab.prediction.outputs import in_float64

# `average_gaussian` adapts its points with a matrix of classes by classes. More classes get a plain average.
_MOST_MOVED_CLASSES = 2048
# More classes are averaged in float32, unless the variance between them is smaller than this.
_MOST_FLOAT64_CLASSES, _LEAST_FLOAT32_VARIANCE = 128, 1e-26
_OVERFLOW = "The logits overflowed float64. Check the scale of the input and of the parameters."


def average_logits(logits: Gaussian | np.ndarray, points: int, link: str, scale_share: float) -> SoftmaxAverage:
    """For a checked Gaussian of shape (rows, classes) or draws of it. The arguments are those of `predict`."""
    points = as_point_count(points)
    if as_choice(link, ("sobol", "probit", "pairwise"), "link") != "sobol":
        return _closed_form(logits, link)
    size, classes = logits.shape[-2:]
    # A Gaussian has about four times as many arrays alive as draws have.
    width = 4 * max(points, classes) if isinstance(logits, Gaussian) else len(logits)
    arrays = SoftmaxAverage(np.empty((size, classes)), *(np.empty(size) for _ in range(4)))
    for rows in chunks_within(size, width * classes, FITS_CACHE):
        with np.errstate(all="ignore"):
            if isinstance(logits, Gaussian):
                values = _integrate(logits[rows], points, scale_share)
            else:
                values = _average(np.ascontiguousarray(logits[:, rows].transpose(1, 2, 0), np.float64))
        for array, value in zip(arrays, values, strict=True):
            if not np.isfinite(value).all():
                raise InputError(_OVERFLOW)
            array[rows] = value
    return arrays


def _closed_form(logits: Gaussian | np.ndarray, link: str) -> SoftmaxAverage:
    if not isinstance(logits, Gaussian):
        raise InputError(f"The link {link!r} needs a Gaussian, but these are draws. Leave out link to average them.")
    x: Any = Moments(np.asarray(logits.mean, np.float64), np.asarray(logits.var, np.float64), logits.cov)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        log_probs = _log_softmax(_probit(x.mean, x.var) if link == "probit" else _pairwise(x))
        entropy = np.abs(np.exp(log_probs) * log_probs).sum(axis=1)
    if not np.isfinite(log_probs).all():
        raise InputError(_OVERFLOW)
    aleatoric, information = np.full((2, len(entropy)), np.nan)
    return SoftmaxAverage(log_probs, entropy, aleatoric, information, np.zeros(len(entropy)))


def _probit(mean: np.ndarray, var: Any) -> np.ndarray:
    """Shrink each logit by its own variance (MacKay, 1992). The covariance plays no part."""
    return mean / np.sqrt(1 + np.pi / 8 * var)


def _pairwise(logits: Any) -> np.ndarray:
    """Shrink each difference of two logits by the variance of that difference (Lu, Ie and Sha, 2020)."""
    mean, var, result = logits.mean, logits.var, np.empty_like(logits.mean)
    for k in range(mean.shape[1]):  # one class at a time, so that memory does not grow with their square
        spread = np.maximum(var + var[:, k, None] - (0 if logits.cov is None else 2 * logits.cov[:, k]), 0)
        result[:, k] = -logsumexp(_probit(mean - mean[:, k, None], spread), axis=1)
    return result


def _integrate(logits: Gaussian, points: int, scale_share: float) -> SoftmaxAverage:
    offsets_of = functools.partial(point_offsets, points=points)

    def on(ops: NumpyBackend, moments: Moments) -> SoftmaxAverage:
        return average_gaussian(ops, moments, scale_share, offsets_of, lambda _, scaled: _average(scaled))

    if logits.shape[1] > _MOST_MOVED_CLASSES and not (scale_share and logits.cov is not None):
        moments = in_float64(logits)
        average = _average(moments.mean[:, :, None] + offsets_of(NumpyBackend(), moments))
        return average._replace(unresolved=logits.var.max(axis=1) > 1)
    if logits.shape[1] > _MOST_FLOAT64_CLASSES:  # a chunk then holds one example
        mean = np.asarray(logits.mean, np.float64)
        if not logits.var.any():
            return _average(mean[:, :, None])
        with contextlib.suppress(np.linalg.LinAlgError):
            if single := _for_float32(Moments(mean, logits.var, logits.cov)):
                average = on(SingleNumpyBackend(), single)
                if all(np.isfinite(each).all() for each in average):
                    return average
    return on(NumpyBackend(), in_float64(logits))


def _for_float32(logits: Any) -> Moments | None:
    """One example without its `CommonNoise`. None if the noise between the classes is itself too small for float32."""
    if (cov := logits.cov) is None:
        return logits if logits.var.min() > _LEAST_FLOAT32_VARIANCE else None
    common = CommonNoise.of(NumpyBackend(), logits)
    if not common.between.item() > _LEAST_FLOAT32_VARIANCE:
        return None
    if not common.of_columns.any():
        return logits
    common, rest = CommonNoise(*(each.astype(cov.dtype) for each in common)), np.empty(cov.shape, np.float32)
    for rows in chunks_within(cov.shape[1], cov.shape[1], FITS_CACHE):
        rest[:, rows] = common.removed_from(cov, rows)
    return Moments(logits.mean, logits.var, rest)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    """As SciPy's, without its fixed cost for each call."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _average(logits: np.ndarray) -> SoftmaxAverage:
    """Over equally likely logits of shape (examples, classes, points): NumPy reduces that layout fastest."""
    log_p = _log_softmax(logits)
    top = log_p.max(axis=2, keepdims=True)
    scaled = np.exp(log_p - top)
    log_mean = top + np.log(scaled.mean(axis=2, keepdims=True))
    p = scaled * np.exp(top)
    aleatoric = np.abs(p * log_p).sum(axis=1).mean(axis=1)
    # The mean divergence from the average, which unlike a difference of entropies is 0 for equal draws.
    information = np.maximum((p * (log_p - log_mean)).sum(axis=1).mean(axis=1), 0)
    return SoftmaxAverage(log_mean[:, :, 0], aleatoric + information, aleatoric, information, np.zeros(len(logits)))
