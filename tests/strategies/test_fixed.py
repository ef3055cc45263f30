import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.network.adaptation import Adaptation
from pfplab.strategies import compact
from pfplab.strategies.exact import is_exact
from pfplab.strategies.fixed import FixedDraws
from tests.support import assert_is_average, correlated_dense, random_conv, random_dense, small_cnn

RNG = np.random.default_rng(0)


def test_they_are_the_draws_of_the_sobol_sampler():
    net, x = small_cnn(), RNG.normal(size=(3, 2, 6, 5))
    assert_allclose(FixedDraws(net, 16, 3)(x), pfp.sample(net, x, 16, 3, method="sobol", local="dense"), rtol=1e-12)


def test_a_hybrid_draws_features_with_the_fitted_correlation():
    net, x = pfp.Network([random_dense(RNG, 3, 4), layers.Dense(np.eye(4))], (3,)), RNG.normal(size=(1, 3))
    factors = RNG.uniform(-0.6, 0.6, (4, 2))
    draws, front = FixedDraws(net, 4096, 0, Adaptation(1, factors=factors))(x)[:, 0], pfp.propagate(net, x, "diagonal")
    normal, expected = (draws - front.mean) / front.std, factors @ factors.T
    np.fill_diagonal(expected, 1)
    assert_is_average(np.zeros(4), normal)
    assert_is_average(expected, normal[:, :, None] * normal[:, None])


@pytest.mark.parametrize(
    "layer",
    [
        random_conv(RNG, (6, 2, 3, 3), padding=1, groups=2),
        random_conv(RNG, (3, 4, 3, 3), "discrete"),
        random_dense(RNG, 5, 9),
        layers.Dropout(0.3),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_compact_layer_has_the_mean_and_the_covariance_of_the_layer(layer, monkeypatch):
    monkeypatch.setattr(compact, "MOST_ENTRIES", 2 * 20)
    net, x = pfp.Network([layer, layers.Flatten()], (4, 3, 5)), RNG.normal(size=(1, 4, 3, 5))
    assert compact.entries_of_a_draw(FixedDraws(net, 2, 0).sampled) <= 20 < compact.entries_of_a_draw(net)
    draws, exact = np.array([FixedDraws(net, 2, seed)(x)[:, 0] for seed in range(600)]), pfp.propagate(net, x, "sweep")
    first = (draws - exact.mean)[:, 0, :6]
    assert_is_average(np.zeros(6), first)
    assert_is_average(exact.cov[0, :6, :6], first[:, :, None] * first[:, None])


def test_compact_masks_of_one_head_of_attention_are_as_good_as_whole_ones(monkeypatch):
    net = pfp.Network([layers.Dropout(0.5), layers.Flatten(), layers.Dense(RNG.normal(size=(50, 576)))], (1, 24, 24))
    x, errors = np.ones((1, 1, 24, 24)), []
    for most in (64 * 576, 64 * 24):
        monkeypatch.setattr(compact, "MOST_ENTRIES", most)
        errors.append(np.std(FixedDraws(net, 64, 0)(x).var(0) / pfp.propagate(net, x).var))
    assert errors[1] < 1.5 * errors[0]


def test_draws_that_cannot_be_made_to_fit_are_refused(monkeypatch):
    monkeypatch.setattr(compact, "MOST_ENTRIES", 10)
    with pytest.raises(pfp.PfpError, match="At most 10 fit"):
        FixedDraws(pfp.Network([layers.Dropout(0.5)], (10,)), 64, 0)


def test_a_long_text_has_draws_and_its_small_layers_stay_as_they_are():
    table, positions = (pfp.Gaussian(np.zeros((rows, 768)), 1.0) for rows in (10, 512))
    chain = [layers.Embedding(table), layers.Add([[], [layers.Constant(positions)]]), random_dense(RNG, 768, 2)]
    assert not FixedDraws(pfp.Network(chain, (512,)), 64, 0).is_compact


FIXED = random_dense(RNG, 3, 3, "deterministic", "absent")


@pytest.mark.parametrize(
    ("chain", "exact"),
    [
        ([FIXED, layers.ReLU()], True),
        ([FIXED, layers.ReLU(), random_dense(RNG, 3, 2)], True),
        ([FIXED, layers.Tanh(), correlated_dense(RNG, 3, 2, "full")], True),
        ([random_dense(RNG, 3, 3), FIXED], True),
        ([random_dense(RNG, 3, 3), layers.ReLU(), FIXED], False),
        ([random_dense(RNG, 3, 3), random_dense(RNG, 3, 3)], False),
        ([FIXED, random_dense(RNG, 3, 2, "discrete")], False),
        ([layers.Dropout(0.5), FIXED], False),
        ([random_dense(RNG, 3, 3), layers.AttentionSoftmax()], False),
        ([random_dense(RNG, 3, 3), layers.Reshape((3, 1)), layers.RNN([[1.0]], [[1.0]])], False),
        ([random_dense(RNG, 3, 4), layers.Reshape((2, 2)), layers.MatMul([[], []])], False),
        ([random_dense(RNG, 3, 3), layers.Reshape((1, 3)), layers.Upsample(4), layers.Flatten()], True),
    ],
)
def test_a_pass_is_exact_where_the_outputs_are_gaussian(chain, exact):
    assert is_exact(pfp.Network(chain, (3,))) == exact
