"""The activations beyond ReLU, over the whole plane of means and variances."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session
from pfplab.backend import Moments
from pfplab.training.backend import TorchBackend
from tests.support import assert_near, assert_within_tolerance, on_both_paths, run_compiled

#: The layer, its PyTorch twin, and how far its moments may be from quadrature.
SMOOTH = {
    "gelu": (layers.GELU(), functional.gelu, 1e-3),
    "sigmoid": (layers.Sigmoid(), torch.sigmoid, 1e-3),
    "tanh": (layers.Tanh(), torch.tanh, 1e-3),
}
ALL = SMOOTH | {
    "leaky-relu": (layers.LeakyReLU(), functional.leaky_relu, 1e-9),
    "leaky-relu-as-abs": (layers.LeakyReLU(-1), torch.abs, 1e-9),
    "sign": (layers.Sign(), torch.sign, 1e-9),
}
MEANS = np.linspace(-10, 10, 81)
VARIANCES = np.geomspace(1e-3, 50, 40)


def each(table):
    return pytest.mark.parametrize("name", table)


def network(layer):
    """The second layer changes nothing, but a final Sigmoid would be applied by the head, outside of the kernel."""
    return pfp.Network([layer, layers.Normalize(0, 1)], (1,))


def plane(means, variances, dtype=np.float64):
    return pfp.Gaussian(*(values.reshape(-1, 1).astype(dtype) for values in np.meshgrid(means, variances)))


def leaves(x, dtype=torch.float64):
    return [torch.tensor(values, dtype=dtype, requires_grad=True) for values in (x.mean, x.var)]


def torch_rule(layer, mean, var):
    out = layer.moments(TorchBackend(dtype=mean.dtype), Moments(mean, var))
    return out.mean, out.var


def derivative(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


@each(ALL)
def test_rule_matches_quadrature(name):
    layer, twin, allowed = ALL[name]
    x = plane(MEANS, VARIANCES)
    nodes, weights = np.polynomial.legendre.leggauss(80)
    kink = np.clip(-x.mean / x.std, -9, 9)  # each side of zero is integrated alone
    z = np.hstack([kink + (end - kink) * (nodes + 1) / 2 for end in (-9, 9)])
    mass = np.hstack([abs(end - kink) * weights / 2 for end in (-9, 9)]) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    y = twin(torch.tensor(x.mean + x.std * z)).numpy()
    mean = (mass * y).sum(axis=1, keepdims=True)
    out = pfp.propagate(network(layer), x)
    assert_near(out.mean, mean, allowed, "mean")
    assert_near(out.var, (mass * (y - mean) ** 2).sum(axis=1, keepdims=True), allowed, "variance")


@each(SMOOTH)
def test_small_variances_keep_their_relative_accuracy(name):
    layer, twin, _ = SMOOTH[name]
    x = plane(np.linspace(-5, 5, 41), [1e-30, 1e-16, 1e-9])
    mean, _ = leaves(x)
    slope = derivative(twin(mean), mean).detach().numpy()
    assert_allclose(pfp.propagate(network(layer), x).var, x.var * slope**2, rtol=2e-3)


@each(ALL)
def test_zero_variance_is_the_ordinary_function(name):
    layer, twin, _ = ALL[name]
    x = plane(np.r_[MEANS, MEANS / 50, MEANS * 1e-12, -1e6, 1e6], 0)
    out, expected = pfp.propagate(network(layer), x), twin(torch.tensor(x.mean))
    assert_allclose(out.mean, expected, rtol=1e-12, atol=1e-15)
    assert not out.var.any()
    assert not run_compiled(network(layer), x).var.any()
    assert_allclose(onnx_session(network(layer))(np.float32(x.mean)), expected, rtol=1e-5, atol=1e-6)


@each(ALL)
def test_compiled_rule_holds_the_tolerance(name):
    net = network(ALL[name][0])
    x = plane(np.linspace(-20, 20, 401), np.r_[1e-6, 1e-4, VARIANCES, 1e3, 1e6], np.float32)
    # The size of Sign's output does not follow that of its input.
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x), 1.0 if name == "sign" else x.var)


@each(SMOOTH)
@pytest.mark.parametrize(("low", "high"), [(-1e-3, 1e-3), (-0.1, 0.1), (-0.76, -0.74), (-1.4, 0)])
def test_compiled_rule_holds_where_all_outputs_are_small(name, low, high):
    net, x = network(ALL[name][0]), plane(np.linspace(low, high, 501), [0, 1e-12, 1e-8], np.float32)
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x), x.var)


@each(ALL)
def test_any_scale_gives_finite_moments_and_gradients(name):
    layer, sizes = ALL[name][0], np.r_[0, 10.0 ** np.arange(-20, 16, 0.5)]
    x = plane(np.r_[-sizes, sizes], sizes**2, np.float32)
    for run in (pfp.propagate, run_compiled):
        assert (run(network(layer), x).var >= 0).all()
    # Gradients pass through 1/v (Sign) and powers of v (GELU), which float32 must be able to hold.
    inputs = leaves(x[((x.var == 0) | ((x.var > 1e-36) & (x.var < 1e24))).ravel()], torch.float32)
    gradients = torch.autograd.grad(sum(torch_rule(layer, *inputs)).sum(), inputs)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("layer", [*(row[0] for row in ALL.values()), layers.Sigmoid("published")], ids=repr)
def test_gradients_at_zero_mean_and_across_the_blends(layer):
    x = plane([-3, 0, 0.1, 1.5], [0.01, 0.125, 0.2, 0.25, 0.5, 0.7, 1, 30])
    assert torch.autograd.gradcheck(lambda *moments: torch_rule(layer, *moments), leaves(x), atol=1e-6)


@each(SMOOTH)
def test_gradients_at_zero_variance_are_the_limits(name):
    layer, twin, _ = SMOOTH[name]
    mean, var = leaves(plane(MEANS, 0))
    slope = derivative(twin(mean), mean)
    out_mean, out_var = torch_rule(layer, mean, var)
    limits = [(out_mean, mean, slope), (out_mean, var, derivative(slope, mean) / 2), (out_var, var, slope**2)]
    for output, wrt, limit in limits:
        (found,) = torch.autograd.grad(output.sum(), wrt, retain_graph=True)
        assert_allclose(found, limit.detach(), atol=1e-10)


@on_both_paths
def test_sigmoid_known_values(run):
    x = pfp.Gaussian([[-1], [0]], [[0], [1]])
    assert run(network(layers.Sigmoid()), x).var.ravel().tolist() == [0, pytest.approx(0.0434, abs=5e-5)]
    assert run(network(layers.Sigmoid(rule="published")), x).var[0, 0] == pytest.approx(0.027, abs=5e-4)


@on_both_paths
def test_the_published_sigmoid_is_its_formula(run):
    x, a, b = plane(MEANS, VARIANCES), 4 - 2 * np.sqrt(2), -np.log(np.sqrt(2) - 1)
    mean = 1 / (1 + np.exp(-x.mean / np.sqrt(1 + np.pi * x.var / 8)))
    square = 1 / (1 + np.exp(-a * (x.mean - b) / np.sqrt(1 + a * a * np.pi * x.var / 8)))
    out = run(network(layers.Sigmoid(rule="published")), x)
    assert_allclose([out.mean, out.var], [mean, square - mean**2], atol=1e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(pfp.PfpError, match="'accurate', 'published'"):
        layers.Sigmoid(rule="exact")
    with pytest.raises(pfp.PfpError, match="negative_slope must be a finite number"):
        layers.LeakyReLU(float("nan"))
