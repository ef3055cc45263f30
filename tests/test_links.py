import numpy as np
import pytest
import scipy.special
import scipy.stats

import pfplab as pfp

LINKS = ["mean-field", "pairwise"]


@pytest.fixture
def logits():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(150, 4, 4))
    return pfp.Gaussian(3 * rng.normal(size=(150, 4)), cov=root @ root.mT)


def test_each_link_follows_its_formula_across_chunks(logits):
    m, cov = logits.mean[-1], logits.cov[-1]
    expected = scipy.special.softmax(m / np.sqrt(1 + np.pi * cov.diagonal() / 8))
    np.testing.assert_allclose(pfp.predict(logits, link="mean-field").probs[-1], expected)
    weights = np.zeros(4)
    for k, j in np.ndindex(4, 4):
        weights[k] += np.exp((m[j] - m[k]) / np.sqrt(1 + np.pi * (cov[k, k] + cov[j, j] - 2 * cov[k, j]) / 8))
    np.testing.assert_allclose(pfp.predict(logits, link="pairwise").probs[-1], 1 / weights / np.sum(1 / weights))


def test_pairwise_is_near_quadrature_for_two_classes():
    mean, std = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 60, 61), [0.1, 1, 3, 10, 30]))
    z = scipy.stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    true = scipy.special.expit(mean[:, None] + std[:, None] * z).mean(axis=1)
    pair = pfp.Gaussian(np.stack([mean, 0 * mean], axis=1) - 1, np.outer(std**2, [0.3, 0.7]))
    # At infinite variance the error is the largest gap between Φ(z) and σ(z √(8/π)): 0.0177.
    np.testing.assert_allclose(pfp.predict(pair, link="pairwise").probs[:, 0], true, atol=0.0177)


def test_pairwise_ignores_what_all_logits_share(logits):
    moved = pfp.Gaussian(logits.mean + 50, cov=logits.cov + 100)
    np.testing.assert_allclose(pfp.predict(moved, link="pairwise").probs, pfp.predict(logits, link="pairwise").probs)


@pytest.mark.parametrize("link", LINKS)
def test_without_variance_a_link_is_the_softmax_even_where_it_underflows(link):
    mean = np.array([[1e4, 0, -1e4], [1, 2, 3]], np.float32)
    expected = scipy.special.log_softmax(mean.astype(float), axis=1)
    np.testing.assert_allclose(pfp.predict(pfp.Gaussian(mean, 0), link=link).log_probs, expected)


@pytest.mark.parametrize("link", LINKS)
def test_a_closed_form_has_an_entropy_but_no_split(logits, link):
    prediction = pfp.predict(logits, link=link)
    np.testing.assert_allclose(prediction.entropy, scipy.stats.entropy(prediction.probs, axis=1))
    assert np.isnan([prediction.aleatoric, prediction.mutual_information]).all()
    assert "entropy" in prediction.plot().axes[0].get_title()


def test_draws_and_unknown_links_are_refused(logits):
    with pytest.raises(pfp.PfpError, match="needs a Gaussian"):
        pfp.predict(logits.mean[None], link="pairwise")
    with pytest.raises(pfp.PfpError, match="'sobol', 'mean-field', 'pairwise'"):
        pfp.predict(logits, link="probit")
