"""The default mode: how far it sweeps, and that its information is that of sampling."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.covariance import mode_for
from pfplab.covariance.auto import reach_of
from pfplab.covariance.sweep_trial import SweepTrial
from tests.support import assert_matches_draws, on_both_paths, random_conv, random_dense, random_gaussian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENET = pfp.load("lenet5")


def only_noisy(net, kind):
    return net.map_parameters(lambda path, _, p: p if isinstance(net[path], kind) else p.mean)


def wide(outputs):
    """One kernel's noise, averaged over all positions, in each of many outputs."""
    rng = np.random.default_rng(0)
    chain = [random_conv(rng, (8, 3, 5, 5)), layers.ReLU(), layers.GlobalAvgPool2d(), layers.Flatten()]
    return pfp.Network([*chain, random_dense(rng, 8, outputs, "deterministic", "absent")], (3, 32, 32))


def test_the_reach_follows_the_variances_and_not_only_the_architecture():
    kernels = only_noisy(LENET, layers.Conv2d)
    assert isinstance(LENET[reach_of(LENET, False).start], layers.Dense)
    assert reach_of(kernels, False).start == 1
    assert reach_of(pickle.loads(pickle.dumps(LENET)), False) == reach_of(LENET, False)


def test_the_compiled_model_says_how_far_it_sweeps():
    assert "covariance='auto' (sweeps back to layer 10, Dense)" in repr(pfp.compile(LENET))
    assert "no sweep" in repr(pfp.compile(pfp.Network([layers.Dense(np.eye(2))], (2,))))


@pytest.mark.parametrize(("name", "data"), [("lenet5", "fashion-mnist"), ("mlp", "mnist"), ("resnet", "fashion-mnist")])
def test_the_default_has_the_information_of_sampling(name, data):
    net, x = pfp.load(name), pfp.datasets.load(data, "sample")[0][:40]
    sampled = pfp.predict(pfp.compile_sampler(net)(x, n=600, progress=False)).mutual_information.mean()
    assert pfp.predict(pfp.propagate(net, x)).mutual_information.mean() == pytest.approx(sampled, rel=0.15)


def test_the_noise_of_an_input_is_swept_even_through_a_network_without_any():
    rng = np.random.default_rng(0)
    chain = [random_dense(rng, 3, 3, "deterministic", "absent") for _ in range(3)]
    net, x = pfp.Network(chain, (3,)), random_gaussian(rng, (2, 3))
    assert_matches_draws(pfp.propagate(net, x), pfp.sample(net, x, n=20_000))


def test_a_regressor_is_swept():
    net, x = pfp.load("sine"), np.linspace(-6, 6, 9)[:, None]
    assert_allclose(pfp.propagate(net, x).var, pfp.propagate(net, x, "sweep").var)


def test_too_many_outputs_warn_once_and_name_the_remedy():
    net, x = wide(500), np.random.default_rng(0).normal(size=(1, 3, 32, 32))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, _ = pfp.propagate(net, x), pfp.propagate(net, x)
    (warning,) = caught
    assert "500 outputs" in str(warning.message)
    assert "covariance='sweep'" in str(warning.message)
    assert_allclose(first.cov, pfp.propagate(net, x, "output").cov, atol=1e-15)
    assert reach_of(wide(10), False).start == 0


def test_a_call_that_hides_the_warning_does_not_use_it_up():
    net, x = wide(500), np.zeros((1, 3, 32, 32))
    with warnings.catch_warnings(action="ignore"):  # as `adapt` does
        pfp.propagate(net, x)
    with pytest.warns(UserWarning, match="500 outputs"):
        pfp.propagate(net, x)


def test_many_outputs_that_lose_nothing_do_not_warn():
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 4, 3000), layers.Sigmoid()], (4,))
    assert pfp.propagate(net, np.ones((2, 4))).cov is None


@on_both_paths
def test_the_covariance_of_an_input_is_swept_however_many_the_outputs(run):
    rng = np.random.default_rng(0)
    first, *others = abs(rng.normal(size=(128, 64))), rng.normal(size=(128, 128)), rng.normal(size=(100, 128))
    net = pfp.Network(map(layers.Dense, [first, *others]), (64,))
    x = pfp.Gaussian(np.zeros((1, 64)), 0.25, np.full((1, 64, 64), 0.25))
    expected = 0.25 * (others[1] @ others[0] @ first.sum(axis=1)) ** 2
    assert_allclose(run(net, x).var[0], expected, rtol=1e-3, atol=1e-6 * expected.mean())


class Log(layers.Elementwise):
    checks: bool

    def forward(self, ops, x):
        if self.checks and (x <= 0).any():
            raise ValueError("needs positive input")
        return ops.log(x)

    def moment_rule(self, ops, mean, var):
        return ops.log(mean) - var / (2 * mean * mean), var / (mean * mean)


@pytest.mark.parametrize("checks", [False, True])
def test_a_network_that_cannot_take_the_trial_inputs_is_swept_whole(checks):
    net, x = pfp.Network([Log(checks), *wide(4)], (3, 32, 32)), np.random.default_rng(0).uniform(1, 2, (1, 3, 32, 32))
    assert_allclose(pfp.propagate(net, x).cov, pfp.propagate(net, x, "sweep").cov)


def test_a_sweep_that_would_be_refused_is_not_advised():
    rng = np.random.default_rng(0)
    net = pfp.Network([random_conv(rng, (8, 3, 3, 3)), layers.AvgPool2d(5, 1), layers.AvgPool2d(5, 1)], (3, 80, 80))
    with pytest.warns(UserWarning, match=r"should be\. Sample with"):
        mode_for("auto", net)


@pytest.mark.parametrize("kind", [layers.Dense, lambda weight: layers.RNN(weight, np.zeros((4, 4)))])
def test_the_trial_sees_that_noise_adds_up_over_steps_that_are_alike(kind):
    net = pfp.Network([kind(pfp.Gaussian(np.zeros((4, 8)), 1e-4)), layers.Reduce("mean", 1)], (50, 8))
    structures = [layer.known_structure(shape) for layer, shape in zip(net.layers, net.shapes, strict=False)]
    assert SweepTrial(net, structures, False, work=0).share(start=1) < 0.1  # for equal steps it is 1/50
