import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import pfplab as pfp
from pfplab.backend import Moments
from pfplab.layers import Reduce
from pfplab.training.backend import TorchBackend
from tests.support import (
    alone,
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    on_both_paths,
    random_gaussian,
    run_compiled,
    sample_compiled,
)

OPS = ("sum", "mean", "prod", "var", "std", "max", "min", "median")
every_op = pytest.mark.parametrize("op", OPS)


def numpy_twin(op, x, axes, keepdims=False, ddof=0):
    if op == "median":
        return np.quantile(x, 0.5, axes, method="lower", keepdims=keepdims)
    return getattr(np, op)(x, axes, keepdims=keepdims, **({"ddof": ddof} if ddof else {}))


@st.composite
def cases(draw, ops=OPS):
    """A layer, a batch, and the axes that the layer should reduce."""
    op, shape = draw(st.sampled_from(ops)), (2, *draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    axes = tuple(draw(st.lists(st.integers(1, len(shape) - 1), unique=True, min_size=1)))
    axis = tuple(a - len(shape) * draw(st.booleans()) for a in axes)
    if len(axes) == len(shape) - 1 and draw(st.booleans()):
        axis = None
    ddof = draw(st.integers(0, math.prod(shape[a] for a in axes) - 1)) if op in ("var", "std") else 0
    x = random_gaussian(np.random.default_rng(draw(st.integers(0, 99))), shape)
    return Reduce(op, axis, draw(st.booleans()), ddof), x, axes


@settings(max_examples=150, derandomize=True, deadline=None)
@given(cases(), st.booleans())
def test_without_variance_it_is_numpy(case, ties):
    layer, x, axes = case
    values = x.mean.astype(float).round(0 if ties else 9)
    expected = numpy_twin(layer.op, values, axes, layer.keepdims, layer.ddof)
    for certain in (values, pfp.Gaussian(values, 0)):
        out = layer(certain)
        assert_allclose(out.mean, expected, atol=1e-12, strict=True)
        assert not out.var.any()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(cases(("sum", "mean", "var", "max", "min", "median")))
def test_rule_matches_numpy_on_draws(case):
    layer, x, axes = case
    draws = np.random.default_rng(0).normal(x.mean, x.std, (5000, *x.shape))
    assert_matches_draws(layer(x), numpy_twin(layer.op, draws, tuple(a + 1 for a in axes), layer.keepdims, layer.ddof))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(cases())
def test_kernel_matches_the_reference(case):
    layer, x, _ = case
    assert_within_tolerance(run_compiled(alone(layer, x), x, "diagonal"), layer(x))


@pytest.mark.parametrize("op", ["prod", "std", "median"])
def test_compiled_sampler_gives_the_same_scalars(op):
    x = random_gaussian(np.random.default_rng(0), (3, 2, 3))
    net = alone(Reduce(op), x)
    assert_allclose(sample_compiled(net, x, n=4), pfp.sample(net, x, n=4), rtol=1e-4)


@pytest.mark.parametrize("op", ["std", "max", "median"])
def test_float32_holds_far_from_zero_and_at_any_scale(op):
    x = random_gaussian(np.random.default_rng(0), (4, 7))
    net, some_certain = alone(Reduce(op), x), x.var * (x.mean > 0)
    for mean, var in (
        (1e4 + x.mean, x.var),
        (x.mean, some_certain),
        *((s * x.mean, s * s * x.var) for s in (1e-12, 1e12)),
    ):
        batch = pfp.Gaussian(mean, var)
        assert_within_tolerance(run_compiled(net, batch), pfp.propagate(net, batch))


def test_product_has_the_product_of_the_second_moments():
    x = random_gaussian(np.random.default_rng(0), (3, 11))
    x = pfp.Gaussian(x.mean.astype(float), x.var.astype(float))
    assert_allclose(Reduce("prod")(x).second_moment, x.second_moment.prod(1), rtol=1e-12)


@pytest.mark.parametrize("count", [2, 3, 10, 1000])
def test_spread_of_identical_entries_follows_the_chi_distribution(count):
    x = filled((1, count), 1e6, 4.0)
    var, std = Reduce("var", ddof=1)(x), Reduce("std", ddof=1)(x)
    assert_allclose([var.mean[0], var.var[0]], stats.chi2(count - 1, scale=4 / (count - 1)).stats(), rtol=1e-12)
    assert_allclose([std.mean[0], std.var[0]], stats.chi(count - 1, scale=2 / (count - 1) ** 0.5).stats(), rtol=1e-4)


@pytest.mark.parametrize("op", ["min", "median", "max"])
@pytest.mark.parametrize("count", [3, 4, 9, 200])
def test_identical_entries_give_the_order_statistic(op, count):
    rank = {"min": 1, "median": (count + 1) // 2, "max": count}[op]
    below = stats.beta(rank, count + 1 - rank)
    first, second = (integrate.quad(lambda p, k=k: stats.norm.ppf(below.ppf(p)) ** k, 0, 1)[0] for k in (1, 2))
    out = Reduce(op)(filled((1, count), 0, 1.0))
    assert_allclose([out.mean[0], out.second_moment[0]], [first, second], rtol=1e-4, atol=1e-5)


def torch_rule(op, dtype=torch.float64):
    def rule(mean, var):
        out = Reduce(op).moments(TorchBackend(dtype=dtype), Moments(mean, var))
        return out.mean, out.var

    return rule


@every_op
@pytest.mark.parametrize("means", [[0.3, -0.8, 1.1, 0.5], [0.5, 0.5, 0.5, 0.5]], ids=["apart", "tied"])
def test_gradients(op, means):
    mean, var = (torch.tensor([a], dtype=torch.float64, requires_grad=True) for a in (means, [0.4, 1.0, 0.7, 0.4]))
    assert torch.autograd.gradcheck(torch_rule(op), (mean, var))


@every_op
@pytest.mark.parametrize("means", [[30.0, -80.0, 110.0], [0.0, 0.0, 0.0]], ids=["apart", "tied"])
def test_without_variance_the_gradient_is_finite_and_that_of_the_forward_pass(op, means):
    mean, var = torch.tensor([means], requires_grad=True), torch.zeros(1, 3, requires_grad=True)
    by_mean, by_var = torch.autograd.grad(sum(torch_rule(op, torch.float32)(mean, var)), (mean, var))
    assert by_mean.isfinite().all() and by_var.isfinite().all()
    if any(means):
        assert_allclose(by_mean, torch.autograd.grad(getattr(torch, op)(mean) * _biased(op), mean)[0], rtol=1e-5)


def _biased(op):
    """From PyTorch's unbiased spread of three entries to NumPy's."""
    return {"var": 2 / 3, "std": math.sqrt(2 / 3)}.get(op, 1)


@every_op
def test_no_axes_reduce_each_entry_alone(op):
    x = random_gaussian(np.random.default_rng(0), (2, 3))
    out, kept = Reduce(op, axis=())(x), op not in ("var", "std")
    assert_allclose([out.mean, out.var], [kept * x.mean, kept * x.var])


@every_op
def test_axis_of_length_zero_gives_the_identity_or_an_error(op):
    layer, x = Reduce(op, axis=1), filled((2, 0, 3), 0, 1.0)
    if op in ("sum", "prod"):
        assert_allclose([layer(x).mean, layer(x).var], [numpy_twin(op, x.mean, 1), np.zeros((2, 3))], strict=True)
    else:
        with pytest.raises(pfp.PfpError, match="axis of length 0"):
            layer(x)
    assert Reduce(op, axis=2)(x).shape == (2, 0)


@on_both_paths
def test_a_scalar_goes_on_through_a_network(run):
    x = filled((2, 4), 1, 1.0)
    out = run(pfp.Network([Reduce("sum"), Reduce("max"), pfp.layers.Flatten()], (4,)), x)
    assert_allclose([out.mean, out.var], np.full((2, 2, 1), 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("argmax",), "must be one of"),
        (("sum", 0), "batch axis"),
        (("sum", -3), "batch axis"),
        (("sum", 3), "out of range"),
        (("sum", (2, -1)), "twice"),
        (("sum", 1.0), "whole number"),
        (("sum", 1, False, 1), "applies to 'var' and 'std'"),
        (("std", 1, False, 2), "needs 3 or more entries"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([Reduce(*arguments)], (2, 3))
    with pytest.raises(pfp.PfpError, match=message):
        Reduce(*arguments)(np.ones((4, 2, 3)))
