import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.network import run_forward
from pfplab.training.backend import TorchBackend
from pfplab.training.posterior import MeanField
from tests.layers.examples import batch_norm
from tests.support import random_dense

RNG = np.random.default_rng(0)
X, Y = RNG.normal(2, 3, (8, 3, 2, 2)).astype(np.float32), RNG.integers(2, size=8)
NORM = batch_norm((3,), "deterministic", "deterministic").layer
NET = pfp.Network([layers.Residual([NORM]), layers.Flatten(), random_dense(RNG, 12, 2)], X.shape[1:])


def pytorchs_norm():
    twin = torch.nn.BatchNorm2d(3, eps=NORM.eps)
    names = ("weight", "bias", "running_mean", "running_var")
    twin.load_state_dict({name: torch.tensor(getattr(NORM, name)) for name in names})
    return twin


def test_gradients_of_input_scale_and_shift_are_pytorchs():
    posterior, twin = MeanField(pfp.Network([NORM], X.shape[1:])), pytorchs_norm()
    x, upstream = torch.tensor(X, requires_grad=True), torch.tensor(X[::-1].copy())
    out, expected = run_forward(TorchBackend(posterior.lookup), posterior.template.layers, x), twin(x)
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(
        torch.autograd.grad(out, [x, *posterior.parameters()], upstream),
        torch.autograd.grad(expected, [x, *twin.parameters()], upstream),
    )


@pytest.mark.parametrize(("freeze_after", "updates"), [(None, 3), (2, 2), (0, 0)])
def test_training_gathers_pytorchs_running_statistics(freeze_after, updates):
    trained = pfp.training.train(NET, X, Y, epochs=3, freeze_after=freeze_after).network[0, "body", 0]
    twin = pytorchs_norm()
    for _ in range(updates):
        twin(torch.tensor(X))
    assert type(trained) is layers.BatchNorm
    assert_allclose([trained.running_mean, trained.running_var], [twin.running_mean, twin.running_var], rtol=1e-5)
    assert (trained.weight != NORM.weight).all()


def test_a_layer_used_twice_gathers_two_sets_of_statistics():
    net = pfp.Network([NORM, NORM, *NET.layers[1:]], NET.input_shape)
    first, second, *_ = pfp.training.train(net, X, Y, epochs=1).network
    assert_allclose(first.running_var, NORM.fit_batch(X)[1].running_var, rtol=1e-5)
    assert_allclose(second.running_var, NORM.fit_batch(NORM.fit_batch(X)[0])[1].running_var, rtol=1e-5)


def test_one_value_for_each_channel_is_refused():
    with pytest.raises(pfp.PfpError, match="Use larger batches"):
        pfp.training.train(pfp.Network([NORM], (3,)), X[..., 0, 0], Y, batch_size=1)
