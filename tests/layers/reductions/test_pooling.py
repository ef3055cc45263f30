import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import ndtr

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session
from pfplab.layers.reductions.maximum import MAX_RULES
from tests.layers.examples import avg_pool, max_pool
from tests.support import alone, assert_within_tolerance, filled, known, on_both_paths, random_gaussian, run_compiled

every_rule = pytest.mark.parametrize("rule", MAX_RULES)


def pooled(run, mean, var, rule="clark"):
    """The mean and variance of one window over the whole of a small image."""
    x = pfp.Gaussian(mean, var)[None, None]
    out = run(alone(layers.MaxPool2d(x.shape[2:], rule=rule), x), x)
    return out.mean.item(), out.var.item()


@on_both_paths
def test_maximum_known_values(run):
    assert pooled(run, [[-5, -6]], 1)[1] == pytest.approx(0.761, abs=1e-3)
    assert pooled(run, np.zeros((2, 2)), 1) == known(run, 1.030010, 0.464701)
    assert pooled(run, np.zeros((2, 2)), 0) == (0, 0)
    assert pooled(run, np.full((2, 2), 1000), 0.01) == pytest.approx((1000.103, 0.004647), rel=1e-4)


@on_both_paths
@pytest.mark.parametrize(
    ("layer", "size", "expected"),
    [
        (layers.MaxPool2d((1, 2)), (2, 4), [[1, 3], [5, 7]]),
        (layers.MaxPool2d(2, ceil_mode=True), (3, 3), [[4, 5], [7, 8]]),
        (layers.MaxPool2d(2, dilation=2), (3, 3), [[8]]),
        (layers.MaxPool2d((1, 2), padding=(0, 1), ceil_mode=True), (1, 5), [[0, 2, 4]]),
    ],
    ids=["rectangular", "ceil-mode", "dilation", "no-window-starts-in-the-padding"],
)
def test_pooling_of_a_count(run, layer, size, expected):
    x = pfp.Gaussian(np.arange(math.prod(size)).reshape(1, 1, *size), 0)
    out = run(alone(layer, x), x)
    assert out.mean[0, 0].tolist() == expected
    assert not out.var.any()


@on_both_paths
def test_known_values_of_the_other_rules(run):
    assert pooled(run, np.zeros((2, 2)), 1, "exact") == known(run, 1.029375, 0.491715)
    assert pooled(run, np.full((2, 2), 1000), 0.01, "exact") == pytest.approx((1000.103, 0.00491715), rel=1e-4)
    assert pooled(run, np.zeros((2, 2)), 1, "shekhovtsov-flach") == pytest.approx((1.240, 0.361), abs=5e-4)
    assert pooled(run, [[0, 2], [2, 1]], [[1, 2], [3, 4]], "largest-mean") == (2, 2)


@on_both_paths
@every_rule
def test_ties_without_variance(run, rule):
    assert pooled(run, np.zeros((2, 2)), 0, rule) == (0, 0)
    assert pooled(run, [[3, -1], [3, 3]], 0, rule) == (3, 0)


@on_both_paths
@pytest.mark.parametrize(("counted", "expected"), [(True, (4 / 9, 4 / 81)), (False, (1, 1 / 4))])
def test_average_known_values(run, counted, expected):
    x = filled((1, 1, 2, 2), 1, 1)
    out = run(alone(layers.AvgPool2d(3, padding=1, count_include_pad=counted), x), x)
    assert (out.mean.item(), out.var.item()) == pytest.approx(expected)


@on_both_paths
@every_rule
def test_padding_never_wins(run, rule):
    x = pfp.Gaussian([[[[0, -0.1], [-1e30, 3]]]], 0.01)
    out = run(alone(layers.MaxPool2d(2, padding=1, rule=rule), x), x)
    quadrature = 1e-5 if rule == "exact" else 0  # in standard deviations
    assert_allclose(out.mean, x.mean, rtol=1e-6, atol=0.1 * quadrature)
    assert_allclose(out.var, x.var, rtol=1e-6 + quadrature)


@pytest.mark.parametrize(
    ("means", "variances"), [((0, 0), (1, 1)), ((1, -1), (0.01, 9)), ((-5, -6), (1, 1)), ((2, 2), (4, 0.25))]
)
def test_maximum_of_two_matches_quadrature(means, variances):
    stds = np.sqrt(variances)

    def density(y):
        z = (y - np.array(means)) / stds
        return np.sum(np.exp(-z * z / 2) / stds * ndtr(z[::-1])) / math.sqrt(2 * math.pi)

    def average(function):
        return quad(lambda y: function(y) * density(y), -40, 40, points=[*means, 0.5, 1.5], limit=200)[0]

    mean = average(lambda y: y)
    assert_allclose(pooled(pfp.propagate, [means], [variances]), (mean, average(lambda y: (y - mean) ** 2)), rtol=1e-7)


def test_the_fold_is_a_tree_over_columns_and_then_rows():
    def merge(first, second):
        return pooled(pfp.propagate, [[first[0], second[0]]], [[first[1], second[1]]])

    x = random_gaussian(np.random.default_rng(0), (2, 5))
    cells = np.stack([x.mean, x.var], axis=-1).astype(float)
    rows = [merge(merge(merge(a, b), merge(c, d)), e) for a, b, c, d, e in cells]
    assert_allclose(pooled(pfp.propagate, x.mean, x.var), merge(*rows), rtol=1e-12)


def test_the_sequence_runs_row_by_row():
    x = random_gaussian(np.random.default_rng(0), (2, 3))
    so_far, *rest = zip(x.mean.astype(float).flat, x.var.astype(float).flat, strict=True)
    for mean, var in rest:
        so_far = pooled(pfp.propagate, [[so_far[0], mean]], [[so_far[1], var]])
    assert_allclose(pooled(pfp.propagate, x.mean, x.var, "clark-sequential"), so_far, rtol=1e-12)


@every_rule
def test_a_certain_input_far_above_the_rest_passes_unchanged(rule):
    assert pooled(pfp.propagate, [[100, 0], [0, 0]], [[0, 1], [1, 1]], rule) == (100, 0)


@every_rule
def test_compiled_rule_holds_when_variances_differ_widely_or_vanish(rule):
    rng, shape = np.random.default_rng(0), (200, 2, 4, 5)
    std = 10 ** rng.uniform(-4, 2, shape)
    mean, var = 3 * std * rng.normal(size=shape) * rng.integers(2, size=shape), std**2 * (rng.random(shape) < 0.8)
    x = pfp.Gaussian(mean.astype(np.float32), var.astype(np.float32))
    net = alone(layers.MaxPool2d((2, 3), 2, padding=1, rule=rule), x)
    widest = pfp.propagate(net, x.var).mean
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x), widest)


@st.composite
def axes(draw):
    """The input's length, kernel_size, stride, padding and dilation along one axis."""
    kernel = draw(st.integers(1, 4))
    limits = [(1, 9), (kernel, kernel), (1, 4), (0, kernel // 2), (1, 3)]
    return [draw(st.integers(*limit)) for limit in limits]


@settings(max_examples=200)
@given(rows=axes(), columns=axes(), ceil_mode=st.booleans(), rule=st.sampled_from(list(MAX_RULES)))
def test_pooling_follows_pytorch_in_any_geometry(rows, columns, ceil_mode, rule):
    size, kernel, stride, padding, dilation = zip(rows, columns, strict=True)
    geometry = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    example = max_pool(size, rule=rule, ceil_mode=ceil_mode, **geometry)
    x = np.random.default_rng(0).normal(-3, 1, (2, 2, *size))
    try:
        expected = example.run_twin(x)
    except RuntimeError:
        expected = np.nan
    if not np.isfinite(expected).all():  # PyTorch refuses, or has a window of nothing but padding
        with pytest.raises(pfp.PfpError):
            alone(example.layer, x)
        return
    net = alone(example.layer, x)
    assert np.array_equal(pfp.sample(net, x, n=1)[0], expected)
    out = pfp.propagate(net, pfp.Gaussian(x, 1e-20))
    assert_allclose(out.mean, expected, atol=1e-9)
    assert_allclose(out.var, 1e-20, rtol=1e-6)


@settings(max_examples=100)
@given(rows=axes(), columns=axes(), ceil_mode=st.booleans(), counted=st.booleans())
def test_average_follows_pytorch_in_any_geometry(rows, columns, ceil_mode, counted):
    size, kernel, stride, padding, _ = zip(rows, columns, strict=True)
    geometry = {"kernel_size": kernel, "stride": stride, "padding": padding}
    example = avg_pool(size, ceil_mode=ceil_mode, count_include_pad=counted, **geometry)
    x = random_gaussian(np.random.default_rng(0), (1, 1, *size))
    try:
        shares = example.run_twin(np.eye(math.prod(size)).reshape(-1, 1, *size))  # of each cell in each output
    except RuntimeError:
        with pytest.raises(pfp.PfpError):
            alone(example.layer, x)
        return
    net = alone(example.layer, x)
    out = pfp.propagate(net, x)
    assert_allclose(out.mean, example.run_twin(x.mean), atol=1e-12)
    assert_allclose(out.var[0], np.tensordot(x.var.ravel(), shares**2, 1))
    assert_allclose(onnx_session(net)(x.mean), out.mean, atol=1e-6)


def test_a_window_of_nothing_but_padding_is_refused():
    with pytest.raises(pfp.PfpError, match="nothing but padding"):
        alone(layers.MaxPool2d(2, padding=1, dilation=3), filled((1, 1, 2, 2), 0, 1))


def test_an_unknown_rule_is_refused_with_the_known_ones():
    with pytest.raises(pfp.PfpError, match="rule must be one of 'clark', 'clark-sequential'"):
        layers.MaxPool2d(2, rule="Clark")


def test_a_file_that_names_no_rule_gets_clarks():
    path = Path(__file__).parents[2] / "stored" / "network-v1.safetensors"
    assert b"rule" not in path.read_bytes()
    assert [layer.rule for layer in pfp.load(path) if isinstance(layer, layers.MaxPool2d)] == ["clark"]
