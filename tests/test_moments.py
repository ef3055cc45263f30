import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab.moments import Accumulator, mean_and_var
from tests.support import assert_is_average, random_gaussian


@settings(max_examples=60, derandomize=True, deadline=None)
@given(array_shapes(min_dims=0, max_dims=4, min_side=2), st.booleans(), st.data())
def test_arrays_and_tensors_give_what_numpy_gives(shape, keepdims, data):
    axis = data.draw(st.none() | valid_tuple_axes(len(shape)))
    ddof = data.draw(st.integers(0, 1)) if axis else 0
    x = np.random.default_rng(0).normal(size=shape)
    for values in (x, torch.tensor(x)):
        mean, var = mean_and_var(values, axis, keepdims, ddof)
        assert_allclose(mean, x.mean(axis, keepdims=keepdims), atol=1e-14, strict=True)
        assert_allclose(var, x.var(axis, keepdims=keepdims, ddof=ddof), atol=1e-14, strict=True)


def test_a_gaussian_gives_the_moments_of_its_pooled_draws():
    rng = np.random.default_rng(0)
    x = random_gaussian(rng, (4, 3))
    draws, (mean, var) = rng.normal(x.mean, x.std, (20_000, 4, 3)), mean_and_var(x, 0)
    assert_is_average(mean, draws.mean(1))
    assert_is_average(var, ((draws - mean) ** 2).mean(1))
    assert_allclose(mean_and_var(x, 0, ddof=1)[1], var * 4 / 3)


def test_a_large_mean_costs_float32_nothing():
    x = (1e6 + np.random.default_rng(0).normal(size=(10_000, 2))).astype(np.float32)
    assert_allclose(mean_and_var(torch.tensor(x), 0)[1], x.astype(float).var(0), rtol=1e-5)
    assert mean_and_var(torch.full((1001,), 1000.1))[1] == 0


def test_gradients():
    x = torch.tensor(np.random.default_rng(0).normal(size=(3, 2, 4)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: mean_and_var(x, (0, -1), ddof=1), x)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), min_size=3, max_size=3).map(sorted))
def test_any_shards_merge_to_the_whole(cuts):
    x = random_gaussian(np.random.default_rng(0), (12, 3, 2))
    first = Accumulator((0, 2)).update(x[: cuts[0]]).update(x[cuts[0] : cuts[1]])
    second = Accumulator((0, 2)).update(x[cuts[1] : cuts[2]]).update(x[cuts[2] :])
    for merged in (first.merge(second), second.merge(first)):
        assert_allclose(merged.mean_and_var(ddof=1), mean_and_var(x, (0, 2), ddof=1), rtol=1e-12)
    assert first.count + second.count == 24


def test_a_large_mean_costs_a_stream_nothing():
    x, seen = 1e12 + np.random.default_rng(0).normal(size=300), Accumulator()
    for part in np.split(x, 100):
        seen.update(part)
    assert_allclose(seen.mean_and_var()[1], (x - 1e12).var(), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean_and_var([]), "there are 0"),
        (lambda: mean_and_var([1.0], ddof=1), "needs 2 or more"),
        (lambda: mean_and_var([1.0, np.nan]), "NaN"),
        (lambda: mean_and_var([1.0], axis=1), "out of range"),
        (lambda: Accumulator().mean_and_var(), "there are 0"),
        (lambda: Accumulator().update(np.ones((2, 3))).update(np.ones((2, 1))), "shape"),
        (lambda: Accumulator().merge([1.0]), "Use update"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pfp.PfpError, match=message):
        call()
