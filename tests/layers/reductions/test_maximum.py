import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import entr, expit, logit, ndtr

from pfplab.backend import NumpyBackend
from pfplab.layers.reductions.maximum import MAX_RULES, exact_maximum, shekhovtsov_flach
from pfplab.training.backend import TorchBackend

NUMPY, TORCH = NumpyBackend(), TorchBackend(dtype=torch.float64)
PADDING = -1e38


def leaves(*values, dtype=torch.float64):
    return [torch.tensor(value, dtype=dtype, requires_grad=True) for value in values]


def test_exact_rule_is_clarks_for_two_inputs_of_any_spread():
    rng, shape = np.random.default_rng(0), (2000, 2)
    std = 10 ** rng.uniform(-6, 3, shape)
    mean, var = 3 * std * rng.normal(size=shape), std**2 * (rng.random(shape) < 0.8)
    found, (true_mean, true_var) = exact_maximum(NUMPY, mean, var), MAX_RULES["clark"](NUMPY, mean, var)
    allowed = 1e-6 * true_var + 1e-15 * var.max(axis=1)
    assert (np.abs(found[1] - true_var) <= allowed).all()
    assert ((found[0] - true_mean) ** 2 <= 1e-6 * allowed).all()


@pytest.mark.parametrize(
    ("mean", "std"),
    [
        ([0, 0.5, -1, 0.2], [1e-4, 1, 100, 0.01]),
        ([1, 0.9, -50], [0.5, 1e-5, 10]),
        ([0] * 9, [1] * 9),
        ([0] * 1000, [1] * 1000),
        ([0] * 100 + [-1], [1e-3] * 100 + [0.2]),
    ],
)
def test_exact_rule_matches_adaptive_quadrature(mean, std):
    mean, std = np.array(mean, float), np.array(std, float)
    cuts = np.unique(mean + std * np.array([[-9], [-3], [0], [3], [9]]))

    def density(y):
        z = np.maximum((y - mean) / std, -30)
        return np.prod(ndtr(z)) * np.sum(np.exp(-z * z / 2) / std / ndtr(z)) / math.sqrt(2 * math.pi)

    def average(function):
        return quad(lambda y: function(y) * density(y), cuts[0], cuts[-1], points=cuts, limit=500, epsabs=1e-15)[0]

    centre = average(lambda y: y)
    expected = centre, average(lambda y: (y - centre) ** 2)
    assert_allclose(exact_maximum(NUMPY, mean, std**2), expected, rtol=1e-6)


def test_shekhovtsov_flach_is_the_published_formula():
    rng, c = np.random.default_rng(0), math.pi / math.sqrt(3)
    m, v = rng.normal(size=(50, 5)), rng.uniform(0.1, 2, (50, 5))
    q = 1 / np.exp(c * (m[:, None] - m[..., None]) / np.sqrt(v[:, None] + v[..., None])).sum(-1)
    q /= q.sum(-1, keepdims=True)
    winning = m + np.sqrt(v) * (entr(q) + entr(1 - q)) / (c * q)
    mean = np.sum(q * winning, -1)
    var = np.sum(v * expit(-1.33751 + 0.886763 * logit(q)) + q * (winning - mean[:, None]) ** 2, -1)
    assert_allclose(shekhovtsov_flach(NUMPY, m, v), (mean, var), rtol=1e-10)


@pytest.mark.parametrize("rule", MAX_RULES)
def test_one_input_is_its_own_maximum(rule):
    assert_allclose(
        MAX_RULES[rule](NUMPY, np.array([[-2.0], [1.0]]), np.array([[3.0], [0.0]])), [[-2, 1], [3, 0]], 1e-7
    )


@pytest.mark.parametrize("rule", MAX_RULES)
def test_gradients(rule):
    mean, var = [[0.3, -1.0, 0.8], [40.0, 0.0, -1.0]], [[1.0, 4.0, 0.01], [0.5, 1.0, 2.0]]
    assert torch.autograd.gradcheck(lambda m, v: MAX_RULES[rule](TORCH, m, v), leaves(mean, var))


@pytest.mark.parametrize("rule", [rule for rule in MAX_RULES if rule != "largest-mean"])  # which jumps at a tie
def test_gradients_at_ties(rule):
    mean, var = [[0.0, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 1.0], [2.0, 0.0, 2.0, 0.0]], [[1.0] * 4, *[[1, 2, 0.1, 4]] * 2]
    assert torch.autograd.gradcheck(lambda m, v: MAX_RULES[rule](TORCH, m, v), leaves(mean, var))
    one_certain = torch.tensor([0.0, 1.0, 2.0, 0.5], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda m: MAX_RULES[rule](TORCH, m, one_certain), leaves(mean))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rule", MAX_RULES)
def test_gradients_with_padding_and_without_variance(rule, dtype):
    mean, var = leaves(
        [[PADDING, PADDING, 1, 2], [0, 0, 0, 0], [PADDING, PADDING, 0, 0], [0, 1e-20, 5, -1e4]],
        [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [1e-40, 1e-30, 0, 1e6]],
        dtype=dtype,
    )
    out_mean, out_var = MAX_RULES[rule](TorchBackend(dtype=dtype), mean, var)
    (out_mean + out_var).sum().backward()
    assert var.grad.isfinite().all()
    assert_allclose(mean.grad[0], [0, 0, 0, 1], atol=1e-6)
    assert_allclose(mean.grad.sum(1), 1, rtol=1e-4)  # shifting every input shifts the maximum
