"""A product of two branches, which the covariance modes know only by its linearisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from tests.support import (
    assert_matches_draws,
    assert_within_tolerance,
    on_both_paths,
    random_conv,
    random_dense,
    random_gaussian,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3))


def fixed(inputs, outputs):
    return random_dense(RNG, inputs, outputs, weight="deterministic", bias="absent")


def moments_of(dense):
    mean = X @ dense.weight.mean.T.astype(float) + dense.bias.mean
    return mean, X**2 @ dense.weight.var.T.astype(float) + dense.bias.var


@pytest.mark.parametrize("covariance", ["sweep", "auto", "full", "shared"])
@pytest.mark.parametrize("swapped", [False, True])
def test_it_is_exact_for_independent_branches_if_one_has_independent_entries(covariance, swapped):
    hidden, mixing, gate, last = random_dense(RNG, 3, 5), fixed(5, 4), random_dense(RNG, 3, 4), fixed(4, 3)
    branches = [[hidden, mixing], [gate]]
    net = pfp.Network([layers.Product(branches[::-1] if swapped else branches), last], (3,))

    (mean, var), (gate_mean, gate_var), mix = moments_of(hidden), moments_of(gate), mixing.weight.astype(float)
    mean, cov = mean @ mix.T, np.einsum("ik,bk,jk->bij", mix, var, mix)
    # E[aᵢ·bᵢ·aⱼ·bⱼ] = E[aᵢ·aⱼ]·E[bᵢ·bⱼ]
    squares = (cov + outer(mean)) * (gate_var[:, None] * np.eye(4) + outer(gate_mean))
    expected = last.weight @ (squares - outer(mean * gate_mean)) @ last.weight.T

    out = pfp.propagate(net, X, covariance)
    assert_allclose(out.mean, (mean * gate_mean) @ last.weight.T, rtol=1e-10)
    assert_allclose(out.cov, expected, rtol=1e-10)
    assert_matches_draws(out, pfp.sample(net, X, n=40_000))
    assert_within_tolerance(pfp.compile(net, covariance, strategy="pass")(X), out)


def outer(x):
    return x[:, :, None] * x[:, None]


@pytest.mark.parametrize("covariance", ["sweep", "shared"])
def test_a_gate_on_each_channel_correlates_its_positions(covariance):
    gate = [layers.GlobalAvgPool2d(), random_conv(RNG, (2, 2, 1, 1))]
    features = [layers.Product([[layers.Dropout(0.3)], gate]), layers.Flatten()]
    net, x = pfp.Network([*features, fixed(8, 3)], (2, 2, 2)), RNG.normal(size=(2, 2, 2, 2))
    out = pfp.propagate(net, x, covariance)
    assert_matches_draws(out, pfp.sample(net, x, n=40_000))
    assert_within_tolerance(pfp.compile(net, covariance)(x), out)


@pytest.mark.parametrize(
    ("covariance", "shape"), [("sweep", (3,)), ("sweep", (2, 3)), ("full", (3,)), ("shared", (2, 3))]
)
def test_factors_that_share_their_input_are_right_to_first_order(covariance, shape):
    x = pfp.Gaussian(RNG.uniform(1, 2, (2, *shape)), 1e-6)
    out = pfp.propagate(pfp.Network([layers.Product([[], []])], shape), x, covariance)
    assert_allclose(out.var, 4 * x.mean**2 * x.var, rtol=1e-5)


@on_both_paths
def test_a_factor_may_be_one_number_or_certain(run):
    total, x = [layers.Reduce("sum")], random_gaussian(RNG, (2, 3))
    net = pfp.Network([layers.Product([total, [random_dense(RNG, 3, 4)]])], (3,))
    for covariance in ("diagonal", "sweep", "full"):
        assert_matches_draws(run(net, x.mean, covariance), pfp.sample(net, x.mean, n=20_000))


@pytest.mark.parametrize(
    ("branches", "message"),
    [([[]], "two branches, but got 1"), ([[]] * 3, "but got 3"), ([[], [layers.Flatten()]], "do not broadcast")],
)
def test_refusals(branches, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([layers.Product(branches)], (2, 3))
