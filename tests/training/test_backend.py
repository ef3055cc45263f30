import numpy as np
import pytest
import torch

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments, NumpyBackend
from pfplab.network import run_forward
from pfplab.propagation import run_moments
from pfplab.training.backend import TorchBackend
from pfplab.training.posterior import MeanField

OPS = TorchBackend(dtype=torch.float64)


def gaussian(*shape):
    rng = np.random.default_rng(shape)
    return pfp.Gaussian(rng.normal(size=shape), rng.uniform(0.05, 0.3, shape))


NET = pfp.Network(
    [
        layers.Normalize([0.1, 0.2], 0.7),
        layers.Conv2d(gaussian(4, 1, 2, 3), gaussian(4), padding="same", dilation=(1, 2), groups=2),
        layers.ReLU(),
        layers.MaxPool2d((3, 2), stride=(2, 1), padding=1, dilation=(1, 2), ceil_mode=True),
        layers.Conv2d(gaussian(2, 4, 2, 2).mean, stride=(1, 2)),
        layers.Dense(gaussian(3, 2)),
        layers.Flatten(),
        layers.Dense(gaussian(3, 18), gaussian(3).mean),
    ],
    (2, 6, 5),
)
X = gaussian(2, 2, 6, 5)


def sampler():
    return TorchBackend(generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_forward_pass_matches_numpy():
    expected = run_forward(NumpyBackend(), NET.layers, X.mean)
    np.testing.assert_allclose(run_forward(OPS, NET.layers, OPS.constant(X.mean)), expected, rtol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
@pytest.mark.parametrize("x", [X, X.mean])
@pytest.mark.parametrize("covariance", ["output", "sweep"])
def test_moment_rules_match_numpy(x, dtype, tolerance, covariance):
    ops, expected = TorchBackend(dtype=dtype), pfp.propagate(NET, x, covariance)
    out = run_moments(ops, NET.layers, ops.read(x), covariance)
    for name in ("mean", "var", "cov"):
        np.testing.assert_allclose(getattr(out, name), getattr(expected, name), rtol=tolerance)


@pytest.mark.parametrize(
    "operation",
    [
        lambda ops, x: ops.log(ops.exp(x) + ops.sqrt(ops.abs(x))),
        lambda ops, x: ops.where(x > 0, 0.1, ops.minimum(x, -0.3)),
        lambda ops, x: ops.sum(x, (1, 3)) + ops.max(x, (1, -1)),
        lambda ops, x: ops.sum(x, ()) + ops.max(x, ()),
        lambda ops, x: ops.concat([x, ops.transpose(x, (1, 0, 2, 3))], -1),
        lambda ops, x: ops.normal_tail(8 * ops.abs(x))[0],
    ],
)
def test_other_operations_match_numpy(operation):
    np.testing.assert_allclose(operation(OPS, OPS.constant(X.mean)), operation(NumpyBackend(), X.mean), rtol=1e-10)


def test_gradients_through_the_rules_match_finite_differences():
    def outputs(mean, var):
        out = run_moments(OPS, NET.layers, Moments(mean, var))
        return out.mean, out.var

    blank = torch.zeros(1, 2, 6, 5, dtype=torch.float64)  # most pooling pairs tie
    assert torch.autograd.gradcheck(outputs, [(blank + c).requires_grad_() for c in (0.0, 0.5)], fast_mode=True)


@pytest.mark.parametrize("through_rules", [False, True])
def test_a_blank_image_without_biases_has_finite_gradients(through_rules):
    stack = [layers.Conv2d(gaussian(1, 1, 1, 1)), layers.ReLU(), layers.MaxPool2d(2), layers.Flatten()]
    posterior = MeanField(pfp.Network([*stack, layers.Dense(gaussian(2, 1))], (1, 2, 2)))
    ops, x = TorchBackend(posterior.lookup, torch.Generator()), torch.zeros(1, 1, 2, 2)
    if through_rules:
        moments = run_moments(ops, posterior.template.layers, Moments(x))
        out = moments.mean + moments.var
    else:
        out = run_forward(ops, posterior.template.layers, x)
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), list(posterior.parameters())))


@pytest.mark.parametrize("layer", [layers.Conv2d(gaussian(1, 1, 1, 1), gaussian(1)), layers.Dense(gaussian(1, 4))])
def test_positions_share_one_draw(layer):
    ops, x = sampler(), torch.ones(1, 1, 4, 4, dtype=torch.float64)
    first, second = layer.forward(ops, x), layer.forward(ops, x)
    assert first.std() < 1e-12
    assert first.mean() != second.mean()


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (layers.Dense(gaussian(2, 3), gaussian(2)), gaussian(1, 3).mean),
        (layers.Conv2d(gaussian(2, 1, 2, 2), gaussian(2)), gaussian(1, 1, 2, 2).mean),
    ],
)
def test_draws_have_the_exact_moments(layer, x):
    ops, n = sampler(), 2000
    draws = np.stack([layer.forward(ops, ops.constant(x)) for _ in range(n)])
    exact = pfp.propagate(pfp.Network([layer], x.shape[1:]), x)
    assert (abs(draws.mean(0) - exact.mean) < 4 * exact.std / n**0.5).all()
    assert (abs(draws.var(0) / exact.var - 1) < 4 * (2 / n) ** 0.5).all()


def test_dropout_keeps_the_mean():
    x = torch.full((100, 100), 2.0, dtype=torch.float64)
    dropped = sampler().dropout(x, 0.2)
    assert dropped.unique().tolist() == [0, 2.5]
    assert dropped.mean().item() == pytest.approx(2, abs=4 / 100)  # the variance is 1
    assert not sampler().dropout(x, 1.0).any()
    assert OPS.dropout(x, 0.2) is x
