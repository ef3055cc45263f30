"""Hybrids and the better samplers, in NumPy and compiled."""

import pickle

import numpy as np
import pytest
from scipy.special import expit

import pfplab as pfp
from pfplab.covariance import COVARIANCES
from pfplab.layers import AvgPool2d, Conv2d, Dense, Dropout, Flatten, ReLU, Residual, Softmax
from pfplab.sampling.noise import METHODS
from pfplab.strategies import hybrids

RNG = np.random.default_rng(0)


def gaussian(*shape):
    return pfp.Gaussian(RNG.normal(0, 0.6, shape), RNG.uniform(0.02, 0.1, shape))


def dense(outputs, inputs):
    return Dense(gaussian(outputs, inputs), gaussian(outputs))


HEAD = [dense(4, 8), ReLU(), Dropout(0.2), Residual([dense(4, 4)]), dense(3, 4)]
NET = pfp.Network([Conv2d(gaussian(2, 1, 2, 2), gaussian(2)), ReLU(), Flatten(), *HEAD], (1, 3, 3))
MLP = pfp.Network([dense(4, 2), dense(5, 4), ReLU(), dense(3, 5)], (2,))
IMAGES, VECTORS = RNG.normal(size=(3, 1, 3, 3)), RNG.normal(size=(3, 2))


def assert_same_mean(a, b):
    """For independent draws. Sobol and antithetic ones have at most about twice their variance."""
    error = np.sqrt(2 * a.var(axis=0) / len(a) + b.var(axis=0) / len(b))
    assert (np.abs(a.mean(axis=0) - b.mean(axis=0)) < 4.5 * error).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("local", [False, "dense"])
def test_every_exact_sampler_has_the_moments_of_plain_sampling(method, local):
    draws, plain = pfp.sample(NET, IMAGES, 4096, method=method, local=local), pfp.sample(NET, IMAGES, 8000, seed=1)
    assert_same_mean(draws, plain)
    assert_same_mean(draws**2, plain**2)
    np.testing.assert_allclose(pfp.sample(NET, IMAGES, 7, method=method, local=local, chunk_size=2), draws[:7])


@pytest.mark.parametrize("method", ["antithetic", "sobol"])
def test_better_samplers_vary_less_between_seeds(method):
    def spread(method):
        return np.var([pfp.sample(MLP, VECTORS, 64, seed, method=method).mean(axis=0) for seed in range(30)], axis=0)

    assert spread(method).mean() < spread("independent").mean() / 2


def test_a_local_convolution_is_another_model_and_says_so():
    net, n = pfp.Network([Conv2d(pfp.Gaussian(np.zeros((1, 1, 1, 1)), 1.0)), AvgPool2d(4)], (1, 4, 4)), 4000
    x, tolerance = np.ones((1, 4, 4)), 4.5 * np.sqrt(2 / n)
    assert pfp.sample(net, x, n, local="dense").var() == pytest.approx(1, rel=tolerance)
    with pytest.warns(UserWarning, match="different model"):
        assert pfp.sample(net, x, n, local=True).var() == pytest.approx(1 / 16, rel=tolerance)


@pytest.mark.filterwarnings("ignore:local=True")
@pytest.mark.parametrize(("method", "local"), [("sobol", False), ("antithetic", "dense"), ("sobol", True)])
def test_compiled_samplers_give_numpys_draws(method, local):
    fast = pickle.loads(pickle.dumps(pfp.compile_sampler(NET, 2, method=method, local=local)))
    for x, n in ((IMAGES, 401), (IMAGES, 1100), (pfp.Gaussian(IMAGES, 0.1), 5)):
        np.testing.assert_allclose(fast(x, n, 3), pfp.sample(NET, x, n, 3, method=method, local=local), atol=1e-4)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_hybrid_is_exact_where_the_split_is_gaussian(covariance):
    draws, plain = pfp.hybrid(MLP, VECTORS, 1, covariance=covariance, n=4096), pfp.sample(MLP, VECTORS, 8000, seed=1)
    assert_same_mean(draws, plain)
    assert_same_mean(draws**2, plain**2)


@pytest.mark.parametrize("weight", [np.array([[1.0, 2], [1, -1]]), np.array([[1.0, 2], [2, 4]])])
def test_draws_at_the_split_have_the_covariance_of_the_pass_even_if_singular(weight):
    net, n = pfp.Network([Dense(weight)], (2,)), 4096
    draws, cov = pfp.hybrid(net, pfp.Gaussian([1, 2], 1.0), 1, n=n)[:, 0], weight @ weight.T
    assert (np.abs(np.cov(draws.T) - cov) < 4.5 * np.sqrt((np.outer(np.diag(cov), np.diag(cov)) + cov**2) / n)).all()


def test_a_mixture_has_the_moments_and_the_prediction_of_quadrature():
    first, last = Dense(pfp.Gaussian([[0.5]], 1.0)), Dense(pfp.Gaussian([[2.0], [0.0]], [[1.0], [0.0]]))
    mixture = pfp.hybrid(pfp.Network([first, ReLU(), last], (1,)), [1.0], 2, first="sample", n=1024)
    z = np.linspace(-8, 8, 801)
    weights, h = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum(), np.maximum(0.5 + z, 0)
    mean, probability = 2 * weights @ h, weights @ expit(h[:, None] * (2 + z)) @ weights
    var = 5 * weights @ h**2 - mean**2
    # Evenly spread draws in one dimension must do better than one standard error of independent ones.
    assert mixture.mean[0, 0] == pytest.approx(mean, abs=np.sqrt(var / 1024))
    assert mixture.var[0, 0] == pytest.approx(var, rel=np.sqrt(2 / 1024))
    assert pfp.predict(mixture).probs[0, 0] == pytest.approx(probability, abs=0.2 / np.sqrt(1024))
    assert len(mixture.components) == 1024


def test_the_ends_of_the_range_are_plain_sampling_and_the_plain_pass():
    sampled = pfp.sample(NET, IMAGES, 8, method="sobol", local="dense")
    np.testing.assert_allclose(pfp.hybrid(NET, IMAGES, 0, n=8), sampled)
    component = pfp.hybrid(NET, IMAGES, 0, first="sample", n=2).components[1]
    np.testing.assert_allclose(component.cov, pfp.propagate(NET, IMAGES).cov)


@pytest.mark.parametrize("first", ["propagate", "sample"])
def test_a_prediction_ignores_the_batch_the_chunks_and_a_final_softmax(first, monkeypatch):
    def probs(net, x):
        return pfp.predict(pfp.hybrid(net, x, 4, first=first, n=16)).probs

    x = pfp.Gaussian(IMAGES, 0.1)
    whole = probs(NET, x)
    np.testing.assert_allclose(probs(NET, x[1]), whole[1:2])
    np.testing.assert_allclose(probs(pfp.Network([*NET, Softmax()], NET.input_shape), x), whole)
    assert probs(NET, IMAGES[:0]).shape == (0, 3)
    monkeypatch.setattr(hybrids, "FITS_MEMORY", 1)
    np.testing.assert_allclose(probs(NET, x), whole)


@pytest.mark.parametrize(
    ("split", "options"),
    [(4, {}), (-4, {"covariance": "full"}), (0, {}), (8, {}), (4, {"first": "sample"}), (4, {"local": False})],
)
def test_the_compiled_hybrid_gives_numpys_prediction(split, options):
    fast = pickle.loads(pickle.dumps(pfp.compile_hybrid(NET, split, n=32, **options)))
    for x in (IMAGES, IMAGES[0]):
        expected, found = pfp.predict(pfp.hybrid(NET, x, split, n=32, **options)), fast.predict(x)
        np.testing.assert_allclose(found.probs, expected.probs, atol=1e-4)
        np.testing.assert_allclose(found.mutual_information, expected.mutual_information, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("split", split) for split in (9, -9, 1.0, True, (6, "body", 0))),
        *[("first", "both"), ("method", "halton"), ("local", "yes"), ("n", 0), ("seed", -1), ("covariance", "all")],
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(pfp.PfpError, match=f"^{name} must"):
        pfp.hybrid(NET, IMAGES, **{"split": 4, name: value})
