"""The recurrent layers of blitz and bayesian-torch, against the libraries' own draws."""

import numpy as np
import pytest
import torch
from bayesian_torch.layers import LSTMFlipout, LSTMReparameterization
from blitz.modules import BayesianGRU, BayesianLSTM
from torch import nn

import pfplab as pfp
from pfplab import layers
from tests.importers.test_live import assert_same_distribution

SHAPE = (5, 2)
LAYERS = {
    "blitz-lstm": lambda: BayesianLSTM(2, 3, posterior_rho_init=-1),
    "blitz-gru": lambda: BayesianGRU(2, 3, posterior_rho_init=-1),
    "bayesian-torch": lambda: LSTMReparameterization(2, 3, posterior_rho_init=-1),
    "bayesian-torch-flipout": lambda: LSTMFlipout(2, 3, posterior_rho_init=-1, bias=False),
}


class Model(nn.Module):
    """The sum over the steps shows whether they share a draw."""

    def __init__(self, layer, start=None):
        super().__init__()
        self.layer, self.start = layer, start

    def forward(self, x):
        out, states, *_ = self.layer(x, self.start and self.start(x))
        states = states if isinstance(states, tuple) else (states,)
        return torch.cat([out.sum(1), *(each if each.ndim == 2 else each[:, -1] for each in states)], 1)


@pytest.fixture(params=LAYERS)
def model(request):
    torch.manual_seed(0)
    return Model(LAYERS[request.param]())


def test_our_draws_are_the_librarys(model):
    net, x = pfp.from_torch(model, SHAPE), torch.ones(1, *SHAPE)
    (layer,) = (each for _, each in net.walk() if isinstance(each, layers.LSTM | layers.GRU))
    assert layer.redraw == type(model.layer).__module__.startswith("bayesian_torch")
    assert not (net.report.unused or net.report.deterministic)
    assert_same_distribution(net, x, lambda: model(x), counts=(300, 1500))


def test_a_state_dict_gives_the_same_network(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "model.pt")
    fresh = Model(type(model.layer)(2, 3, bias=getattr(model.layer, "bias", None) is not False))
    nets = pfp.from_torch(model, SHAPE), pfp.import_checkpoint(tmp_path / "model.pt", fresh, input_shape=SHAPE)
    live, stored = (pfp.propagate(net, np.ones(SHAPE)) for net in nets)
    np.testing.assert_allclose([stored.mean, stored.var], [live.mean, live.var], rtol=1e-5)


def test_a_state_of_zeros_is_taken_and_any_other_is_refused():
    pfp.from_torch(Model(BayesianGRU(2, 3), lambda x: torch.zeros(len(x), 3)), SHAPE)
    for start in (lambda x: torch.ones(len(x), 3), lambda x: x[:, :3, 0]):
        with pytest.raises(pfp.PfpError, match="its initial state must be zeros"):
            pfp.from_torch(Model(BayesianGRU(2, 3), start), SHAPE)


def test_peepholes_are_refused_by_name():
    with pytest.raises(pfp.PfpError, match="peephole=True is not supported"):
        pfp.from_torch(Model(BayesianLSTM(2, 3, peephole=True)), SHAPE)
