import numpy as np
import pytest
import torch
from scipy import stats

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments
from pfplab.training import train
from pfplab.training.backend import TorchBackend
from pfplab.training.discrete import DiscreteFactor, run_local
from pfplab.training.run import Run
from pfplab.training.settings import METHODS, RunSettings
from tests.support import STANDARD_ERRORS, correlated_dense, random_dense
from tests.training.devices import only_on

X = np.random.default_rng(0).normal(size=(300, 6))
TEACHER = np.array([1, -1, 0, 0, 1, 0])
Y = (X @ TEACHER > 0).astype(int)
EVEN = pfp.Discrete([-1, 0, 1], np.full((1, 6, 3), 1 / 3))
READOUT = layers.Dense(pfp.Discrete([-3, 3], [[[1, 0]], [[0, 1]]]))
NET = pfp.Network([layers.Dense(EVEN), layers.Sign(), READOUT], (6,))


@pytest.mark.parametrize("method", METHODS)
def test_the_weights_of_a_ternary_teacher_are_found_through_a_sign(method):
    net = train(NET, X, Y, method=method, epochs=40, logit_rate=0.2).network
    assert net[0].weight.mode[0].tolist() == TEACHER.tolist()
    np.testing.assert_equal(net[2].weight.arrays(), READOUT.weight.arrays())  # a probability of zero stays zero


def test_local_draws_and_their_gradient_are_those_of_a_normal_sum():
    weight, n = random_dense(np.random.default_rng(1), 6, 1, "discrete").weight, 20_000
    factor, layer = DiscreteFactor(weight), layers.Dense(weight)
    ops = TorchBackend(lambda _: factor.moments(), torch.Generator().manual_seed(0))
    body = [layers.Add([[layer], [layer]], [1, 2]), layers.Sign()]
    signs = run_local(ops, body, Moments(ops.constant(np.tile(X[0], (n, 1))))).mean
    signs.mean().backward()

    def expected(logits):
        probs = np.exp(logits[:, 0]) / np.exp(logits[:, 0]).sum(0)
        mean = weight.values @ probs
        return 2 * stats.norm.cdf(3 * mean @ X[0] / np.sqrt(5 * (weight.values**2 @ probs - mean**2) @ X[0] ** 2)) - 1

    logits = factor.logits.numpy(force=True).astype(float)
    assert set(signs.unique().tolist()) == {-1, 1}
    assert signs.mean().item() == pytest.approx(expected(logits), abs=STANDARD_ERRORS / n**0.5)
    steps = 1e-6 * np.eye(logits.size).reshape(-1, *logits.shape)
    slopes = [(expected(logits + step) - expected(logits - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(factor.logits.grad.ravel(), slopes, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, method):
    net = pfp.models.discretize(pfp.models.mlp(widths=(4,), input_shape=(6,), classes=2, normalize=None))
    settings = {"method": method, "epochs": 2, "validation": (X, Y), "checkpoint": tmp_path / "run"}
    whole, epoch = train(net, X, Y, **settings | {"checkpoint": None}), Run.epoch
    with monkeypatch.context() as patch:
        patch.setattr(Run, "epoch", lambda run, *rest: 1 / 0 if run.history else epoch(run, *rest))
        with pytest.raises(ZeroDivisionError):
            train(net, X, Y, **settings)
    with pytest.raises(pfp.PfpError, match="logit_rate"):
        train(net, X, Y, logit_rate=0.1, **settings)
    resumed = train(net, X, Y, **settings)
    assert resumed.history.equals(whole.history)
    np.testing.assert_array_equal(resumed.network[0].weight.probs, whole.network[0].weight.probs)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_leaves_no_tensor_on_the_cpu(method):
    run = Run(NET, RunSettings(method, 1, 2, 0.1, 1, 0, "gaussian", 1, None, 0), torch.device("meta"))
    data = run.examples(X, Y)
    with only_on("meta"):
        nll, _ = run._loss(run.head, run._ops, run._input(data, np.arange(2), 0), data.y[:2])
        (nll + run.posterior.kl(1.0)).backward()
    assert all(parameter.grad.is_meta for parameter in run.posterior.parameters())


def test_a_correlated_layer_is_refused_by_name():
    with pytest.raises(pfp.PfpError, match="has a KroneckerGaussian"):
        train(pfp.Network([correlated_dense(np.random.default_rng(0), 6, 2, "kronecker")], (6,)), X, Y)


def test_the_module_has_logits_and_gives_discrete_weights_back():
    rng = np.random.default_rng(1)
    net = pfp.Network([random_dense(rng, 6, 4, "discrete"), layers.Sign(), random_dense(rng, 4, 2, "discrete")], (6,))
    module = pfp.to_torch(net)
    np.testing.assert_allclose(module(X).var.detach(), pfp.propagate(net, X).var, rtol=1e-4)
    module(X).var.sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    moved = module.network()
    assert not np.allclose(moved[0].weight.probs, net[0].weight.probs)
    np.testing.assert_allclose(module(X).var.detach(), pfp.propagate(moved, X).var, rtol=1e-4)
