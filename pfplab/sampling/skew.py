"""Whether a classifier's logits have a random scale, from the skew of a few draws. It needs no data."""

import warnings

import numpy as np

from pfplab.covariance.work import operations
from pfplab.network import Network
from pfplab.network.memory import once_for_each_network
from pfplab.network.randomness import has_dropout
from pfplab.network.synthetic import synthetic_inputs
from pfplab.sampling.draws import sample

# The trial is part of the first pass, so it may take only so many multiply-adds.
_DRAWS, _MOST_INPUTS, _TRIAL_WORK = 256, 8, 2e9
# The draws must also give the logits' covariance.
_MOST_CLASSES = _DRAWS // 4
# A scale of less variance than this does not clearly help. A larger share than that does only with data to fit it on.
_LEAST_VARIANCE, _LARGEST_SHARE = 0.02, 0.5


@once_for_each_network
def default_scale_share(logits: Network) -> float:
    """The share of `pfplab.prediction.random_scale`. It is zero without dropout: weight noise skews too little."""
    if not has_dropout(logits) or logits.output_shape[0] > _MOST_CLASSES:
        return 0.0
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if not (count := min(int(_TRIAL_WORK / _DRAWS / max(1, operations(logits))), _MOST_INPUTS)):
                return 0.0
            x = synthetic_inputs(logits, count)["standard noise"]
            draws = sample(logits, x, _DRAWS, method="sobol", progress=False)
            return round(min(_share(draws), _LARGEST_SHARE), 2) if has_random_scale(draws) else 0.0
    except Exception:  # a user's layer may refuse the trial's inputs in any way
        return 0.0


def has_random_scale(draws: np.ndarray) -> bool:
    """Whether draws of logits are skewed as by a random scale, on the median example."""
    return bool(np.median(_scale_variance(*_centred(draws))) > _LEAST_VARIANCE)


def _centred(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean m of the logits z less their average, and z - m."""
    logits = draws - draws.mean(axis=2, keepdims=True, dtype=float)
    return logits.mean(axis=0), logits - logits.mean(axis=0)


def _scale_variance(mean: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For a = mᵀ(z - m)/|m|², the third moment over three times the variance lies between s² and 2s²."""
    with np.errstate(all="ignore"):
        along = np.einsum("nbk,bk->nb", offsets, mean) / np.square(mean).sum(axis=1)
        return np.nan_to_num(np.mean(along**3, axis=0) / (3 * along.var(axis=0)))


def _share(draws: np.ndarray) -> float:
    """The median of s²·mᵀC⁻¹m."""
    (n, _, classes), (mean, offsets) = draws.shape, _centred(draws)
    precision = np.linalg.pinv(np.einsum("nbi,nbj->bij", offsets, offsets), 1e-10, hermitian=True) * (n - classes - 1)
    return float(np.median(_scale_variance(mean, offsets) * np.einsum("bi,bij,bj->b", mean, precision, mean)))
