import functools
import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments
from pfplab.compiler.lowering import lower_moments, lower_sampler
from pfplab.compiler.options import Options
from pfplab.layers import BatchNorm
from pfplab.moments import Accumulator
from pfplab.training.backend import TorchBackend
from tests.layers.examples import batch_norm
from tests.support import (
    alone,
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    known,
    on_both_paths,
    random_conv,
    random_dense,
    random_gaussian,
    run_compiled,
)

KINDS = ["gaussian", "deterministic", "absent"]


@on_both_paths
def test_running_statistics_ignore_the_rest_of_the_batch(run):
    x = pfp.Gaussian([[5.0], [-300.0]], [[9.0], [1e4]])
    out = run(alone(BatchNorm([3], [1], [1], [4], eps=0), x), x)
    assert (out.mean[0, 0], out.var[0, 0]) == known(run, 7, 20.25)


@on_both_paths
def test_a_gaussian_scale_makes_a_certain_input_uncertain(run):
    x = np.array([[2.0]])
    out = run(alone(BatchNorm(filled(1, 1, 0.25), None, [0], [1], eps=0), x), x)
    assert (out.mean.item(), out.var.item()) == known(run, 2, 1)


@on_both_paths
def test_the_scale_follows_the_channels_where_the_width_equals_them(run):
    x, scale = filled((1, 3, 2, 3), 1, 1), np.array([1.0, 2.0, 3.0])
    out = run(alone(BatchNorm(scale, eps=0), x), x)
    expected = np.broadcast_to(scale[:, None, None], x.shape)
    assert_allclose([out.mean, out.std], [expected, expected], rtol=1e-6)


@pytest.mark.parametrize(("weight", "bias"), list(itertools.product(KINDS, KINDS)))
def test_every_kind_of_parameter_matches_sampling(weight, bias):
    net = pfp.Network([batch_norm((3, 2), weight, bias).layer], (3, 2))
    x = random_gaussian(np.random.default_rng(0), (2, 3, 2))
    for given in (x, x.mean):
        assert_matches_draws(pfp.propagate(net, given), pfp.sample(net, given, n=4000))


@pytest.mark.parametrize("shape", [(6,), (3, 7, 6)], ids=["dense", "conv"])
def test_compiling_folds_it_into_the_layer_before(shape):
    rng = np.random.default_rng(0)
    linear = random_dense(rng, 6, 5) if len(shape) == 1 else random_conv(rng, (5, 3, 3, 3), bias="absent")
    bare = pfp.Network([linear, layers.ReLU()], shape)
    net = pfp.Network([linear, batch_norm((5,), "deterministic", "gaussian").layer, layers.ReLU()], shape)

    def kernels(network):
        moments, _ = lower_moments(network, "diagonal", Options(), uncertain=True)
        forward, _ = lower_sampler(network, Options())
        return [call.kernel for segment in moments.segments + forward.segments for call in segment]

    assert kernels(net) == kernels(bare)
    x = random_gaussian(rng, (3, *shape))
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x))


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 2), (2, 3, 4, 3)])
def test_training_mode_is_pytorchs(shape, affine):
    rng = np.random.default_rng(0)
    kind = torch.nn.BatchNorm2d if len(shape) == 4 else torch.nn.BatchNorm1d
    twin = kind(3, eps=0.01, momentum=0.3, affine=affine, dtype=torch.float64).requires_grad_(False)
    parameters = [parameter.copy_(torch.tensor(rng.normal(size=3))) for parameter in twin.parameters()]
    layer = BatchNorm(*parameters, running_var=[1, 1, 1], eps=0.01, momentum=0.3)
    for x in rng.normal(2, 3, (3, *shape)):
        out, layer = layer.fit_batch(x)
        assert_allclose(out.mean, twin(torch.tensor(x)), atol=1e-12)
        assert not out.var.any()
        assert_allclose([layer.running_mean, layer.running_var], [twin.running_mean, twin.running_var], rtol=1e-12)
    assert_allclose(pfp.propagate(alone(layer, x), x).mean, twin.eval()(torch.tensor(x)), atol=1e-12)


@pytest.mark.parametrize(("unbiased", "total_var"), [(False, 4), (True, 8)])
def test_the_batchs_variance_includes_that_of_its_entries(unbiased, total_var):
    x = pfp.Gaussian([[1.0], [3.0]], [[2.0], [4.0]])
    out, layer = BatchNorm(running_mean=[0], eps=0).fit_batch(x, unbiased)
    assert_allclose([out.mean, out.var], [(x.mean - 2) / np.sqrt(total_var), x.var / total_var])
    assert_allclose([layer.running_mean, layer.running_var], [[0.2], [0.9 + 0.8]])


def test_whitening_is_stable_far_from_zero():
    x = np.random.default_rng(0).integers(-8, 9, (50, 2, 3)) / 8
    layer = BatchNorm(running_mean=[0, 0], eps=0)
    expected = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    assert_allclose(layer.fit_batch(x + 1e9)[0].mean, expected, atol=1e-6)
    ops = TorchBackend()
    assert_allclose(layer.batch_moments(ops, ops.read(x + 1e3)).mean, expected, atol=1e-4)


def test_shards_give_the_whole_batch():
    x = random_gaussian(np.random.default_rng(0), (7, 3, 2))
    layer, shards = batch_norm((3,), "gaussian", "gaussian").layer, [x[:1], x[1:1], x[1:5], x[5:]]
    merged = functools.reduce(Accumulator.merge, map(layer.batch_statistics, shards))
    (whole, updated), parts = layer.fit_batch(x), [layer.fit_batch(shard, statistics=merged) for shard in shards]
    assert_allclose(np.concatenate([out.mean for out, _ in parts]), whole.mean)
    assert_allclose(np.concatenate([out.var for out, _ in parts]), whole.var)
    for _, other in parts:
        assert_allclose([other.running_mean, other.running_var], [updated.running_mean, updated.running_var])


@pytest.mark.parametrize("unbiased", [False, True])
def test_gradients_pass_through_the_batchs_moments(unbiased):
    layer = batch_norm((2,), "gaussian", "gaussian").layer
    x = random_gaussian(np.random.default_rng(0), (3, 2, 2))
    arrays = [array for gaussian in (x, layer.weight, layer.bias) for array in (gaussian.mean, gaussian.var)]
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]

    def rule(*values):
        trainable = {id(layer.weight): Moments(*values[2:4]), id(layer.bias): Moments(*values[4:])}
        ops = TorchBackend(lambda parameter: trainable[id(parameter)], dtype=torch.float64)
        out = layer.batch_moments(ops, Moments(*values[:2]), unbiased)
        return out.mean, out.var

    expected, _ = layer.fit_batch(x, unbiased)
    assert_allclose([part.detach() for part in rule(*tensors)], [expected.mean, expected.var])
    assert torch.autograd.gradcheck(rule, tensors)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BatchNorm(), "none is given"),
        (lambda: BatchNorm([1, 1], [0]), r"weight has shape \(2,\), bias has shape \(1,\)"),
        (lambda: BatchNorm([[1]]), r"shape \(channels,\)"),
        (lambda: BatchNorm(running_var=[-1]), "must not be negative"),
        (lambda: BatchNorm(running_var=[1, 0], eps=0), "zero in channel 1"),
        (lambda: BatchNorm(running_mean=[np.nan]), "running_mean holds NaN"),
        (lambda: BatchNorm([1], eps=-1), "eps must be at least 0"),
        (lambda: BatchNorm([1], momentum=2), "from 0 to 1"),
        (lambda: pfp.Network([BatchNorm([1])], (3, 1)), "takes 1 channels"),
        (lambda: BatchNorm([1]).fit_batch([1, 2]), r"takes shape \(batch, 1, ...\)"),
        (lambda: BatchNorm([1]).fit_batch([[1]]), "two or more values"),
        (lambda: BatchNorm([1], eps=0).fit_batch([[1], [1]]), "eps must be positive"),
        (lambda: BatchNorm([1]).fit_batch([[1]], statistics=(0, 1)), "what batch_statistics returns"),
        (lambda: BatchNorm([1]).fit_batch([[1]], statistics=Accumulator().update(np.eye(2))), r"shape \(2,\)"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(pfp.PfpError, match=message):
        call()
