"""The thinned sweep: what it estimates, and where the default takes it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.covariance import default_fit
from pfplab.covariance.work import operations
from pfplab.distributions import Tied
from pfplab.network import with_adaptation
from pfplab.network.adaptation import Adaptation
from tests.support import assert_matches_draws, assert_within_tolerance, random_conv, random_dense, random_gaussian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

AVERAGE = [layers.GlobalAvgPool2d(), layers.Flatten()]


def thinned(net):
    return with_adaptation(net, Adaptation(0, thinned=True))


def two_convolutions(channels=16, **geometry):
    rng = np.random.default_rng(0)
    first, second = (random_conv(rng, (channels, channels, 3, 3), **geometry) for _ in range(2))
    return [first, layers.ReLU(), second, layers.ReLU()]


@pytest.mark.parametrize("geometry", [{}, {"stride": 2}, {"dilation": 2}])
def test_a_thinned_kernel_is_exact_where_all_cells_see_the_same(geometry):
    rng = np.random.default_rng(0)
    net = pfp.Network([random_conv(rng, (3, 8, 3, 3), **geometry), *AVERAGE, random_dense(rng, 3, 2)], (8, 11, 11))
    net = net.map_parameters(lambda path, _, parameter: parameter if path == (0,) else parameter.mean)
    x = rng.normal(size=(2, 8, 1, 1)) * np.ones((11, 11))
    assert operations(thinned(net), "auto") != operations(net, "sweep")
    assert_matches_draws(pfp.propagate(thinned(net), x), pfp.sample(net, x, n=4000))
    assert_allclose(pfp.propagate(thinned(net), x).cov, pfp.propagate(net, x, "sweep").cov)


def test_the_noise_of_a_large_image_counts_in_full():
    net, x = pfp.Network([layers.Dropout(0.5), *AVERAGE], (2, 13, 14)), np.ones((1, 2, 13, 14))
    assert_allclose(pfp.propagate(thinned(net), x).cov[0], np.eye(2) / (13 * 14))


def test_the_default_resnet_keeps_every_variance_and_covariance():
    net = pfp.load("resnet")
    x = np.concatenate([pfp.datasets.load(name, "sample")[0][:4] for name in ("fashion-mnist", "mnist")])
    found, exact = pfp.propagate(net, x), pfp.propagate(net, x, "sweep")
    assert default_fit(net).thinned
    assert_allclose(found.mean, exact.mean)
    assert np.abs((found.cov - exact.cov) / (exact.std[:, :, None] * exact.std[:, None])).max() < 0.1
    assert np.sqrt(np.mean((found.var / exact.var - 1) ** 2)) < 0.03


def test_outputs_that_each_see_few_positions_are_not_thinned():
    assert default_fit(pfp.Network([*two_convolutions(padding=1), *AVERAGE], (16, 16, 16))).thinned
    local = [layers.Slice(np.s_[:, :1, 6:10, 6:10]), layers.Flatten()]
    assert not default_fit(pfp.Network([*two_convolutions(padding=1), *local], (16, 16, 16))).thinned


def test_dropout_on_an_image_keeps_its_variance_for_one_bright_pixel():
    convolutions = two_convolutions(padding=1)
    net = pfp.Network([*convolutions, layers.Dropout(0.5), *AVERAGE], (16, 16, 16))
    x = np.zeros((2, *net.input_shape))
    x[0, :, 0, 0] = x[1, :, 7, 7] = 30
    assert_allclose(pfp.propagate(net, x).var, pfp.propagate(net, x, "sweep").var)
    assert default_fit(pfp.Network([*convolutions, *AVERAGE, layers.Dropout(0.01)], net.input_shape)).thinned


def test_tied_and_grouped_kernels_stay_whole():
    rng = np.random.default_rng(0)
    kernel = random_gaussian(rng, (16, 16, 3, 3), 0.1)
    tied = layers.Conv2d(Tied(kernel.mean, kernel.var, "kernel"))
    net = pfp.Network([tied, tied, random_conv(rng, (2, 8, 3, 3), groups=2), *AVERAGE], (16, 11, 11))
    x = rng.normal(size=(1, *net.input_shape))
    assert_allclose(pfp.propagate(thinned(net), x).cov, pfp.propagate(net, x, "sweep").cov)


def signal_network():
    rng = np.random.default_rng(0)
    first, second = (layers.Conv1d(random_gaussian(rng, (9, 9, 7), 0.1), padding="same") for _ in range(2))
    return pfp.Network([first, layers.ReLU(), second, layers.Reduce("mean", -1)], (9, 40))


@pytest.mark.parametrize(
    "net",
    [
        pfp.Network([*two_convolutions(9, stride=(1, 2), padding=(1, 2)), *AVERAGE], (9, 13, 48)),
        pytest.param(signal_network(), marks=pytest.mark.long),
    ],
)
def test_the_compiled_pass_agrees_even_where_the_kept_cells_see_nothing(net):
    x = np.random.default_rng(0).normal(size=(3, *net.input_shape)).astype(np.float32)
    x[1:] = 0
    x[2].flat[0] = 1
    assert_within_tolerance(pfp.compile(thinned(net), strategy="pass")(x), pfp.propagate(thinned(net), x))


def test_a_file_of_version_8_keeps_its_thinned_sweep(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "network-v8.safetensors"
    pfp.save(net := pfp.load(stored), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == stored.read_bytes()
    assert net.adaptation.summary == "swept from layer 0, thinned"
    assert_allclose(
        pfp.propagate(net, np.sin(np.arange(1152)).reshape(8, 12, 12)).var[0],
        [0.93795903, 1.3376833, 0.57745944],
        rtol=1e-6,
    )


def test_a_module_gives_every_weight_the_gradient_of_the_whole_sweep():
    rng = np.random.default_rng(0)
    net = pfp.Network([*two_convolutions(), *AVERAGE, random_dense(rng, 16, 2)], (16, 12, 12))
    x, gradients = torch.tensor(rng.random((1, *net.input_shape))), []
    for module in (pfp.to_torch(thinned(net)), pfp.to_torch(net, "sweep")):
        module(x.float()).var.sum().backward()
        gradients.append(torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None]))
    assert operations(thinned(net), "auto") < operations(net, "sweep")
    torch.testing.assert_close(*gradients)
