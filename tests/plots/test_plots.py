import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import pfplab as pfp
from pfplab import plots
from pfplab.analysis.speed.methods import METHODS
from pfplab.covariance import COVARIANCES
from pfplab.layers.reductions.maximum import MAX_RULES
from pfplab.plots.tradeoff import Spot, error_by_latency

DRAWS = np.random.default_rng(0).normal([0, 5], [1, 3], size=(20_000, 2))
PROBS = np.array([[0.95, 0.05], [0.65, 0.35], [0.35, 0.65]])
DRAWINGS = {
    "logits": lambda ax: plots.logits([0, 5], [1, 9], DRAWS, ax=ax),
    "probabilities": lambda ax: plots.probabilities({"PFP": PROBS[0], "Sampling": PROBS[1]}, ax=ax),
    "reliability": lambda ax: plots.reliability({"PFP": PROBS, "Sampling": PROBS}, [0, 0, 0], ax=ax),
    "uncertainty": lambda ax: plots.uncertainty({r"$\oops$": {"PFP": [0, 0.1], "Sampling": [1e-3, 2]}}, ax=ax),
    "speed": lambda ax: plots.speed({"PFP": 2e-5, "Sampling": 2e-2}, ax=ax),
}


@pytest.fixture
def ax():
    return plots.figure().axes[0]


@pytest.mark.parametrize("name", DRAWINGS)
def test_a_plot_has_the_methods_colours_and_leaves_no_global_state(name):
    before = mpl.rcParams.copy(), plt.get_fignums()
    fig = plots.figure()
    ax = fig.axes[0]
    assert DRAWINGS[name](ax) is ax
    assert fig._repr_png_().startswith(b"\x89PNG")
    assert ax.get_xlabel()
    used = {to_hex(line.get_color()) for line in ax.lines}
    used |= {to_hex(patch.get_facecolor() if patch.get_fill() else patch.get_edgecolor()) for patch in ax.patches}
    assert used >= {plots.color("PFP"), plots.color("Sampling")}
    assert (mpl.rcParams, plt.get_fignums()) == before


def test_the_true_gaussian_lies_on_its_histogram(ax):
    DRAWINGS["logits"](ax)
    for histogram, curve in zip(ax.patches, ax.lines, strict=True):
        heights, edges, _ = histogram.get_data()
        expected = np.interp((edges[1:] + edges[:-1]) / 2, *curve.get_data())
        np.testing.assert_allclose(heights, expected, atol=4 * 0.88 / np.sqrt(1100))  # draws in the highest bin


def test_evenly_spread_draws_on_a_lattice_make_no_comb(ax):
    draws = np.tile(np.float32(0.3) * np.arange(60, dtype=np.float32), 10)
    plots.logits([9], [27], draws[:, None], ax=ax)
    heights = ax.patches[0].get_data().values
    np.testing.assert_allclose(heights[:-1], heights[0])


def test_logits_without_variance_and_of_many_classes(ax):
    plots.logits(np.arange(30), np.zeros(30), np.tile(np.arange(30), (5, 1)), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [str(k) for k in range(20, 30)]
    assert all(np.isfinite(line.get_xydata()).all() for line in ax.lines)


def test_reliability_draws_each_bin(ax):
    DRAWINGS["reliability"](ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.65, 0.5], [0.95, 1]])


def test_uncertainty_keeps_the_zeros(ax):
    DRAWINGS["uncertainty"](ax)
    heights = ax.patches[0].get_data().values
    assert heights[0] == heights[1:].sum() > 0


def test_speed_states_times_and_ratio(ax):
    DRAWINGS["speed"](ax)
    assert [text.get_text() for text in ax.texts] == ["0.02 ms", "20 ms (1,000×)"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.logits([[0, 5]], [[1, 9]], DRAWS, ax=ax),
        lambda ax: plots.logits([0, 5], [1, -9], DRAWS, ax=ax),
        lambda ax: plots.probabilities({"PFP": PROBS}, ax=ax),
        lambda ax: plots.speed({"PFP": 0}, ax=ax),
    ],
)
def test_bad_arrays_are_refused(draw, ax):
    with pytest.raises(pfp.PfpError):
        draw(ax)


def test_every_mode_has_its_own_marker_and_no_interval_squeezes_them(ax):
    error_by_latency({mode: [Spot(None, 1e-4, 1e-3, 1e-9, 1e-2)] for mode in COVARIANCES}, {}, ax=ax)
    assert (
        len({line.get_marker() for line in ax.lines}) == len({line.get_color() for line in ax.lines}) == len(ax.lines)
    )
    assert ax.get_ylim() == pytest.approx((1e-4, 1.5e-2))


def test_no_two_methods_share_a_colour():
    names = [*(method.label for method in METHODS.values()), *MAX_RULES, "Local Sobol sampling", "Hybrid"]
    names += [mode for mode in COVARIANCES if mode != "auto"] + [f"Mine {i}" for i in range(30)]
    colors = [plots.color(name) for name in names]
    assert len(set(colors)) == len(names)
    assert [plots.color(name) for name in reversed(names)] == colors[::-1]


def test_a_method_keeps_its_colour_whatever_its_place():
    for names in (["Sampling", "Ensemble", "PFP"], ["PFP", "Ensemble"]):
        scores, (left, right) = dict.fromkeys(names, (0, 2, 1)), plots.figure(1, 2).axes
        plots.roc(familiar=scores, unfamiliar=scores, ax=left)
        plots.risk_coverage(PROBS, [0, 0, 0], scores, ax=right)
        for ax in (left, right):
            assert [line.get_color() for line in ax.lines[1:]] == [plots.color(name) for name in names]
