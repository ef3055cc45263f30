"""The random scale of a classifier's logits: its moments, where it is used, and that every backend agrees."""

import functools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments, NumpyBackend
from pfplab.backend.points import point_offsets
from pfplab.covariance import default_fit
from pfplab.network import with_adaptation
from pfplab.prediction.random_scale import scaled_offsets
from pfplab.prediction.tasks.classes import ClassesHead
from tests.support import dropout_mlp, small_cnn

NET = dropout_mlp()
X = np.random.default_rng(1).normal(size=(40, *NET.input_shape))


def logits(share, classes=4):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(3, classes, classes + 2))
    mean = rng.normal(0, 4, (3, classes))
    cov = root @ root.swapaxes(1, 2) / classes + 0.1 * mean[:, :, None] * mean[:, None]
    return ClassesHead(scale_share=share).gaussian(mean, np.einsum("bii->bi", cov), cov)


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_the_logits_keep_their_mean_and_covariance(share):
    out, centring = logits(share), np.eye(4) - 1 / 4
    many = functools.partial(point_offsets, points=1 << 16)
    offsets = centring @ scaled_offsets(NumpyBackend(), Moments(out.mean, out.var, out.cov), share, many)
    assert_allclose(offsets.mean(axis=2), 0, atol=2e-3)
    assert_allclose(offsets @ offsets.swapaxes(1, 2) / (1 << 16), centring @ out.cov @ centring, atol=1e-2)


def test_the_prediction_is_that_of_a_log_normal_times_a_gaussian():
    out, rng, centring, n = logits(0.5), np.random.default_rng(1), np.eye(4) - 1 / 4, 400_000
    draws = []
    for mean, cov in zip(out.mean @ centring, centring @ out.cov @ centring, strict=True):
        s2 = 1 / (mean @ np.linalg.pinv(cov, 1e-10) @ mean / 0.5 + 1)
        scale = rng.lognormal(-np.log1p(s2) / 2, np.sqrt(np.log1p(s2)), (n, 1))
        draws.append(scale * rng.multivariate_normal(mean, (cov - s2 * np.outer(mean, mean)) / (1 + s2), n))
    found, expected = pfp.predict(out, points=1 << 14), pfp.predict(np.stack(draws, axis=1))
    assert_allclose(found.probs, expected.probs, atol=5 * 0.5 / np.sqrt(n))
    assert_allclose(found.mutual_information, expected.mutual_information, rtol=0.02)
    assert_allclose(pfp.predict(out).probs, expected.probs, atol=0.01)


@pytest.mark.parametrize("var", [1e-8, 1.0])
def test_many_classes_get_their_scale_in_float32(var):
    rng, classes, n = np.random.default_rng(0), 200, 20_000
    mean = rng.normal(0, 2, classes)
    mean -= mean.mean()
    cov = var * (np.eye(classes) + 0.1 * np.outer(mean, mean))
    s2 = 1 / (mean @ np.linalg.solve(cov, mean) / 0.5 + 1)
    scale = rng.lognormal(-np.log1p(s2) / 2, np.sqrt(np.log1p(s2)), (n, 1))
    draws = scale * rng.multivariate_normal(mean, (cov - s2 * np.outer(mean, mean)) / (1 + s2), n, method="cholesky")
    found = pfp.predict(ClassesHead(scale_share=0.5).gaussian(mean[None], np.diag(cov)[None], cov[None]))
    assert_allclose(found.mutual_information, pfp.predict(draws[:, None]).mutual_information, rtol=0.03)


def test_logits_without_noise_or_with_noise_across_their_mean_get_no_scale():
    mean, across = np.array([[2.0, 0, -2]]), np.array([1.0, -2, 1])
    for cov in (np.zeros((1, 3, 3)), 0.1 * np.outer(across, across)[None]):
        plain = pfp.Gaussian(mean, np.einsum("bii->bi", cov), cov)
        found = pfp.predict(ClassesHead(scale_share=0.5).gaussian(plain.mean, plain.var, cov))
        assert_allclose(found.probs, pfp.predict(plain).probs, atol=1e-3)
        assert_allclose(found.mutual_information, pfp.predict(plain).mutual_information, rtol=0.03, atol=1e-12)


def test_it_brings_the_information_of_a_dropout_network_close_to_sampling(shared_data):
    net, x = pfp.load(shared_data / "hard" / "channel_dropout_cnn.safetensors"), pfp.datasets.load("fashion-mnist")[0]
    out, draws = pfp.propagate(net, x[:100]), pfp.compile_sampler(net)(x[:100], n=512)
    scaled, plain, sampled = (pfp.predict(each) for each in (out, pfp.Gaussian(out.mean, out.var, out.cov), draws))
    assert 0.8 < scaled.mutual_information.mean() / sampled.mutual_information.mean() < 1.2
    assert plain.mutual_information.mean() / sampled.mutual_information.mean() > 1.4


def test_weight_noise_named_modes_gaussian_inputs_and_linear_networks_get_none():
    linear = pfp.Network([layers.Dropout(0.5), NET[0]], NET.input_shape)
    results = [pfp.propagate(NET, X, "sweep"), pfp.propagate(NET, pfp.Gaussian(X, 0.1)), pfp.propagate(linear, X)]
    results.append(pfp.propagate(small_cnn(), np.ones((2, 6, 5))))
    assert [type(each) for each in results] == [pfp.Gaussian] * 4


def test_selecting_examples_and_pickling_keep_it():
    out = pfp.propagate(NET, X)
    for part in (out[3:5], pickle.loads(pickle.dumps(out))[[3, 4]]):
        assert_allclose(pfp.predict(part).probs, pfp.predict(out).probs[3:5], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_code_agrees(dtype):
    fast, expected = pfp.compile(NET, strategy="pass", dtype=dtype), pfp.predict(pfp.propagate(NET, X))
    for found in (fast.predict(X), pfp.predict(fast(X))):
        for name in ("probs", "entropy", "mutual_information"):
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-3)


def test_compiled_code_keeps_a_small_information():
    body = pfp.Network([NET[0], layers.ReLU(), layers.Dropout(1e-7), *NET[-1:]], NET.input_shape)
    net = with_adaptation(body, replace(default_fit(body), scale_share=0.5))
    found, expected = pfp.compile(net).predict(X), pfp.predict(pfp.propagate(net, X))
    rounding = np.finfo(np.float32).eps ** 2  # of the logits themselves
    assert_allclose(found.mutual_information, expected.mutual_information, rtol=0.01, atol=rounding)


def test_a_final_softmax_has_it_in_numpy_and_in_pytorch():
    net = pfp.Network([*NET, layers.Softmax()], NET.input_shape)
    out, module = pfp.propagate(net, X), pfp.to_torch(net).double()
    assert_allclose(out.mean, pfp.predict(pfp.propagate(NET, X)).probs, atol=0.015)
    assert not np.allclose(out.mean, pfp.propagate(net, X, "sweep").mean, atol=0.015)
    x = torch.tensor(X, requires_grad=True)
    assert module.scale_share == pfp.propagate(NET, X).scale_share
    assert_allclose(module(x).mean.detach(), out.mean, atol=1e-6)
    assert_allclose(module(x).var.detach(), out.var, atol=1e-6)
    assert torch.autograd.gradcheck(lambda one: module(one).mean, x[:1].detach().requires_grad_())
