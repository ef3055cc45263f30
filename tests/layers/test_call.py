"""A layer without a network."""

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers

RNG = np.random.default_rng(0)
CONV = layers.Conv2d(pfp.Gaussian(RNG.normal(size=(2, 3, 2, 2)), 0.1))
DENSE = layers.Dense(pfp.Gaussian([[1.0, 2.0]], 0.5))


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 3), (0, 3), (3, 0), (2, 1, 3, 2, 2)])
def test_an_elementwise_layer_keeps_any_shape(shape):
    out = layers.ReLU()(pfp.Gaussian(np.zeros(shape), 1))
    assert out.shape == out.var.shape == shape
    np.testing.assert_allclose(out.mean, (2 * np.pi) ** -0.5)
    np.testing.assert_allclose(out.var, 0.5 - 0.5 / np.pi)


def test_an_array_has_no_variance():
    out = layers.ReLU()([-1, 2])
    assert (out.mean.tolist(), out.var.tolist()) == ([0, 2], [0, 0])
    assert DENSE([[1, 3]]).var.item() == 5


@pytest.mark.parametrize("shape", [(3, 4, 5), (0, 3, 4, 5), (2, 3, 4, 5), (12, 3, 100, 100)])
def test_a_call_is_the_pass_of_a_network_of_one_layer(shape):
    x = pfp.Gaussian(RNG.normal(size=shape), RNG.random(shape))
    out, expected = CONV(x), pfp.propagate(pfp.Network([CONV], shape[-3:]), x)
    np.testing.assert_allclose([out.mean, out.var], [expected.mean, expected.var], rtol=1e-12)


def test_a_vector_is_one_example():
    assert DENSE([1, 3]).mean.tolist() == [[7]]
    assert layers.Reduce("sum")([1, 3]).mean.tolist() == [4]
    assert layers.Normalize(1, 2)([1, 3]).mean.tolist() == [0, 1]


def test_the_result_shares_no_memory_with_the_input():
    x = np.ones((2, 3))
    assert not np.shares_memory(layers.Flatten()(x).mean, x)


@pytest.mark.parametrize(
    ("x", "message"),
    [(1.0, "single number"), ([[1, 2, 3]], r"\(1, 3\).*takes shape \(2,\)"), ([[np.nan, 1]], "NaN"), ("a", "numbers")],
)
def test_bad_input_is_refused(x, message):
    with pytest.raises(pfp.PfpError, match=message):
        DENSE(x)
