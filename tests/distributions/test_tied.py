"""A tied parameter is one draw in every sampler, and one source of noise in the sweep."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.compiler.lowering import lower_draws
from pfplab.compiler.options import Options
from pfplab.distributions import Tied
from pfplab.strategies import compact
from pfplab.strategies.fixed import FixedDraws
from tests.support import assert_matches_draws, assert_within_tolerance, random_dense

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3))


def tied(name, *shape, var=0.1):
    return Tied(RNG.normal(size=shape), RNG.uniform(var / 2, var, shape), name)


def fixed(inputs, outputs):
    return random_dense(RNG, inputs, outputs, weight="deterministic", bias="absent")


def difference(first, second):
    return pfp.Network([layers.Add([[first], [second]], [1, -1])], (3,))


def in_parallel(kind):
    """Two uses on different certain inputs, so that the outputs are linear in the weights."""
    if kind == "dense":
        layer, shape, other = layers.Dense(tied("w", 4, 3), tied("b", 4)), (3,), fixed(3, 3)
    elif kind == "only the bias":
        layer, shape, other = layers.Dense(random_dense(RNG, 3, 4).weight, tied("b", 4)), (3,), fixed(3, 3)
    else:
        layer, shape, other = layers.Conv1d(tied("w", 4, 1, 2), tied("b", 4), groups=2), (2, 3), layers.Tanh()
    both = layers.Add([[layer], [other, layer]], [1, -0.7])
    outputs = int(np.prod(both.output_shape(shape)))
    return pfp.Network([both, layers.Flatten(), fixed(outputs, 3)], shape), RNG.normal(size=(2, *shape))


@pytest.mark.parametrize(
    "draw",
    [
        lambda net: pfp.sample(net, X, n=8),
        lambda net: pfp.sample(net, X, n=8, local=True, chunk_size=1),
        lambda net: pfp.compile_sampler(net)(X, n=8),
        lambda net: pfp.compile(net, strategy="draws", n=8)(X).std,
    ],
    ids=["numpy", "local", "compiled", "fixed"],
)
def test_two_uses_are_one_draw(draw):
    weight = tied("w", 2, 3)
    assert_allclose(draw(difference(layers.Dense(weight), layers.Dense(weight)).rescale(2)), 0, atol=1e-5)


def test_ties_are_by_name_and_opt_in():
    one = tied("w", 2, 3)
    plain, renamed = layers.Dense(pfp.Gaussian(one.mean, one.var)), layers.Dense(Tied(one.mean, one.var, "other"))
    expected = pfp.sample(difference(plain, plain), X, n=100)
    assert expected.std(axis=0).min() > 0.1
    assert_allclose(pfp.sample(difference(layers.Dense(one), renamed), X, n=100), expected)
    assert_allclose(pfp.propagate(difference(layers.Dense(one), renamed), X, "sweep").var, 2 * X**2 @ one.var.T)


@pytest.mark.parametrize("kind", ["dense", "only the bias", "convolution"])
@pytest.mark.parametrize("covariance", ["sweep", "auto"])
def test_the_sweep_is_exact_for_uses_in_parallel(kind, covariance):
    net, x = in_parallel(kind)
    out = pfp.propagate(net, x, covariance)
    assert_matches_draws(out, pfp.sample(net, x, n=40_000))
    assert_within_tolerance(pfp.compile(net, covariance, strategy="pass")(x), out)


def test_uses_in_sequence_are_right_to_first_order():
    layer = layers.Dense(Tied(np.full((1, 1), 2.0), 1e-6, "w"))
    out = pfp.propagate(pfp.Network([layer] * 3, (1,)), [1.0], "sweep")
    assert_allclose(out.var, (3 * 2.0**2) ** 2 * 1e-6, rtol=1e-5)  # the slope of w³ is 3w²


@pytest.mark.parametrize("covariance", ["diagonal", "output", "full", "shared"])
@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_the_other_modes_say_that_they_drop_ties(kind, covariance):
    with pytest.warns(UserWarning, match="each use of a Tied parameter"):
        pfp.propagate(*in_parallel(kind), covariance)


def test_a_hybrid_that_cuts_a_tie_says_so_and_the_default_one_cuts_none():
    bias = Tied([0.0], 0.1, "b")
    steps = [layers.Conv1d(np.ones((1, 1, 1)), bias), layers.Flatten(), layers.Dense(np.ones((1, 1)), bias)]
    net, x = pfp.Network(steps, (1, 1)), np.ones((1, 1, 1))
    with pytest.warns(UserWarning, match="cuts the tie 'b'"):
        pfp.hybrid(net, x, 2)
    assert_allclose(pfp.compile(net, strategy="hybrid", n=1024)(x).var, 2**2 * 0.1, rtol=0.02)


def test_draws_that_exceed_their_memory_are_refused_and_not_untied(monkeypatch):
    monkeypatch.setattr(compact, "MOST_ENTRIES", 50)
    layer = layers.Dense(tied("w", 40, 3))
    with pytest.raises(pfp.PfpError, match="fixed draws"):
        compact.within_budget(difference(layer, layer), 8, 0)


def test_the_draws_of_a_tie_are_stored_once():
    weight = tied("w", 16, 16)
    nets = [pfp.Network([layers.Dense(weight.scaled(1, 1)) for _ in range(uses)], (16,)) for uses in (1, 3)]
    once, thrice = (lower_draws(FixedDraws(net, 8, 0), Options())[0].weight_bytes for net in nets)
    assert thrice == once
    assert compact.entries_of_a_draw(nets[1]) == 16 * 16


def test_a_tie_is_saved(tmp_path):
    net, x = in_parallel("dense")
    pfp.save(net, tmp_path / "tied.safetensors")
    assert_allclose(pfp.sample(pfp.load(tmp_path / "tied.safetensors"), x, n=4), pfp.sample(net, x, n=4))


def test_a_file_of_version_6_keeps_its_tie():
    net = pfp.load(Path(__file__).parents[1] / "stored" / "network-v6.safetensors")
    assert [layer.weight.name for layer in net] == ["w", "w"]
    assert_allclose(pfp.propagate(net, [1.0], "sweep").var, 4**2 * 0.01 + 0.01**2, rtol=1e-6)


def test_pytorch_runs_the_same_sweep_and_training_refuses():
    net, x = in_parallel("dense")
    assert_allclose(pfp.to_torch(net, "sweep")(x).cov.detach(), pfp.propagate(net, x, "sweep").cov, rtol=1e-4)
    with pytest.raises(pfp.PfpError, match="has a Tied"):
        pfp.training.train(net, x, [0, 1], epochs=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.BatchNorm(tied("w", 3)), "convolutions take tied ones"),
        (lambda: type("Mine", (layers.Dense,), {})(tied("w", 3, 3)), "convolutions take tied ones"),
        (lambda: pfp.Network([layers.Dense(tied("w", 2, 3)), layers.Dense(tied("w", 3, 2))], (3,)), "its transpose"),
        (lambda: pfp.diagnose(*in_parallel("dense")), "cannot follow Tied"),
        (lambda: pfp.models.discretize(in_parallel("dense")[0]), "cannot be tied"),
        (lambda: Tied([1.0], [-1.0], "w"), "negative"),
        (lambda: Tied([1.0], [1.0], None), "must be a string"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(pfp.PfpError, match=message):
        make()
