import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import pfplab as pfp
from pfplab import layers
from pfplab.backend import NumpyBackend
from pfplab.layers import Add, Concat, Dense, ReLU, Residual
from tests.support import assert_matches_draws, assert_within_tolerance, random_dense, random_gaussian

OPS = NumpyBackend()


class Square(layers.Elementwise):
    slope: float = 1.0

    def forward(self, ops, x):
        return self.slope * x * x

    def moment_rule(self, ops, mean, var):
        return self.slope * (mean * mean + var), self.slope**2 * var * (4 * mean * mean + 2 * var)


class Gain(layers.Elementwise):
    gain: object
    parameter_names = ("gain",)

    def forward(self, ops, x):
        return x * ops.align(ops.draw(self.gain), x)

    def moment_rule(self, ops, mean, var):
        gain = ops.read(self.gain)
        m, v = ops.align(gain.mean, mean), ops.align(gain.var, mean)
        return m * mean, v * (mean * mean + var) + m * m * var


ACTIVATIONS = [ReLU(), layers.LeakyReLU(-0.3), layers.Sign(), layers.Tanh(), layers.Sigmoid(), layers.GELU()]


def full(stack, x):
    return pfp.propagate(pfp.Network(stack, x.shape[1:]), x, "full")


def correlated(rng, batch, width):
    root = rng.normal(size=(batch, width, width)) / np.sqrt(width)
    cov = root @ root.swapaxes(1, 2)
    return pfp.Gaussian(rng.normal(size=(batch, width)), np.einsum("bii->bi", cov), cov)


def pair(a, b, rho):
    return pfp.Gaussian([[a, b]], [[1.0, 1.0]], [[[1.0, rho], [rho, 1.0]]])


def relu_covariance(a, b, rho):
    def relu_mean(mean, std):
        return mean * stats.norm.cdf(mean / std) + std * stats.norm.pdf(mean / std)

    def product(z):
        return (a + z) * relu_mean(b + rho * z, np.sqrt(1 - rho**2)) * stats.norm.pdf(z)

    return integrate.fixed_quad(product, -a, 9, n=300)[0] - relu_mean(a, 1) * relu_mean(b, 1)


@pytest.mark.parametrize("z", [-3, -1, 0, 2])
def test_relu_holds_at_strong_correlation(z):
    assert full([ReLU()], pair(z, z, 0.9)).cov[0, 0, 1] == pytest.approx(relu_covariance(z, z, 0.9), rel=0.01)


def test_relu_is_close_to_quadrature_everywhere():
    for a, b in [(0, 0), (-1, 1), (-1, -1), (0.5, -0.2), (-2, 0), (1, 3)]:
        for rho in (-0.999, -0.9, -0.3, 0.5, 0.95, 0.999):
            out = full([ReLU()], pair(a, b, rho))
            assert out.cov[0, 0, 1] == pytest.approx(relu_covariance(a, b, rho), abs=0.01 * out.std.prod())


@pytest.mark.parametrize("layer", [*ACTIVATIONS, Square(), Gain(pfp.Gaussian([1.0, -2.0], 1.0))], ids=repr)
def test_activations_match_sampling(layer):
    x = pair(0.4, -0.3, 0.8)
    net = pfp.Network([layer], (2,))
    assert_matches_draws(pfp.propagate(net, x, "full"), pfp.sample(net, x, 50_000))


@pytest.mark.parametrize("layer", [*ACTIVATIONS, Square()], ids=repr)
def test_copies_stay_copies_and_the_result_is_a_covariance(layer):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(30, 2)) * rng.choice([0, 1e-6, 1, 30], (30, 1))
    weight[:2] = 1
    bias = np.r_[0.5, 0.5, rng.normal(size=28)]
    x, stack = random_gaussian(rng, (5, 2)), [Dense(weight, bias), layer]
    out = full(stack, x)
    inexact_rule = isinstance(layer, layers.Tanh | layers.Sigmoid | layers.GELU)
    assert_allclose(out.cov[:, 0, 1], out.var[:, 0], rtol=1e-2 if inexact_rule else 1e-7)
    assert_allclose(out.var, pfp.propagate(pfp.Network(stack, (2,)), x, "diagonal").var)
    assert np.array_equal(np.einsum("bii->bi", out.cov), out.var)
    std = np.where(out.var > 0, out.std, 1)
    assert np.linalg.eigvalsh(out.cov / std[:, :, None] / std[:, None]).min() > -1e-9


@pytest.mark.parametrize("layer", ACTIVATIONS, ids=repr)
def test_slope_obeys_steins_lemma(layer):
    z = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)[:, None]
    mean, std = np.array([-2, 0, 0.3, 1.0]), np.array([3, 1, 0.1, 0.7])
    expected = ((layer.forward(OPS, mean + std * z) - layer.forward(OPS, mean)) * z).mean(axis=0) / std
    assert_allclose(layer.expected_slope(OPS, mean, std**2), expected, atol=2e-3)
    assert_allclose(layers.Elementwise.expected_slope(layer, OPS, mean, std**2), expected, atol=3e-3)


def test_slope_without_variance_is_the_derivative():
    mean = np.array([-3, 0, 1e-9, 2.0])
    assert_allclose(layers.Tanh().expected_slope(OPS, mean, 0 * mean), 1 - np.tanh(mean) ** 2, rtol=1e-4)


def linear_network(rng):
    norm = layers.BatchNorm(random_gaussian(rng, (4,)), random_gaussian(rng, (4,)), np.ones(4), np.full(4, 2.0))
    inner = Add([[random_dense(rng, 4, 1)], [], [layers.Dropout(0.2)]], scales=[2, -1, 0.5])
    stack = [
        layers.Normalize(1.0, [1.0, 2.0, 3.0]),
        random_dense(rng, 3, 4),
        layers.Dropout(0.3),
        Residual([random_dense(rng, 4, 4), inner, norm], scale=0.5),
        layers.Flatten(),
        Concat([[], [random_dense(rng, 4, 2)], [layers.Dropout(1.0)]], axis=-1),
        random_dense(rng, 10, 3),
    ]
    return pfp.Network(stack, (3,))


def test_linear_layers_and_containers_are_exact():
    rng = np.random.default_rng(0)
    net, x = linear_network(rng), correlated(rng, 2, 3)
    assert_matches_draws(pfp.propagate(net, x, "full"), pfp.sample(net, x, 50_000))


def test_a_skip_around_an_activation_is_exact():
    net, x = pfp.Network([Residual([ReLU()])], (3,)), correlated(np.random.default_rng(0), 2, 3)
    assert_matches_draws(pfp.propagate(net, x, "full"), pfp.sample(net, x, 50_000))


def test_two_copies_add_up_to_four_times_the_variance():
    x = pfp.Gaussian([[0.0]], 1.0)
    assert full([Residual([])], x).var == 4
    assert full([Dense([[1.0], [1.0]]), Dense([[1.0, 1.0]])], x).var == 4


def test_covariance_starts_at_the_first_dense_layer():
    rng = np.random.default_rng(0)
    stack, x = [layers.Conv2d(random_gaussian(rng, (2, 1, 2, 2))), ReLU(), layers.Flatten()], rng.random((2, 1, 3, 3))
    assert full(stack, x).cov is None
    net = pfp.Network([*stack, random_dense(rng, 8, 3)], (1, 3, 3))
    assert_allclose(pfp.propagate(net, x, "full").cov, pfp.propagate(net, x, "output").cov)
    assert not pfp.propagate(net.rescale(0), x, "full").cov.any()


def test_a_covariance_that_is_too_large_is_refused():
    net = pfp.Network([Dense(np.ones((40_000, 1))), ReLU(), Dense(np.ones((1, 40_000)))], (1,))
    with pytest.raises(pfp.PfpError, match="covariance='output'"):
        pfp.propagate(net, pfp.Gaussian([[0.0]], 1.0), "full")


def test_compiled_matches_the_reference():
    rng = np.random.default_rng(0)
    net, x = linear_network(rng), correlated(rng, 3, 3)
    net = pfp.Network([*net, layers.Tanh(), random_dense(rng, 3, 3), ReLU()], (3,))
    fast = pfp.compile(net, "full")
    for given in (x, x.mean):
        assert_within_tolerance(fast(given), pfp.propagate(net, given, "full"))


def test_compiled_matches_the_reference_where_variances_vanish():
    rng = np.random.default_rng(0)
    scales = np.array([0, 1e-7, 1e-3, 1, 1, 10])[:, None]
    net = pfp.Network([Dense(scales * rng.normal(size=(6, 2)), rng.normal(size=6)), layers.Sigmoid()], (2,))
    net = pfp.Network([Dense(random_gaussian(rng, (2, 2))), *net], (2,))
    x = rng.normal(size=(8, 2))
    assert_within_tolerance(pfp.compile(net, "full")(x), pfp.propagate(net, x, "full"))
