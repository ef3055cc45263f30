import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from tests.support import (
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    on_both_paths,
    random_conv,
    random_dense,
    random_gaussian,
    small_cnn,
)

RNG = np.random.default_rng(0)
SHAPE = (4, 5, 6)
X = random_gaussian(RNG, (2, *SHAPE))
NORM = layers.BatchNorm(random_gaussian(RNG, (4,)), random_gaussian(RNG, (4,)), np.arange(4), np.arange(1, 5))
FIXED = {"weight": "deterministic", "bias": "deterministic"}

#: Networks that are linear in their noise, with their inputs.
EXACT = {
    "conv, global average": ([random_conv(RNG, (6, 2, 3, 2), groups=2, padding=1), layers.GlobalAvgPool2d()], X.mean),
    "conv, average": ([random_conv(RNG, (3, 4, 2, 2), stride=(1, 2)), layers.AvgPool2d(2, 1, 1)], X.mean),
    "conv, average, dense": (
        [random_conv(RNG, (3, 4, 3, 3)), layers.GlobalAvgPool2d(), layers.Flatten(), random_dense(RNG, 3, 2)],
        X.mean,
    ),
    "batch norm, mean": ([NORM, layers.Reduce("mean", axis=(2, 3))], X.mean),
    "nested skips": ([layers.Residual([layers.Residual([layers.Normalize(1, 2)], scale=-3)])], X),
    "skip after conv": ([random_conv(RNG, (3, 4, 3, 3)), layers.Residual([]), layers.Flatten()], X),
    "skip of other entries": ([layers.Add([[layers.Flatten()], [layers.Reduce("sum")]], [1, 0])], X),
}


@on_both_paths
def test_one_weight_over_many_positions_keeps_its_variance(run):
    net = pfp.Network([layers.Conv2d(filled((1, 1, 1, 1), 0, 1)), layers.GlobalAvgPool2d()], (1, 4, 4))
    assert_allclose(run(net, np.ones((1, 4, 4)), "shared").var, 1, rtol=1e-6)


@on_both_paths
@pytest.mark.parametrize("shape", [(1,), (3, 9, 11)])
def test_x_plus_x_has_four_times_the_variance(run, shape):
    assert_allclose(run(pfp.Network([layers.Residual([])], shape), filled(shape, 0, 1), "shared").var, 4, rtol=1e-6)


def test_the_maximum_of_copies_of_one_weight_is_that_weight():
    net = pfp.Network([layers.Conv2d(filled((1, 1, 1, 1), 0, 1)), layers.MaxPool2d((1, 2))], (1, 1, 2))
    out = pfp.propagate(net, np.ones((1, 1, 2)), "shared")
    assert_allclose([out.mean.item(), out.var.item()], [0, 1], atol=1e-7)


@pytest.mark.parametrize(("chain", "x"), EXACT.values(), ids=EXACT)
def test_linear_networks_match_sampling(chain, x):
    net = pfp.Network(chain, SHAPE)
    assert_matches_draws(pfp.propagate(net, x, "shared"), pfp.sample(net, x, n=8000, seed=0))


def test_a_relu_in_a_skip_connection_matches_sampling():
    net = pfp.Network([layers.Residual([layers.ReLU()])], SHAPE)
    assert_matches_draws(pfp.propagate(net, X, "shared"), pfp.sample(net, X, n=8000, seed=0))


def test_without_shared_noise_it_is_the_full_covariance():
    chain = [random_conv(RNG, (3, 4, 2, 2), **FIXED), layers.ReLU(), layers.MaxPool2d(2), layers.Flatten()]
    net = pfp.Network([*chain, random_dense(RNG, 12, 5), layers.ReLU(), random_dense(RNG, 5, 3)], SHAPE)
    assert_allclose(pfp.propagate(net, X, "shared").cov, pfp.propagate(net, X, "full").cov, rtol=1e-10)


def test_zero_variance_gives_the_ordinary_network():
    net = small_cnn().rescale(0)
    x = random_gaussian(RNG, (3, *net.input_shape)).mean
    out = pfp.propagate(net, x, "shared")
    assert_allclose(out.mean, pfp.sample(net, x, n=1)[0], atol=1e-12)
    assert not out.var.any()


def test_more_channels_than_slots_keep_their_own_variances():
    net = pfp.Network([random_conv(RNG, (300, 4, 1, 1)), layers.Normalize(0, 1), layers.GlobalAvgPool2d()], SHAPE)
    assert_matches_draws(pfp.propagate(net, X.mean[:1] * 0 + 1, "shared"), pfp.sample(net, X.mean[:1] * 0 + 1, n=2000))


def test_the_kernel_matches_the_reference():
    body = [random_conv(RNG, (4, 4, 3, 3), padding=1), NORM, layers.LeakyReLU(), layers.Dropout(0.2)]
    chain = [random_conv(RNG, (4, 2, 2, 2), groups=2), layers.MaxPool2d(3, 1, 1), layers.Residual(body)]
    chain += [layers.Concat([[], [layers.ReLU()]]), layers.AvgPool2d(2), layers.Flatten(), random_dense(RNG, 32, 3)]
    net = pfp.Network(chain, SHAPE)
    assert_within_tolerance(pfp.compile(net, "shared")(X.mean), pfp.propagate(net, X.mean, "shared"))


def test_the_resnets_logit_deviations_come_within_15_per_cent():
    net, x = pfp.load("resnet"), pfp.datasets.load("fashion-mnist", "sample")[0][:20]
    sampled = pfp.compile_sampler(net)(x, n=500, seed=0).std(axis=0, ddof=1)
    assert np.median(pfp.propagate(net, x, "shared").std / sampled) == pytest.approx(1, abs=0.15)
