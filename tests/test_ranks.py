import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import pfplab as pfp
from pfplab.ranks import argmax_probs, argmedian_probs, argmin_probs
from tests.support import STANDARD_ERRORS, assert_near, filled, random_gaussian

WINNERS = {
    argmax_probs: lambda x: x.argmax(-1),
    argmin_probs: lambda x: x.argmin(-1),
    argmedian_probs: lambda x: x.argsort(-1, kind="stable")[..., (x.shape[-1] - 1) // 2],
}
every_function = pytest.mark.parametrize("probs_of", WINNERS)


def assert_matches_winners(probs_of, probs, draws):
    shares = (WINNERS[probs_of](draws)[..., None] == np.arange(draws.shape[-1])).mean(0)
    assert_near(shares, probs, STANDARD_ERRORS * np.sqrt((probs * (1 - probs) + 1 / len(draws)) / len(draws)))


@every_function
@pytest.mark.parametrize("count", [1, 2, 5, 6])
def test_matches_sampling_with_ties_and_any_mix_of_widths(probs_of, count):
    rng = np.random.default_rng(count)
    x = pfp.Gaussian(rng.integers(-1, 2, (12, count)), rng.choice([0, 0, 1e-8, 0.1, 1, 100], (12, count)))
    probs = probs_of(x)
    assert_allclose(probs.sum(1), 1, rtol=1e-9)
    assert_matches_winners(probs_of, probs, rng.normal(x.mean, x.std, (10_000, *x.shape)))


def test_two_entries_have_a_closed_form():
    x = pfp.Gaussian([1e6 + 1, 1e6], [0.5, 3.0])
    assert_allclose(argmax_probs(x), ndtr(np.array([1, -1]) / 3.5**0.5), rtol=1e-10)


@every_function
def test_identical_entries_share_equally(probs_of):
    assert_allclose(probs_of(filled(100, 3, 1e-30)), 0.01, rtol=1e-8)


@every_function
def test_without_variance_numpys_index_wins(probs_of):
    x = np.random.default_rng(0).integers(3, size=(20, 6))
    assert np.array_equal(probs_of(x), np.eye(6)[WINNERS[probs_of](x)])


@every_function
def test_covariances_count(probs_of):
    rng = np.random.default_rng(0)
    mean, root = rng.normal(size=(1, 4)), rng.normal(size=(4, 4)) + 3
    x = pfp.Gaussian(mean, (root**2).sum(1)[None], (root @ root.T)[None])
    assert_matches_winners(probs_of, probs_of(x), mean + rng.normal(size=(10_000, 1, 4)) @ root.T)


def test_several_axes_compete_as_one():
    x = random_gaussian(np.random.default_rng(0), (2, 3, 2))
    flat = argmax_probs(pfp.layers.Flatten()(x)).reshape(x.shape)
    assert_allclose([argmax_probs(x, None), argmax_probs(x, (-1, 1))], [flat, flat], rtol=1e-5)
    assert_allclose(argmax_probs(x, 0)[:, 1, 0], argmax_probs(x[:, 1, 0]))


def test_empty_axes():
    assert argmax_probs(np.ones((0, 3))).shape == (0, 3)
    assert_allclose(argmax_probs(filled((2, 3), 0, 1.0), ()), 1)
    with pytest.raises(pfp.PfpError, match="length 0"):
        argmax_probs(np.ones((3, 0)))
