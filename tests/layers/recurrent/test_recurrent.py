"""Recurrent layers against PyTorch's own, and their sweep against autograd."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.distributions.base import mean_of
from pfplab.strategies import compact
from pfplab.strategies.fixed import FixedDraws
from pfplab.training.backend import TorchBackend
from tests.layers.examples import double, recurrent
from tests.support import assert_is_average, assert_matches_draws, assert_within_tolerance, random_dense

CELLS = {
    "lstm": (layers.LSTM, {}),
    "lstm-reversed": (layers.LSTM, {"reverse": True}),
    "gru": (layers.GRU, {}),
    "rnn": (layers.RNN, {}),
    "rnn-relu": (layers.RNN, {"nonlinearity": "relu"}),
}


def example_of(name, steps=6, **options):
    kind, own = CELLS[name]
    return recurrent(kind, (steps, 3), 4, **own, **options)


def network(example):
    head = random_dense(np.random.default_rng(0), example.shape[0] * 4, 3, "deterministic", "absent")
    return pfp.Network([example.layer, layers.Flatten(), head], example.shape)


def inputs(example, count=2):
    return np.random.default_rng(1).normal(size=(count, *example.shape))


@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("name", CELLS)
def test_sweep_of_small_noise_is_autograds_linearisation(name, steps):
    example, scale = example_of(name, steps), 1e-10
    net, x, parameters = network(example).rescale(scale), inputs(example, 1), example.layer.parameters()

    def outputs(x, *values):
        return example.twin(x, **dict(zip(parameters, values, strict=True))).flatten() @ double(net[-1].weight).T

    given = [pfp.Gaussian(x, 0.01), *parameters.values()]
    slopes = torch.autograd.functional.jacobian(outputs, tuple(double(each.mean) for each in given))
    effects = np.hstack([(slope.numpy() * each.std).reshape(3, -1) for slope, each in zip(slopes, given, strict=True)])
    found = pfp.propagate(net, pfp.Gaussian(x, 0.01 * scale), "sweep").cov[0] / scale
    assert_allclose(found, effects @ effects.T, rtol=1e-5)


@pytest.mark.parametrize("redraw", [False, True])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_sweeps_of_one_random_parameter_add_up_to_that_of_all(name, redraw):
    example = example_of(name, 3, redraw=redraw)
    net, x = network(example).rescale(1e-10), inputs(example)

    def covariance(random):
        only = net.map_parameters(lambda _, field, p: p if field in random else mean_of(p))
        return pfp.propagate(only, x, "sweep").cov

    fields = example.layer.parameter_names
    assert_allclose(sum(covariance([field]) for field in fields), covariance(fields), rtol=1e-5)


@pytest.mark.parametrize("redraw", [False, True])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_sweep_matches_sampling(name, redraw):
    example = example_of(name, redraw=redraw)
    net, x = network(example).rescale(0.2), inputs(example)
    assert_matches_draws(pfp.propagate(net, x, "sweep"), pfp.sample(net, x, n=4000))


def test_one_draw_for_a_sequence_differs_from_one_for_each_step():
    nets = [pfp.Network([example_of("lstm", 20, redraw=each).layer], (20, 3)) for each in (False, True)]
    once, anew = (pfp.sample(net, np.ones((20, 3)), n=500)[:, 0, :, 0] for net in nets)
    assert np.corrcoef(once[:, 10], once[:, -1])[0, 1] > 0.95
    assert abs(np.corrcoef(anew[:, 10], anew[:, -1])[0, 1]) < 0.2


def test_training_draws_once_for_a_sequence():
    layer, ops = example_of("lstm", 60).layer, TorchBackend(generator=torch.Generator().manual_seed(0))
    out = layer.forward(ops, torch.ones(1, 60, 3))
    assert_allclose(out[0, -1], out[0, -2], atol=1e-4)  # fixed weights settle on a constant input
    assert not torch.allclose(out, layer.forward(ops, torch.ones(1, 60, 3)), atol=1e-3)


def test_cell_state_is_pytorchs():
    example = example_of("lstm")
    module, x = torch.nn.LSTM(3, 4, batch_first=True).double(), inputs(example)
    module.load_state_dict({f"{name}_l0": double(each.mean) for name, each in example.layer.parameters().items()})
    expected = torch.cat(module(double(x))[1], -1)[0].detach()
    net = pfp.Network([example.layer.with_fields({"with_cell": True})], example.shape).rescale(0)
    assert_allclose(pfp.sample(net, x, n=1)[0, :, -1], expected, atol=1e-12)


@pytest.mark.long
@pytest.mark.parametrize("redraw", [False, True], ids=["compact", "local"])
def test_fixed_draws_that_store_no_weights_have_the_layers_moments(redraw, monkeypatch):
    example = recurrent(layers.GRU, (4, 24), 24, redraw=redraw)
    net, x = pfp.Network([example.layer, layers.Slice(np.s_[:, -1])], example.shape), inputs(example, 1)
    monkeypatch.setattr(compact, "MOST_ENTRIES", 64 * 1000)  # a draw of the weights has 3,600 entries
    draws = np.array([FixedDraws(net, 64, seed)(x) for seed in range(30)])
    reference = pfp.sample(net, x, n=20_000)
    deviations = (draws - reference.mean(0)) / reference.std(0)
    assert_is_average(0, deviations.mean((1, 2, 3)))
    assert_is_average(1, np.square(deviations).mean((1, 2, 3)))
    compiled = pfp.compile(net, strategy="draws", n=64, seed=0)(x)
    assert_within_tolerance(pfp.Gaussian(compiled.mean, compiled.var), pfp.Gaussian(draws[0].mean(0), draws[0].var(0)))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((8, 3), (8, 3)), r"weight_ih must have shape \(12, 3\) for 3 units"),
        (((8,), (8, 2)), "weight_ih must have shape"),
        (((8, 3), (8, 2), (2,)), r"bias_ih must have shape \(8,\)"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(pfp.PfpError, match=message):
        layers.LSTM(*map(np.ones, shapes))


@pytest.mark.parametrize("name", ["reverse", "redraw", "with_cell"])
def test_text_is_no_flag(name):
    with pytest.raises(pfp.PfpError, match=f"{name} must be True or False"):
        layers.LSTM(np.ones((8, 3)), np.ones((8, 2)), **{name: "False"})


def test_input_must_be_steps_of_features():
    with pytest.raises(pfp.PfpError, match=r"it takes shape \(steps, 3\)"):
        pfp.Network([example_of("gru").layer], (3, 6))


def test_training_makes_an_ordinary_recurrent_layer_bayesian():
    example = example_of("gru")
    plain, x = network(example).map_parameters(lambda _, __, p: mean_of(p)), inputs(example, 8)
    trained = pfp.training.train(plain, x, np.arange(8) % 3, epochs=1, progress=False).network
    assert all(parameter.var.all() for parameter in trained[0].parameters().values())
