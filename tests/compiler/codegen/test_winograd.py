"""Convolutions in Winograd's form: their numbers, and where they are used."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.adapting import rounding
from pfplab.backend import Window
from pfplab.compiler import target
from pfplab.compiler.lowering import lower_draws, lower_forward, lower_moments, lower_sampler
from pfplab.compiler.options import Options, Schedule
from pfplab.compiler.plan import winograd
from pfplab.compiler.plan.contractions import Winograd
from pfplab.compiler.plan.program import ALIGNMENT, aligned_bytes, assemble
from pfplab.compiler.runtime.kernel import Pass
from pfplab.compiler.trace.tracer import Tracer
from pfplab.network import with_adaptation
from pfplab.network.adaptation import Adaptation
from pfplab.strategies.fixed import FixedDraws

# Images, channels in and out, size, kernel and padding; then points and lanes. No tile or vector divides the sizes.
CASES = [
    ((1, 3, 20, (9, 14), (3, 3), 1), 6, 16),
    ((3, 21, 9, (31, 26), (3, 3), 0), 6, 8),
    ((3, 21, 9, (31, 26), (3, 3), 0), 4, 4),
    ((2, 6, 17, (7, 8), (5, 4), 2), 8, 4),
    ((1, 9, 16, (10, 9), (7, 5), 3), 8, 8),
    ((1, 1, 5, (1, 45), (1, 3), 0), 4, 16),
    ((1, 12, 8, (11, 3), (3, 1), 1), 6, 8),
]


def forms(program):
    return [call.kernel for call in program.calls if isinstance(call.kernel, Winograd)]


def convolved(x, weight, bias, padding, options):
    ops = Tracer(options.dtype)
    images = ops.input("x", x.shape)
    window = Window(weight.shape[2:], padding=((padding, padding),) * 2)
    out = ops.conv2d(images[0], ops.constant(weight), window, 1) + ops.constant(bias[:, None, None])
    program, weights = assemble([images], {"out": out[None]}, options)
    assert len(forms(program)) == 1
    return Pass(program, weights, 1).run(x[None])[0][0]


@pytest.fixture(autouse=True)
def stale_workspace(monkeypatch):
    """A large tile mixes all of its inputs, so those beyond the image must not be left over from other kernels."""

    def with_nan(shape):
        memory = aligned_bytes(shape)
        memory[ALIGNMENT:] = 255
        return memory

    monkeypatch.setattr("pfplab.compiler.runtime.kernel.aligned_bytes", with_nan)


@pytest.fixture
def always(monkeypatch):
    """Take the largest tiles that are allowed, even where they are slower."""
    monkeypatch.setattr(winograd, "_cycles", lambda kernel, _: -np.prod(getattr(kernel, "points", 0)))


@pytest.mark.parametrize(("shape", "points", "lanes"), CASES)
def test_it_gives_pytorchs_convolution(always, shape, points, lanes):
    (images, inputs, outputs, size, kernel, padding), rng = shape, np.random.default_rng(0)
    operands = [rng.normal(size=each) for each in ((images, inputs, *size), (outputs, inputs, *kernel), outputs)]
    options = Options("float64", target=replace(target.host(), vector_bytes=8 * lanes), winograd_points=points)
    expected = torch.conv2d(*map(torch.tensor, operands), padding=padding)
    assert_allclose(convolved(*operands, padding, options), expected, atol=1e-10)


def test_small_tiles_keep_whole_numbers_exact_and_an_outlier_in_its_window():
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-3, 4, (1, 32, 12, 12)).astype(float), rng.choice([-1.0, 1.0], (32, 32, 3, 3))
    expected = torch.conv2d(torch.tensor(x), torch.tensor(weight), padding=1).numpy()
    x[0, 0, 5, 6] = 1e30
    got = convolved(x, weight, np.zeros(32), 1, Options())
    got[..., 4:7, 5:8] = expected[..., 4:7, 5:8]
    assert_array_equal(got, expected)


def cnn():
    rng = np.random.default_rng(0)
    convs = [layers.Conv2d(pfp.Gaussian(rng.normal(size=(32, 32, 3, 3)), 0.1), padding=1) for _ in range(2)]
    return pfp.Network([convs[0], layers.ReLU(), convs[1]], (32, 8, 8))


def points_in(net, mode="auto", **options):
    return [max(kernel.points) for kernel in forms(lower_moments(net, mode, Options(**options))[0])]


def test_only_the_means_take_it():
    assert points_in(cnn(), "diagonal") == [4, 4]
    assert not points_in(cnn(), "full")
    assert not points_in(cnn(), "diagonal", schedule=Schedule(convolutions="direct"))


def test_a_sign_gets_the_exact_zeros_of_a_pruned_kernel():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(32, 32, 3, 3)) * (rng.random((32, 32, 3, 3)) < 0.05)
    x = np.maximum(rng.normal(size=(2, 32, 10, 10)) - 1, 0)
    net = pfp.Network([layers.Conv2d(weight), layers.Sign()], x.shape[1:])
    expected = torch.conv2d(torch.tensor(x), torch.tensor(weight)).sign()
    assert_array_equal(pfp.compile(net, "diagonal")(x).mean, expected)
    assert not forms(lower_forward(net, Options())[0])
    assert not forms(lower_draws(FixedDraws(net.with_layers([layers.Dropout(0.5), *net]), 4, 0), Options())[0])


def test_large_tiles_are_for_a_fit_that_allows_them():
    fit = Adaptation(3, large_tiles=True)
    assert points_in(with_adaptation(cnn(), fit)) == [6, 6]
    assert points_in(with_adaptation(cnn(), fit), "diagonal") == [4, 4]
    assert points_in(with_adaptation(cnn(), Adaptation(3))) == [4, 4]


def test_the_largest_tiles_round_no_more_than_adapt_expects(always):
    rng = np.random.default_rng(0)
    x, weight = np.maximum(rng.normal(size=(1, 16, 16, 16)), 0), rng.normal(size=(16, 16, 5, 5))
    expected = torch.conv2d(torch.tensor(x), torch.tensor(weight)).numpy()
    error = convolved(x, weight, np.zeros(16), 0, Options(winograd_points=8)) - expected
    assert error.std() < rounding._ROUNDING * expected.std()


def test_draws_take_it_only_for_weights_that_they_share():
    net = cnn()
    shared = pfp.Network([layers.Dropout(0.5), layers.Conv2d(net[0].weight.mean)], net.input_shape)
    assert not forms(lower_sampler(net, Options())[0])
    assert [len(forms(lower_draws(FixedDraws(each, 4, 0), Options())[0])) for each in (net, shared)] == [0, 1]


class Step(layers.Elementwise):
    def forward(self, ops, x):
        return ops.where(x > 0, 1.0, 0 * x)


class Bent(layers.Elementwise):
    def forward(self, ops, x):
        return ops.where(x > 0, 2 * x, x)


def test_a_users_activation_rules_it_out_only_if_it_jumps_at_zero():
    conv = layers.Conv2d(cnn()[0].weight.mean)
    assert [points_in(pfp.Network([conv, each()], (32, 8, 8))) for each in (Step, Bent)] == [[], [4]]
