"""The table that compiled code reads in place of quadrature."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.layers.activations.table import table_for
from tests.layers.activations.test_activation_rules import network, plane
from tests.layers.activations.test_quadrature import CURVES, Shifted, own
from tests.support import assert_near, assert_within_tolerance, random_dense, run_compiled

OWN = own(lambda ops, x: x * layers.Tanh().forward(ops, x)), lambda x: x * torch.tanh(x)
TABULATED = {name: CURVES[name] for name in ("silu", "mish", "hardswish", "selu", "hardsigmoid")} | {"own": OWN}
each_curve = pytest.mark.parametrize(("layer", "twin"), TABULATED.values(), ids=TABULATED)


def table_of(layer):
    return table_for(layer.forward, layer._quadrature)


@pytest.mark.parametrize("kind", [layers.TanhGELU, layers.ELU, layers.Softplus, layers.ReLU6, layers.Hardtanh])
def test_the_other_built_in_activations_have_a_table_too(kind):
    assert table_of(kind())


@each_curve
def test_compiled_moments_match_a_fine_sum(layer, twin):
    x, z = plane(np.linspace(-10, 10, 47), np.geomspace(1e-4, 50, 17), np.float32), np.linspace(-8, 8, 2001)
    mass = np.exp(-z * z / 2)[:, None] / np.exp(-z * z / 2).sum()
    y = twin(torch.tensor(x.mean + x.std * z)).numpy()
    out = run_compiled(network(layer), x)
    assert table_of(layer)
    assert_near(out.mean, y @ mass, 1e-3, "mean")
    assert_near(out.var, (y - y @ mass) ** 2 @ mass, 1e-3, "variance")


@each_curve
@pytest.mark.parametrize("std", [1e-3, 0.15, 1, 7, 300, 1e8])
def test_the_tails_hold_the_tolerance_at_every_scale(layer, twin, std):
    rng = np.random.default_rng(0)
    stds = std * rng.uniform(1, 2, (2000, 1))
    x = pfp.Gaussian(np.float32(rng.uniform(-7, 2, stds.shape) * np.maximum(stds, 1)), np.float32(stds**2))
    assert_within_tolerance(run_compiled(network(layer), x), pfp.propagate(network(layer), x), x.var)


@each_curve
def test_zero_variance_is_the_ordinary_function(layer, twin):
    x = plane(np.r_[np.linspace(-12, 12, 97), -1e30, -1e-20, 1e-20, 1e30], 0, np.float32)
    out = run_compiled(network(layer), x)
    assert_allclose(out.mean, twin(torch.tensor(np.float64(x.mean))), rtol=3e-6, atol=1e-30)
    assert not out.var.any()


@pytest.mark.parametrize(
    "layer",
    [
        own(lambda ops, x: ops.where(x > 0, 1.0, 0 * x)),
        own(lambda ops, x: ops.minimum(layers.SiLU().forward(ops, x), 100.0)),
        own(lambda ops, x: x * x),
        Shifted(np.array([-1.0, 2.0])),
    ],
    ids=["jump", "far-kink", "square", "channels"],
)
def test_a_function_that_no_table_fits_keeps_quadrature(layer):
    assert table_of(layer) is None


def test_only_equal_functions_share_a_table():
    assert table_of(layers.ELU()) is table_of(layers.ELU(1.0))
    assert table_of(layers.ELU()) is not table_of(layers.ELU(1.001))
    one, three = (pfp.compile(pfp.Network([layers.ELU() for _ in range(n)], (5,)), "diagonal") for n in (1, 3))
    x = pfp.Gaussian(np.zeros(5), 1.0)
    assert one._pass_for(x, False).program.weight_bytes == three._pass_for(x, False).program.weight_bytes


def test_several_tables_in_one_step_pass_covariance_on():
    rng, constant = np.random.default_rng(0), layers.Constant(pfp.Gaussian(np.linspace(-2, 2, 7), 0.3))
    both = layers.Add([[layers.SiLU(), layers.Hardswish()], [layers.Mish()], [constant, layers.SiLU()]])
    net, x = pfp.Network([random_dense(rng, 3, 7), both, random_dense(rng, 7, 3)], (3,)), rng.normal(size=(5, 3))
    assert_within_tolerance(run_compiled(net, x, "sweep"), pfp.propagate(net, x, "sweep"))


def test_an_overflow_is_refused_and_reads_nothing_outside_the_table():
    net = pfp.Network([layers.Dense(pfp.Gaussian([[1e15], [-1e15], [1.0]], 1e30)), layers.SiLU()], (1,))
    with pytest.raises(pfp.PfpError, match="overflow"):
        run_compiled(net, [[1e30]], "diagonal")


@pytest.mark.parametrize("bias", [pfp.Gaussian([0.5, -1, -4], [0.02, 0.7, 9]), None], ids=["variance", "mean"])
def test_one_moment_may_be_the_same_for_every_input(bias):
    weight = np.ones((3, 1)) if bias is not None else pfp.Gaussian(np.zeros((3, 1)), 0.7)
    net, x = pfp.Network([layers.Dense(weight, bias), layers.SiLU()], (1,)), np.linspace(-3, 3, 9)[:, None]
    assert_within_tolerance(run_compiled(net, x, "diagonal"), pfp.propagate(net, x, "diagonal"))
