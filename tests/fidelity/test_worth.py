import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binom

import pfplab as pfp
from pfplab import layers
from pfplab.analysis import Reference
from tests.support import random_dense

EXAMPLES = 400


def logits(n, seed, margin, spread):
    """Two classes whose gap is normal, independently for each example."""
    gap = margin + spread * np.random.default_rng(seed).standard_normal((n, EXAMPLES))
    return np.stack([gap, 0 * gap], axis=2)


def truth(margin, spread):
    z = np.linspace(-8, 8, 4001)
    p = np.average(softmax(np.stack([margin + spread * z, 0 * z], 1), axis=1), axis=0, weights=np.exp(-(z**2) / 2))
    return np.tile(p, (EXAMPLES, 1))


@pytest.fixture(scope="module", params=[(0.5, 2), (12, 5)], ids=["uncertain", "near-certain"])
def case(request):
    return request.param, Reference.of(logits(1000, 0, *request.param))


@pytest.mark.parametrize("m", [2, 10, 100])
def test_m_draws_are_worth_m(case, m):
    shape, reference = case
    found = pfp.worth([pfp.predict(logits(m, seed, *shape)) for seed in range(1, 9)], reference)
    error = np.log(found.high / max(found.low, 1)) / 4
    assert abs(np.log(found.draws / m)) < 4 * error
    assert found.high < 4 * m


def test_the_curve_is_the_distance_from_the_truth_where_the_square_root_law_fails():
    reference, exact = Reference.of(logits(1000, 0, 12, 5)), truth(12, 5)
    for count, found in zip(reference.counts, reference.curve, strict=True):
        fresh = [pfp.metrics.total_variation(pfp.predict(logits(count, seed, 12, 5)), exact) for seed in range(1, 11)]
        error = np.hypot(np.std(fresh, ddof=1) / np.sqrt(10), found.std() / np.sqrt(EXAMPLES))
        assert abs(found.mean() - np.mean(fresh)) < 4 * error
    assert reference.curve[0].mean() < 2 * reference.curve[3].mean()  # the law says 2.8 times


def test_the_noise_of_the_reference_is_taken_out():
    reference, exact = Reference.of(logits(200, 0, 0.5, 2)), truth(0.5, 2)
    errors = 0.04 * np.random.default_rng(1).standard_normal((EXAMPLES, 1)) * [1, -1]
    found, distance = pfp.worth(exact + errors, reference), np.abs(errors).mean()
    assert found.distance_low < distance < found.distance_high < pfp.metrics.total_variation(exact + errors, reference)


def test_the_truth_is_worth_more_than_the_reference_can_tell(case):
    shape, reference = case
    found = pfp.worth(truth(*shape), reference)
    assert (str(found), found.is_lower_bound) == ("more than 250", True)
    low, high = reference.noise
    assert low < pfp.metrics.total_variation(truth(*shape), reference) < high


def test_a_wrong_prediction_is_worth_less_than_a_draw(case):
    assert str(pfp.worth(np.tile([0.0, 1.0], (EXAMPLES, 1)), case[1])) == "less than 1"


@pytest.mark.parametrize("n", [2, 3, 5, 37])
def test_equal_draws(n):
    draws = logits(n, 0, 2, 0)
    assert pfp.worth(pfp.Gaussian(draws[0], 0), draws).is_lower_bound
    assert pfp.worth(np.full((EXAMPLES, 2), 0.5), draws).draws == 0


def test_batches_join():
    draws = logits(50, 0, 1, 1)
    whole, joined = Reference.of(draws), Reference.join([Reference.of(draws[:, :7]), Reference.of(draws[:, 7:])])
    np.testing.assert_allclose(joined.curve, whole.curve)
    np.testing.assert_allclose(joined.probs, pfp.predict(draws).probs)


@pytest.mark.parametrize(
    ("prediction", "reference", "message"),
    [
        (truth(1, 1), logits(1, 0, 1, 1), "at least 2 draws"),
        (truth(1, 1), pfp.Gaussian(np.zeros((3, 2)), 1), "at least 2 draws"),
        (truth(1, 1)[:3], logits(4, 0, 1, 1), "same shape"),
        (logits(1, 0, 1, 1)[0], logits(4, 0, 1, 1), "add up to 1"),
        ([], logits(4, 0, 1, 1), "empty"),
    ],
)
def test_bad_input_is_refused(prediction, reference, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.worth(prediction, reference)


def test_too_few_examples_are_named():
    found = pfp.worth(truth(0.5, 1)[:20], logits(200, 0, 0.5, 2)[:, :20])
    assert str(found).endswith("(too few examples for an interval)")
    assert (found.low, found.high, found.distance_low, found.distance_high) == (0, found.limit, 0, 1)


def test_many_examples_are_too_few_if_one_makes_all_the_error():
    margins = np.where(np.arange(EXAMPLES), 30, 0)
    assert "too few" in str(pfp.worth(pfp.Gaussian(logits(1, 0, margins, 0)[0], 1.0), logits(200, 0, margins, 2)))


def test_the_intervals_cover_the_truth_where_few_examples_are_doubtful():
    rng, trials, population, counts = np.random.default_rng(0), 40, 1000, 2 ** np.arange(7)
    margin, spread = rng.normal(9, 4, (population, 1)), rng.uniform(1, 3, (population, 1))
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    exact, judged = (expit(margin + share * spread * z) @ weights / weights.sum() for share in (1, 0.5))
    fresh = expit(margin + spread * rng.standard_normal((population, 1024)))
    curve = [np.abs(fresh.reshape(population, -1, count).mean(axis=2) - exact[:, None]).mean() for count in counts]
    distance = np.abs(judged - exact).mean()
    draws = np.exp(np.interp(-np.log(distance), -np.log(curve), np.log(counts)))
    found = []
    for rows in rng.integers(population, size=(trials, 60)):
        gaps = (margin[rows] + spread[rows] * rng.standard_normal((len(rows), 256))).T
        found.append(pfp.worth(np.stack([judged[rows], 1 - judged[rows]], 1), np.stack([gaps, 0 * gaps], axis=2)))
    allowed = binom.ppf(0.99, trials, 0.05)
    assert sum(not each.low <= draws <= each.high for each in found) <= allowed
    assert sum(not each.distance_low <= distance <= each.distance_high for each in found) <= allowed
    assert np.median([each.distance_high for each in found]) < 5 * distance  # and they still say something


@pytest.mark.parametrize("ending", [[], [layers.Softmax()], [layers.BernoulliHead()], [layers.Sigmoid()]])
def test_any_result_is_worth_what_its_prediction_is(ending):
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 3, 5), layers.ReLU(), random_dense(rng, 5, 3), *ending], (3,))
    x = rng.normal(size=(10, 3))
    reference = Reference.of(pfp.sample(net, x, 400, seed=1))
    results = [
        pfp.propagate(net, x),
        pfp.sample(net, x, 8),
        pfp.compile_hybrid(net, 2, n=8)(x),
        pfp.hybrid(net, x, 2, first="sample", n=8),
        pfp.compile(net, strategy="draws", n=8)(x),
    ]
    for result in results:
        assert pfp.worth(result, reference) == pfp.worth(pfp.predict(result), reference)
    assert pfp.worth(results, reference) == pfp.worth(list(map(pfp.predict, results)), reference)
