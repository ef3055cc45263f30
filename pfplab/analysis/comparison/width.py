"""Whether a posterior is so wide that its own draws are poor networks, which no pass can mend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.chunks import chunks
from pfplab.distributions.base import mean_of
from pfplab.fidelity.evaluation import Batch
from pfplab.layers import Dropout
from pfplab.network import Network, chunk_rows, run_forward
from pfplab.prediction.heads import RegressionHead, predict

_MOST_DRAWS, _MOST_EXAMPLES = 32, 256
# Sampled classifiers are far worse if they keep less than this share of the mean network's accuracy.
_KEPT_ACCURACY = 0.8
# Sampled regressors are if their error is so many times the mean network's, and this share of the targets' spread.
_ERROR_RATIO, _SHARE_OF_SPREAD = 3.0, 0.2
# Neither may be the luck of a few examples or draws.
_STANDARD_ERRORS = 3.0


def width_remark(net: Network, sampler: Callable[..., np.ndarray], x: Batch, y: np.ndarray, n: int, seed: int) -> str:
    """What to say if single draws of `net` fit `y` far worse than its mean network does, and else nothing."""
    rows = slice(None, None, math.ceil(len(y) / _MOST_EXAMPLES))
    x, y = mean_of(x)[rows], y[rows]  # an input's noise is no fault of the posterior
    draws = sampler(x, n=min(n, _MOST_DRAWS), seed=seed, progress=False)
    mean, sampled = predict(_mean_network(net, x)), [predict(draws[i : i + 1]) for i in range(len(draws))]
    if not (finding := (_of_targets if isinstance(net.head, RegressionHead) else _of_labels)(mean, sampled, y)):
        return ""
    has_dropout = any(isinstance(layer, Dropout) and layer.p for _, layer in net.walk())
    return (
        f"The posterior is the problem, not the pass: it is so wide that {finding}. Narrow it with net.rescale, or fit "
        "it anew; for a Laplace fit, with a higher prior_precision or on the last layer with a Kronecker Hessian."
    ) + " Dropout's noise shrinks only with a lower p, and not by rescaling." * has_dropout


def _mean_network(net: Network, x: np.ndarray) -> np.ndarray:
    """The results with mean weights and no dropout, as one draw."""
    ops, body = NumpyBackend(), net.body
    parts = [run_forward(ops, body.layers, ops.constant(x[rows])) for rows in chunks(len(x), chunk_rows(body))]
    return net.head.draws(np.concatenate(parts)[None])


def _of_labels(mean: Any, sampled: list[Any], y: np.ndarray) -> str:
    right, *drawn = ((each.labels == y).reshape(len(y), -1).mean(axis=1) for each in (mean, *sampled))
    if np.mean(drawn) < _KEPT_ACCURACY * right.mean() and _is_positive(right - np.array(drawn)):
        return f"a sampled network is {np.mean(drawn):.0%} accurate, and the mean network {right.mean():.0%}"
    return ""


def _of_targets(mean: Any, sampled: list[Any], y: np.ndarray) -> str:
    """Targets have their own units, so each is judged alone."""
    squares, drawn = (mean.mean - y) ** 2, np.array([(each.mean - y) ** 2 for each in sampled])
    for target, spread in enumerate(y.std(axis=0)):
        error, of_draws = np.sqrt(squares[:, target].mean()), np.sqrt(drawn[..., target].mean())
        is_far = of_draws > max(_ERROR_RATIO * error, _SHARE_OF_SPREAD * spread)
        if is_far and _is_positive(np.sqrt(drawn[..., target]) - np.sqrt(squares[:, target])):
            which = f" on target {target}" * (y.shape[1] > 1)
            return f"a sampled network has an RMSE of {of_draws:.3g}{which}, and the mean network of {error:.3g}"
    return ""


def _is_positive(gaps: np.ndarray) -> bool:
    """Whether the mean of (draws, examples) is above zero by more than the choice of either explains."""
    if min(gaps.shape) < 2:
        return False
    variance = sum(gaps.mean(axis=1 - axis).var(ddof=1) / count for axis, count in enumerate(gaps.shape))
    return bool(gaps.mean() > _STANDARD_ERRORS * math.sqrt(variance))
