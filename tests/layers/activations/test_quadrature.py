"""Activations that have only a forward pass, against a fine sum over PyTorch's own function."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from pfplab.backend import NumpyBackend
from tests.layers.activations.test_activation_rules import derivative, leaves, network, plane, torch_rule
from tests.support import assert_near, assert_within_tolerance, random_dense, run_compiled


def own(forward):
    return type("Mine", (layers.Elementwise,), {"forward": lambda self, ops, x: forward(ops, x)})()


CURVES = {
    "silu": (layers.SiLU(), functional.silu),
    "tanh-gelu": (layers.TanhGELU(), lambda x: functional.gelu(x, approximate="tanh")),
    "elu": (layers.ELU(), functional.elu),
    "selu": (layers.SELU(), functional.selu),
    "softplus": (layers.Softplus(), functional.softplus),
    "sharp-softplus": (layers.Softplus(20), lambda x: functional.softplus(x, 20)),
    "mish": (layers.Mish(), functional.mish),
    "hardswish": (layers.Hardswish(), functional.hardswish),
    "hardsigmoid": (layers.Hardsigmoid(), functional.hardsigmoid),
    "relu6": (layers.ReLU6(), functional.relu6),
    "hardtanh": (layers.Hardtanh(-np.pi, 0.123), lambda x: functional.hardtanh(x, -np.pi, 0.123)),
    "own-softsign": (own(lambda ops, x: x / (1 + ops.abs(x))), functional.softsign),
    "own-bump-off-centre": (own(lambda ops, x: ops.exp(-(x - 2) * (x - 2))), lambda x: torch.exp(-((x - 2) ** 2))),
}
each_curve = pytest.mark.parametrize(("layer", "twin"), CURVES.values(), ids=CURVES)


@each_curve
def test_moments_and_slope_match_a_fine_sum(layer, twin):
    x, z = plane(np.linspace(-10, 10, 47), np.geomspace(1e-4, 50, 17)), np.linspace(-8, 8, 4001)
    mass = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    y = twin(torch.tensor(x.mean + x.std * z)).numpy()
    mean, out = y @ mass[:, None], pfp.propagate(network(layer), x)
    assert_near(out.mean, mean, 1e-3, "mean")
    assert_near(out.var, (y - mean) ** 2 @ mass[:, None], 1e-3, "variance")
    assert_near(layer.expected_slope(NumpyBackend(), x.mean, x.var), y * z @ mass[:, None] / x.std, 3e-3, "slope")


@each_curve
def test_tiny_variances_pass_through_the_slope(layer, twin):
    x = plane(np.linspace(-7, 7, 40), [1e-30, 1e-9])
    mean, _ = leaves(x)
    slope = derivative(twin(mean), mean).detach().numpy()
    assert_near(pfp.propagate(network(layer), x).std / x.std, np.abs(slope), 1e-3, "slope")


@each_curve
def test_compiled_rule_holds_the_tolerance(layer, twin):
    x = plane(np.linspace(-20, 20, 401), np.r_[0, 1e-6, 1e-4, np.geomspace(1e-3, 50, 20), 1e3, 1e6], np.float32)
    assert_within_tolerance(run_compiled(network(layer), x), pfp.propagate(network(layer), x), x.var)


@each_curve
def test_any_scale_gives_finite_moments_and_gradients(layer, twin):
    sizes = np.r_[0, 10.0 ** np.arange(-20, 13)]
    x = plane(np.r_[-sizes, sizes, 6, 3], sizes**2, np.float32)
    assert (run_compiled(network(layer), x).var >= 0).all()
    inputs = leaves(x, torch.float32)
    assert all(g.isfinite().all() for g in torch.autograd.grad(sum(torch_rule(layer, *inputs)).sum(), inputs))


def test_a_square_has_its_closed_form():
    x = plane(np.linspace(-10, 10, 21), [0.01, 1, 50])
    out = own(lambda ops, x: x * x)(x)
    assert_allclose([out.mean, out.var], [x.mean**2 + x.var, 2 * x.var * (x.var + 2 * x.mean**2)], rtol=1e-3)


def test_a_function_that_lives_in_the_tails_is_reported():
    with pytest.warns(UserWarning, match="Mine.forward is off .* variances of 3 and more.*moment_rule"):
        network(own(lambda ops, x: ops.exp(x)))


class Shifted(layers.Elementwise):
    shift: object
    parameter_names = ("shift",)

    def forward(self, ops, x):
        return ops.maximum(x - ops.align(ops.draw(self.shift), x), 0.0)


def test_each_channel_may_have_its_own_kink():
    shift, x = np.array([-1.0, 0.5, 2.0]), pfp.Gaussian(np.zeros((2, 3, 4)), 2.0)
    expected = layers.ReLU()(pfp.Gaussian(x.mean - shift[:, None], x.var))
    for run in (pfp.propagate, run_compiled):
        out = run(pfp.Network([Shifted(shift)], (3, 4)), x)
        assert_allclose([out.mean, out.var], [expected.mean, expected.var], atol=1e-4)


def test_a_gaussian_parameter_needs_a_rule():
    with pytest.raises(pfp.PfpError, match="Shifted needs a moment_rule, because its shift is a Gaussian"):
        Shifted(pfp.Gaussian(0.0, 1.0))(pfp.Gaussian([[0.0]], 1.0))


def test_a_forward_pass_alone_carries_covariance_without_a_warning(recwarn):
    rng, softsign = np.random.default_rng(0), CURVES["own-softsign"][0]
    net = pfp.Network([random_dense(rng, 3, 8), random_dense(rng, 8, 8), softsign, random_dense(rng, 8, 2)], (3,))
    net, x = net.rescale(0.03), rng.normal(size=(3, 3))
    sampled = pfp.sample(net, x, n=20_000).std(axis=0)
    for covariance in ("auto", "full"):
        assert_allclose(pfp.propagate(net, x, covariance).std, sampled, rtol=0.05)
    assert not recwarn
