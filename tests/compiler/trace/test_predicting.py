"""The compiled `predict` against `pfp.predict` of the float64 pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

import pfplab as pfp
from pfplab import layers
from tests.support import random_dense, random_gaussian

RNG = np.random.default_rng(0)
X = random_gaussian(RNG, (17, 4))


def classifier(classes=3, hidden=6, **last):
    rng = np.random.default_rng(1)
    return pfp.Network([random_dense(rng, 4, hidden), random_dense(rng, hidden, classes, **last)], (4,))


def assert_predicts(net, x, covariance="output"):
    found, expected = pfp.compile(net, covariance).predict(x), pfp.predict(pfp.propagate(net, x, covariance))
    assert_allclose(found.log_probs, expected.log_probs, rtol=1e-4, atol=1e-4)
    for name in ("probs", "entropy", "aleatoric", "mutual_information"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4, err_msg=name)
    assert (found.mutual_information >= 0).all()
    return found


@pytest.mark.parametrize("covariance", ["diagonal", "output"])
def test_a_batch_and_one_example(covariance):
    for x in (X.mean, X.mean[:1], X.mean[0]):
        assert assert_predicts(classifier(), x, covariance).mutual_information.min() > 0.01


def test_a_gaussian_input():
    assert_predicts(classifier(), X)


@pytest.mark.parametrize("classes", [2, 33, 403])
def test_few_and_many_classes(classes):
    assert_predicts(classifier(classes), X.mean)


def test_a_network_that_overflows_is_not_blamed_on_the_ranking():
    with pytest.raises(pfp.PfpError, match="overflow"):
        pfp.compile(classifier(), "output").predict(np.full((1, 4), 1e30, np.float32))


def test_a_final_softmax_is_not_applied_twice():
    net = pfp.Network([*classifier(), layers.Softmax()], (4,))
    assert_allclose(assert_predicts(net, X.mean).probs, pfp.compile(classifier(), "output").predict(X.mean).probs)


def test_a_singular_covariance():
    net = classifier(5, hidden=2, weight="deterministic", bias="deterministic")
    assert (np.linalg.matrix_rank(pfp.propagate(net, X.mean).cov) == 2).all()
    assert_predicts(net, X.mean)


def test_without_variance_it_is_the_plain_softmax():
    weight, x = RNG.normal(size=(3, 4)), X.mean
    scores = np.exp(x @ weight.T)
    net = pfp.Network([layers.Dense(weight)], (4,))
    for given in (x, pfp.Gaussian(x, 0)):  # the compiler knows that there is none, or meets zeros
        found = assert_predicts(net, given)
        assert_allclose(found.probs, scores / scores.sum(axis=1, keepdims=True), atol=1e-5)
        assert found.mutual_information.max() < 1e-6


def test_huge_logits_keep_finite_log_probabilities():
    found = assert_predicts(pfp.Network([layers.Flatten()], (3,)), pfp.Gaussian([[3e4, 0, -3e4], [0, 500, 1]], 1))
    assert found.log_probs[0] == pytest.approx([0, -3e4, -6e4], abs=2)


HUGE = np.array([[1e4], [1e6], [33_333_333], [99_999_999], [1e12], [1e18]])


@pytest.mark.parametrize("ending", [[], [layers.BernoulliHead()]], ids=["classes", "labels"])
def test_logits_of_a_huge_variance_keep_their_chance_to_win(ending):
    net = pfp.Network([layers.Dense(pfp.Gaussian([[0], [1.3]], [[0], [1]])), *ending], (1,))
    for found in (pfp.compile(net).predict(HUGE), pfp.predict(pfp.propagate(net, HUGE))):
        assert_allclose(found.probs[:, 1], ndtr(1.3), atol=1 / 256)  # the weight of one point


def test_a_leader_of_a_huge_variance_leaves_its_rivals_their_difference():
    net = pfp.Network([layers.Dense(pfp.Gaussian([[1], [0], [0]], [[1], [0], [0]]), [0.0, 1.0, 0.0])], (1,))
    expected = [ndtr(1), ndtr(-1) * expit(1), ndtr(-1) * expit(-1)]
    assert_allclose(pfp.compile(net).predict(HUGE).probs, np.tile(expected, (len(HUGE), 1)), atol=1 / 256)


def test_bad_input_is_refused():
    with pytest.raises(pfp.PfpError, match="NaN"):
        pfp.compile(classifier()).predict(np.full((1, 4), np.nan, np.float32))
    with pytest.raises(pfp.PfpError, match="at least 2 classes"):
        pfp.compile(pfp.Network([layers.Flatten()], (1,))).predict([1.0])


@pytest.mark.parametrize("covariance", ["diagonal", "output"])
@pytest.mark.parametrize("factor", [1, 1e-2, 1e-4, 1e-6, 1e-12])
def test_small_mutual_informations_keep_a_relative_error(factor, covariance):
    fast = pfp.compile(classifier().rescale(factor), covariance)
    x = np.concatenate([scale * X.mean for scale in (1, 4, 12)])  # the larger, the surer
    found, expected = fast.predict(x), pfp.predict(fast(x))
    assert expected.mutual_information.min() < 1e-6 or factor > 1e-3
    for name in ("mutual_information", "entropy"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=2e-3, atol=1e-35, err_msg=name)


def test_it_warns_where_the_points_do_not_reach():
    with pytest.warns(UserWarning, match="1 of 2 examples"):
        pfp.compile(pfp.Network([layers.Flatten()], (3,))).predict(pfp.Gaussian([[0, -400, -900], [0, 0, 0]], 1e4))


def test_a_smooth_and_nearly_singular_covariance():
    t = np.linspace(0, 1, 32)
    net = pfp.Network([layers.Dense(np.exp(-(((t[:, None] - t[::2]) / 0.2) ** 2)))], (16,))
    x = random_gaussian(np.random.default_rng(0), (3, 16))
    # Such a matrix has many roots within rounding, so the two agree only as well as each integrates.
    expected = pfp.predict(pfp.propagate(net, x), points=4096).mutual_information
    assert_allclose(pfp.compile(net, strategy="pass").predict(x).mutual_information, expected, rtol=0.03)


@pytest.mark.filterwarnings("ignore:Nothing is random")
@pytest.mark.parametrize("spread", [0.1, 0])
def test_noise_common_to_many_logits_does_not_blur_their_differences(spread):
    rng = np.random.default_rng(0)
    first = pfp.layers.Dense(pfp.Gaussian(rng.normal(size=(8, 4)), 0.03))
    weight, x = spread * rng.normal(size=(60, 8)), rng.normal(size=(5, 4))
    shifted, plain = (pfp.Network([first, pfp.layers.Dense(weight + common)], (4,)) for common in (10, 0))
    found, exact = pfp.compile(shifted, "sweep").predict(x), pfp.predict(pfp.propagate(plain, x, "sweep"))
    np.testing.assert_allclose(found.mutual_information, exact.mutual_information, rtol=0.01, atol=3e-5)
    np.testing.assert_allclose(found.probs, exact.probs, rtol=3e-3)
