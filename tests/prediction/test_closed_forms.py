import numpy as np
import pytest
from scipy import special, stats

import pfplab as pfp
from tests.prediction.test_classes import correlated

each_link = pytest.mark.parametrize("link", ["probit", "pairwise"])


@each_link
def test_zero_variance_gives_the_softmax_and_finite_logarithms(link):
    mean = np.array([[1.0, 0.0, -2.0], [2000.0, 0.0, -2000.0]])
    found = pfp.predict(pfp.Gaussian(mean, 0.0), link=link)
    np.testing.assert_allclose(found.log_probs, special.log_softmax(mean, axis=1), atol=1e-12)


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_probit_shrinks_the_logit_of_a_label_towards_zero(task):
    found = pfp.predict(pfp.Gaussian([[0.0], [3.0]], 8 * 8 / np.pi), link="probit", task=task)
    np.testing.assert_allclose(found.probs[:, -1], [0.5, 1 / (1 + np.exp(-1))])


def test_probit_by_hand():
    found = pfp.predict(pfp.Gaussian([2.0, 3.0], np.array([3, 8]) * 8 / np.pi), link="probit")
    np.testing.assert_allclose(found.probs, [[0.5, 0.5]])


@pytest.mark.parametrize(("gap", "rho"), [(0.5, 0.0), (3.0, 0.8), (-6.0, -0.9)])
def test_pairwise_is_near_quadrature_for_two_classes(gap, rho):
    cov = np.array([[[1.0, 2 * rho], [2 * rho, 4.0]]])
    exact = stats.norm(gap, np.sqrt(5 - 4 * rho)).expect(special.expit)
    found = pfp.predict(pfp.Gaussian([[gap, 0.0]], [[1.0, 4.0]], cov), link="pairwise")
    assert found.probs[0, 0] == pytest.approx(exact, abs=0.018)  # the largest gap between sigmoid and probit


def test_only_pairwise_ignores_what_all_logits_share():
    logits = correlated(5, 4)
    moved = pfp.Gaussian(logits.mean + 7, logits.var + 9, logits.cov + 9)
    np.testing.assert_allclose(*(pfp.predict(g, link="pairwise").probs for g in (logits, moved)))
    assert not np.allclose(*(pfp.predict(g, link="probit").probs for g in (logits, moved)))


@each_link
def test_a_closed_form_has_an_entropy_but_no_split(link):
    found = pfp.predict(correlated(5, 4), link=link)
    np.testing.assert_allclose(found.probs.sum(axis=1), 1)
    np.testing.assert_allclose(found.entropy, stats.entropy(found.probs, axis=1))
    assert np.isnan([found.aleatoric, found.mutual_information]).all()
    assert "entropy" in found.plot().axes[0].get_title()
    with pytest.raises(pfp.PfpError):
        pfp.metrics.auroc(familiar=found.mutual_information, unfamiliar=found.entropy)


@each_link
def test_a_final_softmax_is_not_applied_twice(link):
    logits = pfp.Gaussian([[2.0, 0.0, -1.0]], 1.5)
    out = pfp.propagate(pfp.Network([pfp.layers.Softmax()], (3,)), logits)
    np.testing.assert_allclose(pfp.predict(out, link=link).probs, pfp.predict(logits, link=link).probs, rtol=1e-6)


@pytest.mark.parametrize(
    ("logits", "link", "message"),
    [
        (np.zeros((3, 1, 2)), "probit", "draws"),
        (pfp.Gaussian([2.0, 0.0], 1.0), "logit", "pairwise"),
        (pfp.Gaussian([1e308, -1e308], 0.0), "probit", "overflowed"),
    ],
)
def test_bad_input_is_refused(logits, link, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.predict(logits, link=link)
