"""What test_every_layer.py leaves open about Slice and Pad."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments, NumpyBackend
from pfplab.layers.traits.linearisation import Point
from pfplab.training.backend import TorchBackend
from tests.support import assert_matches_draws, on_both_paths, random_conv, random_dense, run_compiled

SHAPES = array_shapes(max_dims=3, max_side=6)


def assert_is_map(layer, function, shape):
    """The layer is `function` of a torch tensor, and its transpose is PyTorch's gradient."""
    rng, ops = np.random.default_rng(0), NumpyBackend()
    x = rng.normal(size=(2, *shape))
    leaf = torch.tensor(x, requires_grad=True)
    expected = function(leaf)
    assert layer.output_shape(shape) == expected.shape[1:]
    assert_array_equal(layer.forward(ops, x), expected.detach())
    dy = rng.normal(size=expected.shape)
    (gradient,) = torch.autograd.grad(expected, leaf, torch.tensor(dy))
    (pull,) = layer.structure(shape).linearised(Point(ops, layer.moments, [Moments(x, 0 * x)])).pull
    assert_array_equal(pull(dy[:, None])[:, 0], gradient)


@settings(max_examples=150)
@given(st.data(), SHAPES)
def test_any_basic_index_is_pytorchs(data, shape):
    entries = np.index_exp[data.draw(basic_indices(shape, allow_newaxis=True))]
    index = (slice(None), *(slice(e.start, e.stop, abs(e.step or 1)) if isinstance(e, slice) else e for e in entries))
    assume(np.empty((1, *shape))[index].size)
    assert_is_map(layers.Slice(index), lambda x: x[index], shape)


@given(st.data(), SHAPES)
def test_any_padding_is_pytorchs(data, shape):
    pad = data.draw(st.lists(st.integers(-1, 3), min_size=2 * len(shape), max_size=2 * len(shape)))
    shape = tuple(length + 2 for length in shape)
    assert_is_map(layers.Pad(pad), lambda x: torch.nn.functional.pad(x, pad), shape)


@pytest.mark.parametrize("ops", [NumpyBackend(), TorchBackend()], ids=["numpy", "torch"])
def test_padding_beside_infinity_is_zero(ops):
    x = np.array([[[np.inf, np.nan], [1, -np.inf]]])
    assert_array_equal(layers.Pad((1, 1, 2, 1)).forward(ops, ops.constant(x)), np.pad(x, [(0, 0), (2, 1), (1, 1)]))


def test_compiled_padding_beside_an_overflow_is_zero():
    net = pfp.Network([layers.Add([[]], [1e15]), layers.Pad((2, 0)), layers.Slice(np.s_[:, :2])], (3,))
    out = run_compiled(net, pfp.Gaussian(np.full((1, 3), 1e30), 1e30), "diagonal")
    assert_array_equal([out.mean, out.var], 0)


@on_both_paths
def test_the_sweep_is_exact_through_a_padded_shortcut(run):
    rng = np.random.default_rng(0)
    body = [random_conv(rng, (4, 2, 3, 3), "deterministic", stride=2, padding=1)]
    shortcut = [layers.Slice(np.s_[:, :, ::2, ::2]), layers.Pad((0, 0, 0, 0, 1, 1))]
    head = [layers.Flatten(), random_dense(rng, 24, 3, "deterministic")]
    net = pfp.Network([random_conv(rng, (2, 1, 2, 2)), layers.Residual(body, shortcut), *head], (1, 6, 5))
    x = rng.normal(size=(2, 1, 6, 5))
    assert_matches_draws(run(net, x, "sweep"), pfp.sample(net, x, n=20_000))


@pytest.mark.parametrize("covariance", ["full", "shared", "sweep"])
def test_an_inputs_covariance_is_sliced_and_padded(covariance):
    root = np.random.default_rng(0).normal(size=(1, 5, 5))
    cov = root @ root.swapaxes(1, 2)
    net = pfp.Network([layers.Slice(np.s_[:, ::2]), layers.Pad((1, 2))], (5,))
    out = pfp.propagate(net, pfp.Gaussian(np.ones((1, 5)), cov.diagonal(axis1=1, axis2=2), cov), covariance)
    assert_allclose(out.cov[0], np.pad(cov[0, ::2, ::2], (1, 2)), atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "argument", "message"),
    [
        (layers.Slice, np.s_[:2], "for the batch"),
        (layers.Slice, np.s_[None, :], "for the batch"),
        (layers.Slice, np.s_[..., 0, ...], "at most one"),
        (layers.Slice, np.s_[..., 0, 0, 0], "at least 3 axes"),
        (layers.Slice, np.s_[:, 0, 0, 0], "at least 3 axes"),
        (layers.Slice, np.s_[:, 3], "index 3 is out of bounds"),
        (layers.Slice, np.s_[:, 3:], "no entries"),
        (layers.Slice, np.s_[:, ::-1], "positive steps"),
        (layers.Slice, np.s_[:, ::0], "positive steps"),
        (layers.Slice, np.s_[:, 0.5:], "whole numbers"),
        (layers.Slice, np.s_[:, [0, 1]], r"not \[0, 1\]"),
        (layers.Slice, np.s_[:, True], "not True"),
        (layers.Pad, 1, "two whole numbers"),
        (layers.Pad, (1, 0.5), "two whole numbers"),
        (layers.Pad, (1,) * 6, "the batch"),
        (layers.Pad, (-4, 6), "no entries"),
        (layers.Pad, (0, 10**12), "limit"),
    ],
)
def test_bad_arguments_are_refused(kind, argument, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([kind(argument)], (3, 4))
