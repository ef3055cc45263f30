"""Embeddings: the noise that equal indices share, invalid indices, and the tools that make their own inputs."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.adapting.examples import perturbed_copies
from pfplab.analysis.speed.inputs import examples
from pfplab.covariance.auto import reach_of
from pfplab.network import as_inputs, indices_of
from pfplab.network.synthetic import synthetic_inputs
from pfplab.strategies.fixed import FixedDraws
from pfplab.widgets.explorer.edits import Edit, apply
from pfplab.widgets.explorer.inputs import Inputs
from tests.support import assert_matches_draws, assert_within_tolerance, random_dense, random_gaussian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TOKENS = np.array([[1, 1, 1, 1], [0, 2, 0, 1], [0, 1, 2, 3]])


def text_model(rows=4):
    rng = np.random.default_rng(0)
    last = random_dense(rng, 12, 2, "deterministic", "absent")
    return pfp.Network([layers.Embedding(random_gaussian(rng, (rows, 3))), layers.Flatten(), last], (4,))


def table_model():
    """Two numbers, and two categories that share a table. The first counts from 1."""
    rng = np.random.default_rng(0)
    table = [layers.Normalize([1, -3], 1), layers.Embedding(random_gaussian(rng, (7, 2))), layers.Flatten()]
    features = layers.Concat([[layers.Slice(np.s_[:, :2])], [layers.Slice(np.s_[:, 2:]), *table]])
    net = pfp.Network([features, random_dense(rng, 6, 5), layers.ReLU(), random_dense(rng, 5, 3)], (4,))
    return net.with_names(features=["age", "pay", "town", "job"])


def test_the_sweep_is_exact_for_repeated_tokens():
    net = text_model()
    matrix = net[2].weight.reshape(2, 4, 3)
    by_row = np.einsum("btv,otd->bovd", np.eye(4)[TOKENS], matrix)
    expected = np.einsum("bovd,vd,bpvd->bop", by_row, net[0].weight.var, by_row)
    for covariance in ("sweep", "auto"):
        assert_allclose(pfp.propagate(net, TOKENS, covariance).cov, expected, rtol=1e-6)
    assert_allclose(pfp.to_torch(net)(TOKENS).cov.detach(), expected, rtol=1e-4)
    assert_within_tolerance(pfp.compile(net, strategy="pass")(TOKENS), pfp.propagate(net, TOKENS))


@pytest.mark.parametrize("local", [False, "dense"])
def test_a_repeated_token_has_one_draw(local):
    net = text_model()
    rows = pfp.sample(net.with_layers(net[:1]), TOKENS, n=3, local=local)
    assert np.array_equal(
        (rows[:, :, :, None] == rows[:, :, None]).all(axis=(0, 4)), TOKENS[..., None] == TOKENS[:, None]
    )
    assert_matches_draws(pfp.propagate(net, TOKENS, "sweep"), pfp.sample(net, TOKENS, n=10_000, local=local))
    assert_allclose(
        pfp.compile_sampler(net, local=local)(TOKENS, n=5), pfp.sample(net, TOKENS, 5, local=local), atol=1e-5
    )


def test_a_large_vocabulary_costs_no_work_and_no_draws():
    small, large = (pfp.compile(text_model(rows), strategy="draws") for rows in (4, 200_000))
    assert large._program.work == small._program.work
    assert large._program.weight_bytes < 1.01 * 2 * 200_000 * 3 * 4
    x = TOKENS * 66_666
    assert_allclose(large(x).draws, FixedDraws(large.net, 64, 0)(x), atol=1e-5)


def test_the_default_sweep_expects_padding_in_a_large_vocabulary():
    weight = random_gaussian(np.random.default_rng(0), (10_000, 3))
    assert reach_of(pfp.Network([layers.Embedding(weight), layers.Reduce("mean", 1)], (8,)), False).start == 0


@pytest.fixture(scope="module")
def runs():
    net = table_model()
    passed, drawn = (pfp.compile(net, strategy=strategy) for strategy in ("pass", "draws"))
    return [
        *(passed, drawn, drawn.predict, pfp.compile_sampler(net)),
        lambda x: pfp.propagate(net, x),
        lambda x: pfp.sample(net, x, n=2),
        lambda x: pfp.training.train(net, x, [0] * x.shape[0], epochs=1),
    ]


@pytest.mark.parametrize("index", [0, 8, 1.5, -3e38, 2.0**31 + 1])
@pytest.mark.parametrize("count", [1, 30])
def test_an_invalid_index_is_named(runs, index, count):
    x = np.ones((count, 4), np.float32)
    x[-1, 2] = index
    for run in runs:
        with pytest.raises(pfp.PfpError, match=rf"at \({count - 1}, 2\), the feature 'town'.*whole number from 1 to 7"):
            run(x)
    with pytest.raises(pfp.PfpError, match="whole numbers from 0 to 6"):
        pfp.to_torch(table_model())(torch.tensor(x))
    assert np.isfinite(runs[0](np.ones_like(x)).mean).all()


def test_only_real_entries_may_have_a_variance(runs):
    for run in runs:
        with pytest.raises(pfp.PfpError, match=r"variance at \(0, 3\), the feature 'job'"):
            run(pfp.Gaussian(np.ones((1, 4)), [[1, 1, 0, 1e-20]]))
    net, x = table_model(), pfp.Gaussian(np.ones((1, 4)), [[1, 1, 0, 0]])
    first = net.with_layers(net[:2])
    assert_matches_draws(pfp.propagate(first, x), pfp.sample(first, x, n=10_000))


def test_computed_indices_are_checked_in_the_pass():
    table = layers.Embedding(np.eye(3))
    doubled, dropped = (pfp.Network([first, table], (2,)) for first in (layers.Scale(2), layers.Dropout(0.5)))
    assert indices_of(doubled).computed == (table,)
    assert np.array_equal(pfp.propagate(doubled, [0.5, 1]).mean, [np.eye(3)[1:]])
    for run in (lambda x: pfp.propagate(doubled, x), pfp.compile_twin(doubled)):
        with pytest.raises(pfp.PfpError, match=r"Embedding.*whole number"):
            run(np.array([0.5, 1.5]))
    with pytest.raises(pfp.PfpError, match="has a variance"):
        pfp.propagate(dropped, [0, 1])


def test_a_table_that_float32_cannot_number_is_refused():
    with pytest.raises(pfp.PfpError, match="float32 can number only 16,777,216"):
        layers.Embedding(np.zeros((2**24 + 1, 1), np.float32))


def test_made_and_perturbed_inputs_have_valid_indices():
    net = table_model()
    made = synthetic_inputs(net, 64)
    assert {*made["strong noise"][:, 2]} == {*range(1, 8)}
    for x in (*made.values(), *perturbed_copies(net, made["standard noise"], 0).values(), examples(net, None, 5)):
        as_inputs(x, net)
    assert pfp.check_layer(text_model()[0], (3,), n=1000, progress=False).passed


def test_the_explorers_edits_leave_indices_alone():
    inputs = Inputs(table_model(), None, None, 0, classify=None)
    edit = Edit(inputs.first, noise=0.5, blend=0.3, partner=inputs.first, partner_index=1)
    x, lines = apply(inputs, edit, "given[{1}]".format)
    assert (x == inputs.first.x[0]).tolist() == [False, False, True, True]
    exec("\n".join(lines), found := {"np": np, "pfp": pfp, "given": inputs.first.x})
    assert np.array_equal(found["x"], x)


def test_training_fits_the_rows_that_it_sees():
    net, x = text_model(5), np.repeat([[0], [1]], 4, axis=1).repeat(16, axis=0)
    trained = pfp.training.train(net, x, x[:, 0], epochs=40, learning_rate=0.05, progress=False).network
    assert np.array_equal(pfp.propagate(trained, x).mean.argmax(axis=1), x[:, 0])


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["pass", "draws"])
def test_an_export_tests_itself_and_refuses_an_invalid_index(strategy, tmp_path):
    folder = pfp.export(table_model(), tmp_path / "export", strategy=strategy)
    subprocess.run("make && ./selftest", shell=True, cwd=folder, check=True, capture_output=True)
    code = "from pfp_model import Model; Model().predict([0, 0, 1, 0]); print('ran'); Model().predict([0, 0, 1, 1e30])"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=False)
    assert done.stdout == "ran\n"
    assert "An index of an embedding is out of range" in done.stderr
