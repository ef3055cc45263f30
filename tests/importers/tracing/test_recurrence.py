"""PyTorch's recurrent modules, and the ways in which people use their results."""

from importlib import import_module

import pytest
import torch
from torch import nn

import pfplab as pfp
from pfplab import layers
from pfplab.network.structure import ties_in
from tests.importers.test_live import Custom, first, seeded  # noqa: F401
from tests.importers.tracing.checks import assert_draws_agree, assert_imports, count

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random", "ignore:Dropout was left out")

SHAPE, HIDDEN = (5, 3), 3
DEEP = {"num_layers": 2, "bidirectional": True, "dropout": 0.3}


def model(kind, use, **options):
    def forward(m, x):
        m.rnn.flatten_parameters()
        zeros = torch.zeros(m.rnn.num_layers * (1 + m.rnn.bidirectional), x.size(0), HIDDEN).to(x.device)
        return use(*m.rnn(x if m.rnn.batch_first else x.permute(1, 0, 2), (zeros, zeros) if kind is nn.LSTM else zeros))

    return Custom(forward, rnn=kind(SHAPE[1], HIDDEN, **options))


MODELS = {
    "last-output": lambda: model(nn.LSTM, lambda out, state: out[:, -1], batch_first=True),
    "steps-first": lambda: model(nn.GRU, lambda out, h: out[-1], num_layers=2, bias=False),
    "squeezed": lambda: model(nn.RNN, lambda out, h: h.squeeze(0)),
    "viewed": lambda: model(nn.RNN, lambda out, h: h.view(-1, HIDDEN), nonlinearity="relu", batch_first=True),
    "both-directions": lambda: model(nn.LSTM, lambda out, state: torch.cat([state[0][-2], state[0][-1]], 1), **DEEP),
    "all-states": lambda: model(nn.GRU, lambda out, h: h.view(2, 2, -1, HIDDEN).sum(1).transpose(0, 1), **DEEP),
    "cell": lambda: model(nn.LSTM, lambda out, state: state[1][-1] * out.mean(0)[:, HIDDEN:], **DEEP),
    "every-step": lambda: model(nn.LSTM, lambda out, state: out.reshape(-1, HIDDEN), batch_first=True),
    "attended": lambda: model(
        nn.GRU, lambda out, h: torch.bmm(out, h[-1, :, :, None]).softmax(1).mT.bmm(out), batch_first=True
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_network_has_pytorchs_values_and_each_layer_once(name):
    net = assert_imports(module := MODELS[name](), SHAPE)
    assert count(net, layers.LSTM | layers.GRU | layers.RNN) == len(module.rnn.all_weights)
    assert sum(getattr(layer, "with_cell", 0) for _, layer in net.walk()) == (name == "cell")


@pytest.mark.parametrize(("name", "dropout"), [("cell", False), ("attended", False), ("both-directions", True)])
def test_our_draws_are_pytorchs(name, dropout):
    assert_draws_agree(MODELS[name](), SHAPE, dropout)


def decoding(m, x):
    _, state = m.rnn(x)
    return m.decoder(x[:, -2:], state)[0]


def called_again(m, x):
    return m.rnn(x)[0][:, -1] + m.rnn(x.flip(1))[0][:, -1]


def from_a_learned_state(m, x):
    return m.rnn(x, (m.start.repeat(1, len(x), 1), m.start.data.new(2, len(x), 2).zero_()))[0]


@pytest.mark.parametrize(("forward", "whole"), [(decoding, 2), (called_again, 0), (from_a_learned_state, 0)])
def test_a_layer_with_an_initial_state_or_a_second_call_is_unrolled(forward, whole):
    parts = {"decoder": nn.LSTM(3, 2, 2, batch_first=True)} if forward is decoding else {}
    parts |= {"start": nn.Parameter(torch.randn(2, 1, 2))} if forward is from_a_learned_state else {}
    module = Custom(forward, rnn=nn.LSTM(3, 2, batch_first=True, bidirectional=True), **parts)
    assert count(assert_imports(module, (2, 3)), layers.LSTM) == whole
    if forward is called_again:
        assert_draws_agree(module, (2, 3))


def looping(kind):
    def forward(m, x):
        state = None
        for step in x.unbind(1):
            state = m.cell(step, state)
        return first(state)

    return Custom(forward, cell=kind(SHAPE[1], HIDDEN))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_a_loop_over_a_cell_ties_the_weights_of_its_steps(kind):
    assert len(ties_in(assert_imports(looping(kind), (3, 3)).layers)) == 4


@pytest.mark.long
def test_a_loop_that_is_too_long_is_refused():
    with pytest.raises(pfp.PfpError, match="nested too deeply"):
        pfp.from_torch(looping(nn.RNNCell), (300, 3))


def test_the_dropout_between_layers_is_on_only_if_asked_for():
    module = MODELS["all-states"]().eval()
    assert [count(pfp.from_torch(module, SHAPE, dropout=on), layers.Dropout) for on in (None, True)] == [0, 1]


def test_a_sequence_model_imports_from_the_file_of_its_optimiser(tmp_path):
    def forward(m, x):
        h = m.rnn(x + m.positions)[0]
        return m.attend(h, h, h)[0].mean(1)

    parts = {"rnn": nn.GRU(3, 4, batch_first=True), "attend": nn.MultiheadAttention(4, 2, batch_first=True)}
    module, x = Custom(forward, positions=nn.Parameter(torch.randn(SHAPE)), **parts), torch.randn(2, *SHAPE)
    optimiser = import_module("ivon").IVON(module.parameters(), lr=0.1, ess=40, beta2=0.5)
    with optimiser.sampled_params(train=True):
        module(x).square().mean().backward()
    optimiser.step()
    torch.save({"model": module.state_dict(), "optimizer": optimiser.state_dict()}, tmp_path / "saved")
    live, read = (
        pfp.from_torch(module, SHAPE, posterior=optimiser),
        pfp.import_checkpoint(tmp_path / "saved", module, input_shape=SHAPE),
    )
    assert not live.report.deterministic + read.report.deterministic
    assert pfp.propagate(read, x).var == pytest.approx(pfp.propagate(live, x).var, rel=1e-5)


def packed(m, x):
    return m.rnn(nn.utils.rnn.pack_padded_sequence(x, [5] * len(x), batch_first=True))[1][0]


@pytest.mark.parametrize(
    ("forward", "rnn", "message"),
    [
        (lambda m, x: m.rnn(x)[0], lambda: nn.GRU(3, 2), r"rnn \(GRU\): it mixes .*batch_first=True"),
        (
            lambda m, x: m.rnn(x.repeat(1, 13, 1), x[None, :, 0])[0],
            lambda: nn.GRU(3, 3, batch_first=True),
            "starts from other than zeros.* 64 steps, and it has 65",
        ),
        (lambda m, x: m.rnn(x)[0], lambda: nn.LSTM(3, 4, proj_size=2, batch_first=True), "proj_size"),
        (packed, lambda: nn.GRU(3, 2), "packs its sequences"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_what_is_refused_is_named(forward, rnn, message):
    with pytest.raises(pfp.PfpError, match=message) as refusal:
        pfp.from_torch(Custom(forward, rnn=rnn()), SHAPE)
    assert "\n" not in str(refusal.value)
