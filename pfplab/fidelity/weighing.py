"""The `Evidence` on a method's results, for each kind of task."""

import math
from itertools import pairwise

import numpy as np

from pfplab.fidelity.evaluation import Evaluation
from pfplab.fidelity.evidence import RESOLUTION, Evidence, exceeds_rounding
from pfplab.fidelity.reference import draw_counts, group_edges, half_weights
from pfplab.fidelity.worth import Distances
from pfplab.prediction.regression import RegressionPrediction


def weigh_classes(passed: Evaluation, sampled: Evaluation, n: int) -> Evidence:
    """For classes and labels: the distance of the probabilities from those of `n` draws, and the mutual information."""
    assert sampled.reference is not None
    information = passed.prediction.mutual_information, sampled.prediction.mutual_information
    distances = Distances.of(passed.prediction, sampled.reference)
    # So many draws may miss that one example changes its class with a chance of 3/n.
    return Evidence(n, distances, *information, sampled.half_information, sampled.varies, unseen=3 / n / len(sampled))


def weigh_targets(passed: RegressionPrediction, sampled: RegressionPrediction, n: int) -> Evidence:
    """For a regressor: the distance of the means, the epistemic deviation and the width of the intervals."""
    half_means, half_stds = _halves(sampled)
    ours, theirs, counts = np.sqrt(passed.epistemic_var), np.sqrt(sampled.epistemic_var), draw_counts(n)
    whole, halves = (np.mean(np.abs(passed.mean - mean) / sampled.std, -1) for mean in (sampled.mean, half_means))
    # The mean of m draws is nearly normal, so it is off by √(2/πm) epistemic deviations on average.
    curve = np.outer(np.sqrt(2 / math.pi / counts), np.mean(theirs / sampled.std, axis=1))
    distances = Distances(whole[None], halves[:, :, None], counts, curve)

    # Targets have their own units, and a good one must not hide a bad one: the worst is judged.
    varies = exceeds_rounding(theirs, np.abs(sampled.mean)).any(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        worst = np.where(varies, np.abs(np.log(ours.mean(axis=0) / theirs.mean(axis=0))), -1).argmax()
    information = ours[:, worst], theirs[:, worst], half_stds[..., worst]
    return Evidence(n, distances, *information, bool(varies.any()), interval=_interval_factor(passed, sampled))


def _interval_factor(passed: RegressionPrediction, sampled: RegressionPrediction) -> float:
    """How far the 95% intervals' widths differ on the median example, for the worst target."""
    ours, theirs = passed._some_widths, sampled._some_widths
    slack = 10 * RESOLUTION * np.abs(sampled.mean).max(axis=0) + 1e-30  # without noise, an interval may be all rounding
    return float(np.exp(np.median(np.abs(np.log((ours + slack) / (theirs + slack))), axis=0).max()))


def _halves(sampled: RegressionPrediction) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the epistemic deviation of each half of the draws, as (splits, 2, examples, targets)."""
    draws, own_var = sampled._predictive.f_mean, sampled._predictive.f_var.mean(axis=0)
    draws = draws if len(draws) > 1 else draws.repeat(2, axis=0)  # a single Gaussian has equal halves
    groups = [draws[start:stop] for start, stop in pairwise(group_edges(len(draws)))]
    offsets = np.array([group.mean(axis=0) for group in groups]) - sampled.mean
    squares = np.array([group.var(axis=0) for group in groups]) + offsets**2
    offset, square = (np.tensordot(half_weights(len(draws)), each, 1) for each in (offsets, squares))
    return sampled.mean + offset, np.sqrt(np.maximum(square - offset**2, 0) + own_var)
