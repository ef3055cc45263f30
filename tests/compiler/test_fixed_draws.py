"""Fixed draws and hybrids behind the interface of `compile`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.compiler import lowering
from pfplab.distributions import FullGaussian, KroneckerGaussian
from pfplab.strategies import compact
from pfplab.strategies.fixed import FixedDraws
from tests.support import (
    assert_is_average,
    assert_matches_draws,
    dropout_mlp,
    random_conv,
    random_dense,
    small_cnn,
    with_ending,
)

NET = small_cnn()
X = np.random.default_rng(0).normal(size=(15, *NET.input_shape)).astype(np.float32)
ENDINGS = ["logits", "softmax", "binary", "multilabel", "sigmoid", "regression", "aleatoric"]


def sobol_draws(net, x, n=64, seed=0):
    return pfp.sample(net, x, n, seed, method="sobol", local="dense")


@pytest.fixture(scope="module")
def fast():
    return pfp.compile(NET, strategy="draws")


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_task_has_the_moments_and_the_prediction_of_its_draws(ending):
    net = with_ending(NET, ending)
    model, draws = pfp.compile(net, strategy="draws", n=13, seed=4), sobol_draws(net, X, 13, 4)
    out, expected, values = model(X), pfp.predict(draws), np.asarray(draws)
    assert isinstance(out, pfp.Gaussian) and model.strategy == "draws" and out.shape == values.shape[1:]
    assert_allclose(out.mean, values.mean(axis=0), atol=1e-4)
    assert_allclose(out.var, values.var(axis=0), rtol=1e-3)
    assert_allclose(out.cov[2], np.cov(values[:, 2].T, ddof=0), rtol=1e-3, atol=1e-5)
    names = ("mean", "var", "epistemic_var") if net.head.name == "regression" else ("probs", "mutual_information")
    for found in (model.predict(X), pfp.predict(out), pfp.predict(pickle.loads(pickle.dumps(out)))):
        assert type(found) is type(expected)
        for name in names:
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-3, atol=1e-5)


def test_tiny_uncertainties_keep_their_size_in_float32():
    sure = layers.Dense(pfp.Gaussian([[0.0], [-10], [-15]], 0.5))
    net, x = pfp.Network([sure], (1,)), [[0.01], [1], [3], [-4]]
    found, expected = pfp.compile(net, strategy="draws").predict(x), pfp.predict(sobol_draws(net, x))
    assert_allclose(found.mutual_information, expected.mutual_information, rtol=1e-3)
    assert_allclose(found.entropy, expected.entropy, rtol=1e-3)


def test_an_input_gets_the_same_result_whatever_its_batch_and_whatever_came_before(fast):
    first = fast(X).draws
    fast.predict(X[::-1])
    assert_array_equal(fast(X[7]).draws, first[:, 7:8])
    assert_array_equal(pfp.compile(NET, threads=2, strategy="draws")(np.tile(X, (40, 1, 1, 1))).draws[:, -15:], first)
    assert_array_equal(pickle.loads(pickle.dumps(fast))(X).draws, first)
    assert fast(X[:0]).mean.shape == (0, 3) and len(fast.predict(X[:0])) == 0


def test_selected_examples_keep_their_draws_and_closed_forms_take_the_moments(fast):
    out = fast(X)
    assert_allclose(pfp.predict(out[4:6]).probs, pfp.predict(out).probs[4:6])
    assert_allclose(pfp.predict(out[4]).probs, pfp.predict(out).probs[4:5])
    assert_array_equal(out[:, 1].mean, out.mean[:, 1])
    plain = pfp.Gaussian(out.mean, out.var, out.cov)
    assert_allclose(pfp.predict(out, link="pairwise").probs, pfp.predict(plain, link="pairwise").probs)


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("float16", 1e-2)])
def test_types_and_layouts(dtype, error):
    out = pfp.compile(NET, dtype=dtype, layout="NHWC", strategy="draws")(X.transpose(0, 2, 3, 1))
    assert out.mean.dtype == ("float64" if dtype == "float64" else "float32")
    assert_allclose(out.draws, sobol_draws(NET, X), atol=error * np.abs(out.draws).max())


def test_what_comes_before_the_noise_runs_once_and_shared_weights_are_stored_once():
    fixed = small_cnn().map_parameters(lambda _, __, parameter: parameter.mean)
    net = pfp.Network([*fixed[:-1], layers.Dropout(0.5), fixed[-1]], NET.input_shape)
    few, many = (pfp.compile(net, strategy="draws", n=n)._program for n in (16, 64))
    repeated = {call.label for i in many.loop.segments for call in many.segments[i]}
    assert "1 Conv2d" in many.labels and repeated <= {"7 Dropout", "8 Dense"}
    assert many.weight_bytes - few.weight_bytes == 48 * 64  # a cache line for each mask
    assert set(pfp.compile(net, strategy="draws").layer_seconds(X)) == set(many.labels)


def test_large_draws_are_laid_out_in_blocks_and_in_compact_form(monkeypatch):
    rng = np.random.default_rng(0)
    chain = [random_conv(rng, (8, 2, 3, 3)), layers.ReLU(), layers.Dropout(0.2), layers.Flatten()]
    net = pfp.Network([*chain, random_dense(rng, 96, 3, "discrete")], NET.input_shape)
    whole = pfp.compile(net, strategy="draws", n=65)
    monkeypatch.setattr(lowering, "_BLOCK_ENTRIES", 16 * compact.entries_of_a_draw(net))
    assert_array_equal(pfp.compile(net, strategy="draws", n=65)(X).draws, whole(X).draws)
    monkeypatch.setattr(compact, "MOST_ENTRIES", 65 * 130)
    small = pfp.compile(net, strategy="draws", n=65)
    assert small._program.weight_bytes < whole._program.weight_bytes / 3
    assert_allclose(small(X).draws, FixedDraws(net, 65, 0)(X), atol=1e-4)


@pytest.mark.parametrize("correlated", [False, True])
def test_draws_that_are_asked_for_draw_a_gaussian_input_too(correlated):
    net, cov = pfp.Network([layers.Dense([[1.0, 2], [3, -1]])], (2,)), np.array([[[1, 0.8], [0.8, 1]]])
    x = pfp.Gaussian([[1.0, -1]], 1.0, cov if correlated else None)
    assert_matches_draws(pfp.propagate(net, x), pfp.compile(net, strategy="draws", n=2048)(x).draws)


def test_a_hybrid_of_an_unadapted_network_samples_its_dense_layers():
    model = pfp.compile(NET, strategy="hybrid", n=32)
    expected = pfp.hybrid(NET, X, 5, covariance="diagonal", n=32)
    assert model.strategy == "hybrid" and "hybrid with 32 fixed draws" in repr(model)
    assert_allclose(model(X).draws, expected, atol=1e-4)


def test_nothing_needs_to_be_random_and_no_task_is_needed():
    net = pfp.Network(NET.layers[:3], NET.input_shape).map_parameters(lambda _, __, parameter: parameter.mean)
    out = pfp.compile(net, strategy="draws", n=2)(X)
    assert_allclose(out.mean, pfp.propagate(net, X).mean, atol=1e-5)
    assert out.cov is None and not out.var.any()


def test_bad_inputs_and_overflow_are_told_apart():
    model = pfp.compile(dropout_mlp(), strategy="draws")
    for value, cause in ((np.nan, "NaN"), (3e38, "overflowed")):
        with pytest.raises(pfp.PfpError, match=cause):
            model(np.full((2, *model.net.input_shape), value, np.float32))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_part_of_the_result_keeps_its_task(ending):
    out = pfp.compile(with_ending(NET, ending), strategy="draws", n=13, seed=4)(X)
    whole, name = pfp.predict(out), "mean" if ending in ("regression", "aleatoric") else "probs"
    for index in (np.s_[1:3], np.s_[1:3, :], np.s_[[1, 2], ...]):
        assert_allclose(getattr(pfp.predict(out[index]), name), getattr(whole, name)[1:3], rtol=1e-6)
    assert_allclose(out[:, 0].var, out.var[:, 0], rtol=1e-6)


def test_edited_moments_are_not_ignored(fast):
    out = fast(X)
    assert out.cov is not None and pfp.predict(out).probs.shape == out.mean.shape
    out.mean[:, 0] += 5
    with pytest.raises(pfp.PfpError, match="its mean has been edited"):
        pfp.predict(out)


def test_large_draws_are_held_once(monkeypatch):
    monkeypatch.setattr("pfplab.compiler.model._LARGE_DRAWS", 0)
    model = pfp.compile(NET, strategy="draws")
    assert_allclose(model.predict(X).probs, pfp.predict(sobol_draws(NET, X)).probs, atol=1e-5)
    assert len(model._passes) == 1


def test_a_hybrid_of_a_network_without_dense_layers_samples_all_of_it():
    pooled = [random_conv(np.random.default_rng(0), (3, 2, 3, 3)), layers.GlobalAvgPool2d(), layers.Flatten()]
    net = pfp.Network(pooled, NET.input_shape)
    assert_allclose(pfp.compile(net, strategy="hybrid")(X).draws, sobol_draws(net, X), atol=1e-4)


def test_large_kronecker_weights_have_their_outputs_drawn(monkeypatch):
    monkeypatch.setattr(compact, "MOST_ENTRIES", 4096 * 8)
    rng = np.random.default_rng(0)
    weight = KroneckerGaussian(*(rng.normal(size=shape) for shape in ((3, 5), (3, 3), (5, 5))), rng.random((3, 5)))
    net = pfp.Network([layers.Dense(weight, FullGaussian(np.ones(3), rng.normal(size=(2, 3))))], (5,))
    x = rng.normal(size=(1, 5))
    exact = pfp.propagate(net, x)
    offsets = pfp.compile(net, strategy="draws", n=4096)(x).draws[:, 0] - exact.mean
    assert_is_average(np.zeros(3), offsets)
    assert_is_average(exact.cov[0], offsets[:, :, None] * offsets[:, None])
