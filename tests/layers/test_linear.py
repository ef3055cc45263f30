import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from tests.layers.examples import double
from tests.support import (
    alone,
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    on_both_paths,
    random_conv,
    random_dense,
    random_gaussian,
    run_compiled,
)

KINDS = ("deterministic", "gaussian")
every_mix = pytest.mark.parametrize(
    ("given", "weight", "bias"), list(itertools.product(KINDS, KINDS, ("absent", *KINDS)))
)


def assert_filled(out, shape, mean, var):
    assert out.shape == shape
    assert_allclose(out.mean, mean, rtol=1e-6)
    assert_allclose(out.var, var, rtol=1e-6)


@on_both_paths
def test_a_small_variance_survives_beside_a_large_mean(run):
    x = filled((1, 1), 1000, 1e-4)
    assert_filled(run(alone(layers.Dense(filled((1, 1), 1, 1e-8)), x), x), (1, 1), 1000, 0.0101)


@on_both_paths
def test_certain_factors_give_exactly_no_variance(run):
    x = filled((1, 1), 10.1, 0)
    assert_filled(run(alone(layers.Dense(filled((1, 1), 3.3, 0)), x), x), (1, 1), 33.33, 0)


@on_both_paths
@pytest.mark.parametrize("inputs", [17, 40])
def test_dense_of_no_multiple_of_a_vector_called_twice(run, inputs):
    x = np.ones((1, inputs))
    net = alone(layers.Dense(filled((3, inputs), 1, 0.5)), x)
    for _ in range(2):
        assert_filled(run(net, x), (1, 3), inputs, inputs / 2)


@on_both_paths
@pytest.mark.parametrize(
    ("layer", "x", "shape", "mean", "var"),
    [
        (layers.Conv2d(filled((1, 1, 1, 3), 1, 0.5)), np.ones((1, 1, 3, 4)), (1, 1, 3, 2), 3, 1.5),
        (layers.Conv2d(np.ones((2, 1, 3, 3)), groups=2), np.ones((1, 2, 5, 5)), (1, 2, 3, 3), 9, 0),
        (layers.Conv2d(np.ones((1, 2, 3, 3)), dilation=2), np.ones((1, 2, 5, 5)), (1, 1, 1, 1), 18, 0),
        (layers.Conv2d(np.ones((1, 1, 2, 2)), stride=2), np.arange(9).reshape(1, 1, 3, 3), (1, 1, 1, 1), 8, 0),
    ],
    ids=["rectangular", "groups", "dilation", "stride"],
)
def test_convolution_known_values(run, layer, x, shape, mean, var):
    assert_filled(run(alone(layer, x), x), shape, mean, var)


@every_mix
@pytest.mark.parametrize("family", ["dense", "conv"])
def test_every_mix_matches_sampling(family, given, weight, bias):
    rng = np.random.default_rng(0)
    if family == "dense":
        layer, x = random_dense(rng, 5, 3, weight, bias), random_gaussian(rng, (2, 5))
    else:
        layer, x = random_conv(rng, (2, 2, 2, 2), weight, bias, padding=(1, 0)), random_gaussian(rng, (2, 2, 1, 3))
    net, x = alone(layer, x), x if given == "gaussian" else x.mean
    assert_matches_draws(pfp.propagate(net, x), pfp.sample(net, x, n=10_000))


@every_mix
def test_every_mix_compiles(given, weight, bias):
    rng = np.random.default_rng(0)
    conv, dense = random_conv(rng, (3, 2, 2, 2), weight, bias), random_dense(rng, 18, 5, weight, bias)
    net, x = pfp.Network([conv, layers.Flatten(), dense], (2, 3, 4)), random_gaussian(rng, (3, 2, 3, 4))
    x = x if given == "gaussian" else x.mean
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=150)
@given(
    size=pairs(1, 9),
    channels=pairs(1, 3),
    kernel=pairs(1, 4),
    geometry=st.fixed_dictionaries(
        {
            "stride": st.just(1) | pairs(1, 3),
            "padding": pairs(0, 3) | st.sampled_from([1, "same", "valid"]),
            "dilation": pairs(1, 3),
            "groups": st.integers(1, 3),
        }
    ),
)
def test_convolution_follows_pytorch_in_any_geometry(size, channels, kernel, geometry):
    rng, groups = np.random.default_rng(0), geometry["groups"]
    x = random_gaussian(rng, (2, groups * channels[0], *size))
    weight = random_gaussian(rng, (groups * channels[1], channels[0], *kernel))

    def twin(x, weight):
        return functional.conv2d(x, weight, **geometry).numpy()

    m, v, w, u = map(double, (x.mean, x.var, weight.mean, weight.var))
    try:
        mean = twin(m, w)
    except RuntimeError:
        with pytest.raises(pfp.PfpError):
            alone(layers.Conv2d(weight, **geometry), x)
        return
    net = alone(layers.Conv2d(weight, **geometry), x)
    out = pfp.propagate(net, x)
    assert out.shape == mean.shape
    assert_allclose(out.mean, mean, atol=1e-12)
    assert_allclose(out.var, twin(m * m + v, w * w + u) - twin(m * m, w * w), atol=1e-12)
    assert_allclose(pfp.sample(net.rescale(0), x.mean, n=2), [mean, mean], atol=1e-12)


def test_a_layer_keeps_its_own_copy_of_the_parameters():
    weight = np.ones((1, 2))
    net = pfp.Network([layers.Dense(pfp.Gaussian(weight, weight))], (2,))
    weight[:] = 7
    assert_filled(pfp.propagate(net, [1, 1]), (1, 1), 2, 2)
