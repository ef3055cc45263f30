import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn.calibration
import sklearn.metrics
import torch

import pfplab as pfp
from pfplab import metrics


@pytest.fixture
def classified():
    rng = np.random.default_rng(0)
    prediction = pfp.predict(2 * rng.normal(size=(3, 500, 5)))
    return prediction, (prediction.log_probs + rng.gumbel(size=(500, 5))).argmax(axis=1)


def test_accuracy_and_nll_match_scikit_learn(classified):
    prediction, y = classified
    for probs in (prediction, prediction.probs):
        assert metrics.accuracy(probs, y) == sklearn.metrics.accuracy_score(y, prediction.labels)
        assert metrics.nll(probs, y) == pytest.approx(sklearn.metrics.log_loss(y, prediction.probs))


@pytest.mark.parametrize("bins", [1, 10, 15])
def test_reliability_and_ece_match_scikit_learn(classified, bins):
    prediction, y = classified
    confidence = prediction.probs.max(axis=1)
    right, sure = sklearn.calibration.calibration_curve(prediction.labels == y, confidence, n_bins=bins)
    counts = np.histogram(confidence, bins, (0, 1))[0]
    np.testing.assert_allclose(metrics.reliability(prediction, y, bins), [sure, right, counts[counts > 0]])
    assert metrics.ece(prediction, y, bins) == pytest.approx(np.abs(right - sure) @ counts[counts > 0] / len(y))


@pytest.mark.parametrize("bins", [1, 7, 10, 15])
@pytest.mark.parametrize("decimals", [1, 12])
def test_equal_mass_bins_match_scikit_learn(bins, decimals):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.56, 1, 500).round(decimals)
    probs, y = np.stack([1 - confidence, confidence], axis=1), rng.random(500) < confidence**2
    expected = sklearn.calibration.calibration_curve(y, confidence, n_bins=bins, strategy="quantile")
    curve = metrics.reliability(probs, y, bins, binning="equal-mass")
    np.testing.assert_allclose([curve.accuracy, curve.confidence], expected)
    gaps = np.abs(np.subtract(*expected))
    assert metrics.ece(probs, y, bins, binning="equal-mass") == pytest.approx(gaps @ curve.examples / 500)


def test_equal_mass_bins_are_equally_full_but_never_split_a_tie(classified):
    assert metrics.reliability(*classified, binning="equal-mass").examples.tolist() == [50] * 10
    assert metrics.reliability(*classified, 2000, binning="equal-mass").examples.tolist() == [1] * 500
    assert metrics.ece([[0.75, 0.25]] * 4, [0, 0, 0, 1], binning="equal-mass") == 0


def test_brier_matches_scikit_learn_and_leaves_its_input_alone(classified):
    prediction, y = classified
    assert metrics.brier(prediction, y) == pytest.approx(sklearn.metrics.brier_score_loss(y, prediction.probs))
    binary = sklearn.metrics.brier_score_loss([0, 1], [0.1, 0.3])
    assert metrics.brier([[0.9, 0.1], [0.7, 0.3]], [0, 1]) == pytest.approx(2 * binary)


def test_risk_is_one_minus_the_precision_of_answering(classified):
    prediction, y = classified
    for uncertainty, trust in ((None, prediction.probs.max(axis=1)), (prediction.entropy, -prediction.entropy)):
        precision = sklearn.metrics.precision_recall_curve(prediction.labels == y, trust)[0][-2::-1]
        curve = metrics.risk_coverage(prediction, y, uncertainty)
        np.testing.assert_allclose(curve, [np.arange(1, 501) / 500, 1 - precision], atol=1e-12)
        assert metrics.aurc(prediction, y, uncertainty) == pytest.approx(1 - precision.mean())


def test_the_risk_of_ties_is_the_mean_over_their_orders():
    wrong, scores = np.array([0, 1, 0, 1, 1, 0]), np.array([2, 1, 1, 2, 3, 1])
    orders = [np.lexsort((order, scores)) for order in itertools.permutations(range(6))]
    expected = np.mean([wrong[order].cumsum() / np.arange(1, 7) for order in orders], axis=0)
    np.testing.assert_allclose(metrics.risk_coverage([[1, 0]] * 6, wrong, scores).risk, expected)


@pytest.mark.parametrize("count", [1, 20, 60, 71])
@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_roc_and_fpr_at_95_match_scikit_learn(count, decimals):
    rng = np.random.default_rng(0)
    low, high = rng.normal(size=300).round(decimals), rng.normal(2, size=count).round(decimals)
    is_unfamiliar, scores = np.arange(300 + count) >= 300, np.concatenate([low, high])
    false, true, threshold = sklearn.metrics.roc_curve(is_unfamiliar, scores, drop_intermediate=False)
    np.testing.assert_array_equal(metrics.roc(familiar=low, unfamiliar=high), [false, true, threshold])
    assert metrics.fpr_at_95(familiar=low, unfamiliar=high) == false[true >= 0.95].min()
    false, true, _ = sklearn.metrics.roc_curve(~is_unfamiliar, -scores, drop_intermediate=False)
    assert metrics.fpr_at_95(familiar=-high, unfamiliar=-low) == false[true >= 0.95].min()


def test_fpr_at_95_of_separated_and_of_tied_scores():
    assert metrics.fpr_at_95(unfamiliar=[1.1, 3], familiar=[0.95, 0.2]) == 0
    assert metrics.fpr_at_95(unfamiliar=[2, 2, 2], familiar=[2, 2]) == 1


def test_a_confidence_of_one_belongs_to_the_last_bin():
    assert metrics.ece([[0.92, 0.08], [1.0, 0.0]], [0, 1]) == pytest.approx(0.46)


def test_a_bin_counts_with_its_mean_confidence():
    assert metrics.ece([[0.91, 0.09]] * 4, [0] * 4) == pytest.approx(0.09)


def test_auroc_of_separated_and_of_tied_scores():
    assert metrics.auroc(unfamiliar=[1.1, 3], familiar=[0.95, 0.2]) == 1
    assert metrics.auroc(unfamiliar=[2, 2, 2], familiar=[2, 2]) == 0.5


def test_auroc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    low, high = rng.normal(size=300).round(1), rng.normal(1, size=70).round(1)
    expected = sklearn.metrics.roc_auc_score([0] * 300 + [1] * 70, np.concatenate([low, high]))
    assert metrics.auroc(familiar=low, unfamiliar=high) == pytest.approx(expected)


def test_total_variation():
    assert metrics.total_variation([[1, 0], [0.5, 0.5]], [[0, 1], [0.7, 0.3]]) == pytest.approx((1 + 0.2) / 2)


def test_nll_clips_nothing():
    assert metrics.nll([[1.0, 0.0]], [1]) == np.inf


@pytest.mark.parametrize("y", [[0, 1], [0.0, 1.0], [[0], [1]], [False, True], np.array([0, 1], np.uint8)])
def test_labels_in_ordinary_forms(y):
    assert metrics.accuracy([[0.9, 0.1], [0.8, 0.2]], y) == 0.5


@pytest.mark.parametrize("score", [metrics.accuracy, metrics.nll, metrics.brier, metrics.ece, metrics.aurc])
@pytest.mark.parametrize(
    ("probs", "y", "message"),
    [
        (np.eye(2), [0], r"shape \(2,\)"),
        (np.eye(2), np.eye(2), "one-hot"),
        (np.eye(2), [1, 2], "from 0 to 1, but the one at index 1 is 2"),
        (np.eye(2), [-1, 1], "from 0 to 1"),
        (np.eye(2), [0.5, 1], "whole numbers"),
        (np.eye(2), ["a", "b"], "labels are text"),
        ([[2.0, -1.0]], [0], "pfp.predict"),
        ([[0.2, 0.2]], [0], "add up to 1"),
        (np.zeros((0, 2)), [], "at least one example"),
    ],
)
def test_bad_input_is_refused(score, probs, y, message):
    with pytest.raises(pfp.PfpError, match=message):
        score(probs, y)


def test_bad_scores_and_pairs_are_refused():
    with pytest.raises(pfp.PfpError, match="unfamiliar scores"):
        metrics.auroc(familiar=[1], unfamiliar=[])
    with pytest.raises(pfp.PfpError, match="NaN"):
        metrics.auroc(familiar=[np.nan], unfamiliar=[1])
    with pytest.raises(pfp.PfpError, match="same shape"):
        metrics.total_variation(np.eye(2), [[1, 0]])
    with pytest.raises(pfp.PfpError, match="each of the 2 examples"):
        metrics.aurc(np.eye(2), [0, 1], [0.5])
    with pytest.raises(pfp.PfpError, match="'equal-mass'"):
        metrics.ece(np.eye(2), [0, 1], binning="quantile")


def as_prediction(probs, dtype):
    return pfp.Prediction(np.log(probs).astype(dtype), *np.zeros((3, len(probs))))


STORED = {
    "float64": lambda probs: probs,
    "float32": lambda probs: probs.astype(np.float32),
    "float16": lambda probs: probs.astype(np.float16),
    "rows-of-float32": lambda probs: list(probs.astype(np.float32)),
    "table-of-float32": lambda probs: pd.DataFrame(probs.astype(np.float32)),
    "torch-float32": lambda probs: torch.tensor(probs).float(),
    "torch-float16": lambda probs: torch.tensor(probs).half(),
    "torch-bfloat16": lambda probs: torch.tensor(probs).bfloat16(),
    "prediction": lambda probs: as_prediction(probs, np.float64),
    "prediction-in-float32": lambda probs: as_prediction(probs, np.float32),
}


@pytest.mark.parametrize("stored", STORED)
def test_confidences_of_six_and_seven_tenths_are_two_bins(stored):
    votes, y = np.repeat([[6, 4], [7, 3]], 10, axis=0), [0] * 9 + [1] + [0] * 4 + [1] * 6
    assert metrics.ece(STORED[stored](votes / 10), y) == pytest.approx(0.3, abs=2e-3)


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("bins", [10, 15, 20, 50])
def test_a_confidence_on_an_edge_lies_in_the_bin_below(stored, bins):
    edges = np.arange(bins // 2 + 1, bins)
    confidence = np.concatenate([edges, edges - 0.5]) / bins
    probs = STORED[stored](np.stack([confidence, 1 - confidence], axis=1))
    assert metrics.reliability(probs, np.zeros(len(confidence)), bins).examples.tolist() == [2] * len(edges)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_next_number_above_an_edge_lies_in_the_next_bin(dtype):
    for edge in np.array([0.6, 0.7, 0.8, 0.9], dtype):
        confidence = np.array([edge, np.nextafter(edge, dtype(1))])
        assert metrics.reliability(np.stack([confidence, 1 - confidence], axis=1), [0, 0]).examples.tolist() == [1, 1]


def test_binary_ece_is_top_label():
    p, y = np.repeat([0.15, 0.85], 10), np.repeat([0, 1, 0, 1], [10, 0, 3, 7])  # binning P(y = 1) would give 0.15
    assert metrics.ece(np.stack([1 - p, p], axis=1), y) == pytest.approx(0)


@pytest.mark.filterwarnings("ignore:Nothing is random")
def test_labels_are_matched_to_the_names_of_the_prediction():
    x, layers = np.array([[2.0, -1], [-1, 2], [2, 1]]), pfp.layers
    classes, labels = (
        pfp.predict(pfp.propagate(pfp.Network([last], (2,)).with_names(classes=["z", "a"]), x))
        for last in (layers.Flatten(), layers.BernoulliHead())
    )
    assert metrics.accuracy(classes, ["z", "a", "z"]) == 1
    assert metrics.accuracy(labels, pd.DataFrame({"a": [0, 1, 1], "z": [1, 0, 1]})) == 1
