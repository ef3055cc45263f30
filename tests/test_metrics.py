import numpy as np
import pytest
import sklearn.calibration
import sklearn.metrics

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


@pytest.mark.parametrize("score", [metrics.accuracy, metrics.nll, metrics.ece])
@pytest.mark.parametrize(
    ("probs", "y", "message"),
    [
        (np.eye(2), [0], r"shape \(2,\)"),
        (np.eye(2), np.eye(2), "one-hot"),
        (np.eye(2), [1, 2], "from 0 to 1, but the one at index 1 is 2"),
        (np.eye(2), [-1, 1], "from 0 to 1"),
        (np.eye(2), [0.5, 1], "whole numbers"),
        (np.eye(2), ["a", "b"], "real numbers"),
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
