import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import pfplab as pfp
from pfplab import layers
from tests.support import assert_matches_draws, assert_within_tolerance, known, on_both_paths, run_compiled

RELU = pfp.Network([layers.ReLU()], (1,))


def relu(run, mean, var):
    out = run(RELU, pfp.Gaussian([mean], [var]))
    return out.mean.item(), out.var.item()


@on_both_paths
def test_relu_known_values(run):
    assert relu(run, 0, 1) == known(run, 0.398942, 0.340845)
    assert relu(run, 1, 1) == known(run, 1.083315, 0.751088)
    assert relu(run, 0, 0) == (0, 0)
    assert relu(run, 2, 0) == (2, 0)
    assert relu(run, -2, 0) == (0, 0)
    assert relu(run, 100, 1e-4) == pytest.approx((100, 1e-4), rel=1e-6)
    assert relu(run, -6, 1) == pytest.approx((1.56e-10, 4.84e-11), rel=5e-3, abs=0)


@pytest.mark.parametrize("std", [1e-6, 1, 300])
@pytest.mark.parametrize("z", [-20, -6, -1.5, 0, 0.3, 2, 8])
def test_relu_matches_quadrature(z, std):
    def integral(function):  # over the positive outputs, in units of std
        return quad(lambda y: function(y) * math.exp(-((y - z) ** 2) / 2), 0, max(z, 0) + 12, epsabs=0)[0]

    mean = integral(lambda y: y) / math.sqrt(2 * math.pi)
    var = integral(lambda y: (y - mean) ** 2) / math.sqrt(2 * math.pi) + mean**2 * math.erfc(z / math.sqrt(2)) / 2
    assert_allclose(relu(pfp.propagate, z * std, std**2), (mean * std, var * std**2), rtol=1e-8)


@on_both_paths
def test_relu_is_never_negative_at_any_scale(run):
    z, std = np.meshgrid(np.linspace(-45, 45, 1801), 10.0 ** np.arange(-22, 18, 3))
    out = run(RELU, pfp.Gaussian((z * std).reshape(-1, 1), (std**2).reshape(-1, 1)))
    assert (out.mean >= 0).all()
    assert (out.var >= 0).all()


@pytest.mark.parametrize("std", [1e-8, 1, 1e8])
def test_compiled_relu_holds_the_tolerance_into_the_tails(std):
    x = pfp.Gaussian(np.float32(np.linspace(-15, 15, 3001)[:, None] * std), np.float32(std**2))
    assert_within_tolerance(run_compiled(RELU, x), pfp.propagate(RELU, x), std**2)


def test_a_users_own_layer_propagates_and_samples():
    @dataclass(frozen=True)
    class Square(layers.Elementwise):
        def forward(self, ops, x):
            return x * x

        def moment_rule(self, ops, mean, var):
            return mean * mean + var, 2 * var * (var + 2 * mean * mean)

    net, x = pfp.Network([Square()], (2,)), pfp.Gaussian([0, 3], [1, 0.25])
    assert_matches_draws(pfp.propagate(net, x), pfp.sample(net, x, n=20_000))
    assert pfp.propagate(net, [2, -3]).mean.tolist() == [[4, 9]]
