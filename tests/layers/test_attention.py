"""Attention, which is made of `MatMul`, `AttentionSoftmax` and `Constant`, against PyTorch's own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.adapting.places import nonlinear_layers, places_of
from tests.layers.examples import double
from tests.support import assert_matches_draws, random_dense, random_gaussian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
TOKENS, WIDTH = 4, 6
X = RNG.normal(size=(1, TOKENS - 1, WIDTH))
TOKEN, POSITIONS = random_gaussian(RNG, (1, WIDTH)), random_gaussian(RNG, (TOKENS, WIDTH))
PROJECTIONS = [random_dense(RNG, WIDTH, WIDTH, bias="absent") for _ in range(3)]


def block(causal):
    queries, keys, values = PROJECTIONS
    scores = layers.MatMul([[queries], [keys, layers.Permute((0, 2, 1))]])
    weights = [scores, layers.Scale(WIDTH**-0.5), layers.AttentionSoftmax(np.tri(TOKENS) if causal else None)]
    chain = [layers.Concat([[layers.Constant(TOKEN)], []]), layers.Add([[], [layers.Constant(POSITIONS)]])]
    chain += [layers.Residual([layers.LayerNorm(WIDTH), layers.MatMul([weights, [values]])]), layers.Flatten()]
    return pfp.Network(chain, X.shape[1:])


@pytest.mark.parametrize("causal", [False, True])
def test_sweep_of_small_noise_is_autograds_linearisation(causal):
    def outputs(token, positions, *weights):
        x = torch.cat([token, double(X[0])]) + positions
        parts = (functional.layer_norm(x, (WIDTH,)) @ weight.T for weight in weights)
        return (x + functional.scaled_dot_product_attention(*parts, is_causal=causal)).flatten()

    given, scale = [TOKEN, POSITIONS, *(each.weight for each in PROJECTIONS)], 1e-10
    means = tuple(double(each.mean) for each in given)
    slopes = torch.autograd.functional.jacobian(outputs, means)
    effects = np.hstack([(slope * double(each.std)).flatten(1) for slope, each in zip(slopes, given, strict=True)])
    found = pfp.propagate(block(causal).rescale(scale), X, "sweep")
    assert_allclose(found.mean[0], outputs(*means), atol=1e-6)
    assert_allclose(found.cov[0] / scale, effects @ effects.T, rtol=1e-4, atol=1e-7)


def test_sweep_matches_sampling():
    net = block(causal=True).rescale(0.02)
    assert_matches_draws(pfp.propagate(net, X, "sweep"), pfp.sample(net, X, n=4000))


def test_a_masked_key_has_no_effect_however_uncertain_it_is():
    layer, mean = layers.AttentionSoftmax([True, True, False]), [[0.5, -1, 3]]
    calm, wild = (layer(pfp.Gaussian(mean, [[1, 2, var]])) for var in (0, 1e6))
    assert np.array_equal([calm.mean, calm.var], [wild.mean, wild.var])
    assert (calm.mean[0, 2], calm.var[0, 2]) == (0, 0)


def test_adapt_fits_a_gain_before_each_norm_and_softmax():
    net = pfp.Network([layers.ReLU(), layers.LayerNorm(WIDTH), *block(causal=False)], X.shape[1:])
    kinds = [type(net[path]) for path in nonlinear_layers(places_of(net))]
    assert kinds == [layers.ReLU, layers.LayerNorm, layers.LayerNorm, layers.AttentionSoftmax]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.AttentionSoftmax([[0, -np.pi]]), "only True and False"),
        (lambda: layers.AttentionSoftmax([[1, 0], [0, 0]]), "a query without any key"),
        (lambda: pfp.Network([layers.AttentionSoftmax(np.tri(3))], (4, 4)), r"ends in \(3, 3\)"),
        (lambda: pfp.Network([layers.MatMul([[], []])], (2, 3)), r"must give \(..., m, k\) and \(..., k, n\)"),
        (lambda: layers.MatMul([[]]), "MatMul takes two branches"),
        (lambda: layers.Constant([]), "no entries"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    with pytest.raises(pfp.PfpError, match=message):
        build()
