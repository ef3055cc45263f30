"""The mutual information of Gaussian logits, against quadrature and long Monte-Carlo runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr, expit, log_expit, softmax

import pfplab as pfp
from pfplab.layers import Flatten, Softmax

pytestmark = pytest.mark.filterwarnings("error")


def two_class_information(gap, var):
    """By quadrature over the difference of the two logits."""
    z = np.linspace(-14, 14, 200_001)
    weight, difference = softmax(-z * z / 2), np.sqrt(var) * z - gap
    rare = weight @ expit(difference)
    of_rival = expit(difference) * (log_expit(difference) - np.log(rare))
    return weight @ (of_rival + expit(-difference) * (log_expit(-difference) - np.log1p(-rare)))


def sampled(mean, root, n):
    """The mean probabilities and the mean entropy of `n` draws. `root` is a matrix or the standard deviations."""
    normal = np.random.default_rng(1).standard_normal((n, root.shape[-1]), np.float32)
    each = softmax(mean + (normal * root if root.ndim == 1 else normal @ root.T), axis=1)
    return each.mean(axis=0), entr(each).sum(axis=1).mean()


def two_rivals(k, pair, gap=0.0):
    mean = np.full((1, k), -90.0)
    mean[0, list(pair)] = 0, -gap
    return mean


@pytest.mark.parametrize("var", [1e-4, 0.1, 1, 10])
@pytest.mark.parametrize("gap", [0, 3, 12, 30])
def test_two_classes_to_a_relative_error_however_sure(gap, var):
    found = pfp.predict(pfp.Gaussian([[0, -gap]], var)).mutual_information
    assert_allclose(found, two_class_information(gap, 2 * var), rtol=0.03)


@pytest.mark.parametrize("with_cov", [False, True])
@pytest.mark.parametrize("k", [10, 32, 129, 1000])
def test_it_does_not_matter_which_two_classes_compete(k, with_cov):
    rng = np.random.default_rng(0)
    for pair in [(93 % k, 123 % k + 1), *(rng.choice(k, 2, replace=False) for _ in range(3))]:
        logits = pfp.Gaussian(two_rivals(k, pair), 4.0, 4 * np.eye(k)[None] if with_cov else None)
        assert_allclose(pfp.predict(logits).mutual_information, two_class_information(0, 8), rtol=0.03)


@pytest.mark.parametrize("lead", [0, 12])
@pytest.mark.parametrize("k", [10, 100, 1000])
def test_many_equal_rivals(k, lead):
    mean = lead * np.eye(k)[0]
    probs, aleatoric = sampled(mean, np.full(k, np.sqrt(10)), max(4000, 1_000_000 // k))
    probs[1:] = probs[1:].mean()  # by symmetry, which removes the bias of a short run
    found = pfp.predict(pfp.Gaussian(mean[None], 10.0)).mutual_information
    assert_allclose(found, entr(probs).sum() - aleatoric, rtol=0.1)


@pytest.mark.parametrize(("k", "rank"), [(3, 3), (20, 40), (200, 16), (200, 300)])
def test_correlated_logits_in_any_order(k, rank):
    rng = np.random.default_rng(0)
    mean, root = 2 * rng.normal(size=k), rng.normal(size=(k, rank))
    root *= np.sqrt(rng.uniform(5, 10, k) / (root**2).sum(axis=1))[:, None]
    probs, aleatoric = sampled(mean, root, 20_000)

    def predicted(order):
        cov = root[order] @ root[order].T
        return pfp.predict(pfp.Gaussian(mean[None, order], np.diag(cov)[None], cov[None]))

    order = rng.permutation(k)
    found, shuffled = predicted(np.arange(k)), predicted(order)
    assert_allclose(found.mutual_information, entr(probs).sum() - aleatoric, rtol=0.1)
    assert_allclose(found.entropy, entr(found.probs).sum(), rtol=1e-5)
    assert_allclose(shuffled.mutual_information, found.mutual_information, rtol=1e-5)
    assert_allclose(shuffled.probs, found.probs[:, order], rtol=1e-4)


def test_the_probability_of_an_unlikely_class_is_that_of_a_log_normal():
    assert_allclose(pfp.predict(pfp.Gaussian([[0, -60, -70]], 10.0)).log_probs[0, 1:], [-50, -60], atol=0.01)


def test_a_softmax_and_a_mixture_serve_many_classes_too():
    logits, z = pfp.Gaussian(two_rivals(1000, (360, 988)), 4.0), np.linspace(-8, 8, 1001)
    var = softmax(-z * z / 2) @ (expit(np.sqrt(8) * z) - 0.5) ** 2
    for out in (Softmax()(logits), pfp.propagate(pfp.Network([Softmax()], (1000,)), logits)):
        assert_allclose(out.var[0, [360, 988]], var, rtol=0.1)
    mixture = pfp.hybrid(pfp.Network([Flatten()], (1000,)), logits, 0, n=256)
    assert_allclose(pfp.predict(mixture).mutual_information, two_class_information(0, 8), rtol=0.1)


def test_a_warning_names_what_the_points_cannot_reach_and_more_of_them_do():
    logits = pfp.Gaussian([[0, -400.0], [0, 0]], 1e4)
    with pytest.warns(UserWarning, match="1 of 2 examples.*points="):
        pfp.predict(logits)
    found = pfp.predict(logits, points=16384).mutual_information
    assert_allclose(found, [two_class_information(gap, 2e4) for gap in (400, 0)], rtol=0.1)


def test_a_warning_for_thousands_of_widely_varying_classes():
    with pytest.warns(UserWarning, match="too many"):
        pfp.predict(pfp.Gaussian(np.zeros((1, 3000)), 10.0))


@pytest.mark.parametrize(("k", "groups", "own"), [(64, 3, 0.1), (64, 2, 0.1), (100, 2, 0.0), (30, 2, 0.1)])
def test_groups_of_classes_that_rise_together(k, groups, own):
    root = np.hstack([np.sqrt(10 - own) * np.eye(groups)[np.arange(k) * groups // k], np.sqrt(own) * np.eye(k)])
    probs, aleatoric = sampled(np.zeros(k), root, 20_000)
    found = pfp.predict(pfp.Gaussian(np.zeros((1, k)), 10.0, (root @ root.T)[None])).mutual_information
    assert_allclose(found, entr(probs).sum() - aleatoric, rtol=0.1)


def test_a_thousand_classes_in_identical_pairs_are_five_hundred():
    mean = np.random.default_rng(0).normal(size=500)
    probs, aleatoric = sampled(mean, np.full(500, 3.0), 20_000)
    found = pfp.predict(pfp.Gaussian(np.tile(mean, (1, 2)), 9.0, np.tile(9 * np.eye(500), (1, 2, 2))))
    assert_allclose(found.mutual_information, entr(probs).sum() - aleatoric, rtol=0.03)
    assert abs(np.mean(found.log_probs[0] - np.log(np.tile(probs, 2) / 2))) < 0.05


@pytest.mark.parametrize(("var", "common"), [(1e-3, 0), (1e-3, 1e5), (1e-60, 0)])
def test_many_classes_keep_what_float32_would_round_away(var, common):
    mean = np.random.default_rng(0).normal(size=(1, 400))
    found = pfp.predict(pfp.Gaussian(mean, var + common, var * np.eye(400)[None] + common))
    probs = softmax(mean, axis=1)
    assert_allclose(found.mutual_information, var / 2 * (1 - (probs**2).sum()), rtol=0.01)
    assert_allclose(found.probs, probs, rtol=max(var, 1e-12))


def test_many_classes_with_a_slightly_indefinite_covariance():
    cov = np.eye(200)
    cov[0, 1] = cov[1, 0] = 1.0005
    found = pfp.predict(pfp.Gaussian(two_rivals(200, (1, 2)), 1.0, cov[None]))
    assert_allclose(found.mutual_information, two_class_information(0, 2), rtol=0.03)


@pytest.mark.parametrize(("common", "dtype"), [(1e3, np.float32), (1e9, np.float64)])
def test_common_noise_on_many_classes_with_a_singular_covariance_and_zero_variances(common, dtype):
    rng = np.random.default_rng(0)
    mean, root = 2 * rng.normal(size=300), rng.normal(0, 0.3, (300, 20)) * (rng.random((300, 1)) < 0.7)
    probs, aleatoric = sampled(mean, root, 20_000)
    cov = (root @ root.T + common).astype(dtype)
    found = pfp.predict(pfp.Gaussian(mean[None], np.diag(cov)[None], cov[None]))
    assert_allclose(found.mutual_information, entr(probs).sum() - aleatoric, rtol=0.03)
    assert_allclose(found.probs[0], probs, rtol=0.08)


def test_many_classes_without_noise_give_the_softmax():
    mean = np.random.default_rng(0).normal(size=(2, 400))
    found = pfp.predict(pfp.Gaussian(mean, np.outer([0, 1], np.ones(400))))[0]
    assert_allclose(found.probs, softmax(mean[:1], axis=1), rtol=1e-12)
    assert found.mutual_information == 0
