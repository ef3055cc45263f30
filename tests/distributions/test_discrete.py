import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pfplab as pfp
from pfplab import layers
from pfplab.covariance import COVARIANCES
from tests.support import STANDARD_ERRORS, assert_within_tolerance, on_both_samplers, random_parameter

VALUES = np.array([-1.0, 0.0, 1.0])
STORED = Path(__file__).parents[1] / "stored" / "network-v3.safetensors"


def discrete(shape, seed):
    return pfp.Discrete(VALUES, np.random.default_rng(seed).dirichlet(np.ones(3), shape))


def outcomes(parameter):
    """Every array that a parameter can be, with its probability."""
    probs = parameter.probs.reshape(-1, 3)
    for choice in itertools.product(range(3), repeat=len(probs)):
        yield VALUES[list(choice)].reshape(parameter.shape), probs[range(len(probs)), choice].prod()


def test_moments_and_mode():
    parameter = pfp.Discrete([-1, 0.5, 3], [[0.2, 0.3, 0.5], [0, 1, 0]])
    known = stats.rv_discrete(values=([-1, 0.5, 3], [0.2, 0.3, 0.5]))
    np.testing.assert_allclose(parameter.mean, [known.mean(), 0.5])
    np.testing.assert_allclose(parameter.var, [known.var(), 0])
    assert parameter.mode.tolist() == [3, 0.5]
    assert pfp.Discrete([1e8, 1e8 + 1], [0.5, 0.5]).var == 0.25


@pytest.mark.parametrize(
    ("values", "probs", "message"),
    [
        (VALUES, [[0.5, 0.5, 0], [0.5, 0.4, 0]], r"sum to 0.9 at index \(1,\)"),
        (VALUES, [2, -1, 0], "negative"),
        (VALUES, [np.nan, 0.5, 0.5], "NaN"),
        (VALUES, np.full((3, 2), 0.5), "each of the 3 values"),
        ([], [], "one or more"),
        (1, 1, "one or more"),
        (["a", "b"], [0.5, 0.5], "values"),
    ],
)
def test_bad_arguments(values, probs, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Discrete(values, probs)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_two_linear_layers_against_every_network_that_they_can_be(covariance):
    first, second, bias, x = discrete((2, 2), 0), discrete((2, 2), 1), discrete((2,), 2), np.array([0.7, -1.3])
    hidden = [(w @ x + b, p * q) for (w, p), (b, q) in itertools.product(outcomes(first), outcomes(bias))]
    (h, p), (w, q) = (map(np.array, zip(*each, strict=True)) for each in (hidden, outcomes(second)))
    outputs, chances = np.einsum("wij,hj->whi", w, h).reshape(-1, 2), np.outer(q, p).ravel()
    cov = np.cov(outputs.T, aweights=chances, bias=True)
    out = pfp.propagate(pfp.Network([layers.Dense(first, bias), layers.Dense(second)], (2,)), x, covariance)
    np.testing.assert_allclose(out.mean[0], chances @ outputs)
    np.testing.assert_allclose(out.var[0], np.diag(cov))
    if covariance != "diagonal":
        np.testing.assert_allclose(out.cov[0], cov)


@on_both_samplers
def test_samplers_draw_the_values_themselves(sample):
    probs, n = np.array([[0.1, 0.3, 0.6], [0.5, 0, 0.5], [0, 1, 0], [0.98, 0.02, 0]]), 4000
    net = pfp.Network([layers.Dense(pfp.Discrete([-1, 0.25, 2], probs[:, None]))], (1,))
    draws = np.asarray(sample(net, [[1.0]], n=n))[:, 0]
    shares = (draws[..., None] == [-1, 0.25, 2]).mean(0)
    assert (np.abs(shares - probs) <= STANDARD_ERRORS * np.sqrt(probs * (1 - probs) / n)).all()
    assert abs(np.corrcoef(draws[:, 0], draws[:, 1])[0, 1]) < STANDARD_ERRORS / np.sqrt(n)


@pytest.mark.parametrize("settings", [{"method": "antithetic"}, {"method": "sobol"}, {"local": True}])
def test_every_way_to_sample_keeps_the_values(settings):
    weight, n = discrete((3, 1), 0), 1024
    draws = np.asarray(pfp.sample(pfp.Network([layers.Dense(weight)], (1,)), [[1.0]], n, **settings))[:, 0]
    shares = (draws[..., None] == VALUES).mean(0)
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_allclose(shares, weight.probs[:, 0], atol=STANDARD_ERRORS * np.sqrt(0.25 * 2 / n))


@pytest.mark.parametrize("factor", [0, 0.3, 4])
def test_rescaling_multiplies_the_variance_of_the_draws(factor):
    weight = discrete((3, 1), 0)
    net = pfp.Network([layers.Dense(weight)], (1,))
    draws, scaled = (np.asarray(pfp.sample(each, [[1.0]], 50))[:, 0] for each in (net, net.rescale(factor)))
    np.testing.assert_allclose(scaled - weight.mean.T, factor**0.5 * (draws - weight.mean.T), atol=1e-12)


def sign_network():
    rng = np.random.default_rng(0)
    conv, dense = (random_parameter(rng, shape, "discrete") for shape in [(4, 2, 3, 3), (3, 16)])
    features = [layers.Conv2d(conv), layers.MaxPool2d(2), layers.Sign(), layers.Flatten()]
    return pfp.Network([*features, layers.Dense(dense, random_parameter(rng, (3,)))], (2, 6, 6))


def test_compare_and_compile():
    net, x = sign_network(), np.random.default_rng(1).normal(size=(30, 2, 6, 6))
    assert_within_tolerance(pfp.compile(net, threads=1, strategy="pass")(x), pfp.propagate(net, x))
    assert "Sampling" in str(pfp.compare(net, x, np.arange(30) % 3, n=50, progress=False))


def test_a_file_holds_values_and_probabilities(tmp_path):
    pfp.save(sign_network(), tmp_path / "net")
    for net in (pfp.load(tmp_path / "net"), pfp.load(STORED)):
        assert repr(net) == repr(sign_network())
        for at in (0, -1):
            np.testing.assert_equal(net[at].weight.arrays(), sign_network()[at].weight.arrays())
