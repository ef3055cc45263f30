import numpy as np
import pytest

import pfplab as pfp
from pfplab import plots

PROBS = [[0.95, 0.05], [0.62, 0.38], [0.32, 0.68], [0.66, 0.34]]


@pytest.fixture
def ax():
    return plots.figure().axes[0]


def test_roc_draws_the_curve_and_marks_where_it_reaches_95_percent(ax):
    curve = plots.roc(familiar={"A": [0, 2]}, unfamiliar={"A": [1, 3]}, ax=ax).lines[-1]
    np.testing.assert_array_equal(curve.get_data(), [[0, 0, 0.5, 0.5, 1], [0, 0.5, 0.5, 1, 1]])
    assert (curve.get_label(), curve.get_markevery()) == ("A, AUROC 0.750", [3])


def test_risk_follows_confidence_or_the_given_score(ax):
    plots.risk_coverage({"A": PROBS}, [0] * 4, ax=ax)
    plots.risk_coverage({"A": PROBS}, [0] * 4, ax=ax, uncertainty={"A": [1, 2, 0, 3]})
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], 1 / np.array([[np.inf, 2, 3, 4], [1, 2, 3, 4]]))


@pytest.mark.parametrize(("binning", "counts"), [("equal-width", [4]), ("equal-mass", [2, 2])])
def test_counts_stand_beneath_their_points(binning, counts):
    above, below = plots.figure(2).axes
    plots.reliability({"A": PROBS}, [0] * 4, ax=above, bins=2, binning=binning)
    plots.bin_counts({"A": PROBS}, [0] * 4, ax=below, bins=2, binning=binning)
    np.testing.assert_array_equal(below.lines[0].get_data(), [above.lines[-1].get_xdata(), counts])


@pytest.mark.parametrize("scores", [{"B": [0, 1, 2, 3]}, [0, 1, 2, 3], {}])
def test_names_must_match(ax, scores):
    with pytest.raises(pfp.PfpError, match="same names"):
        plots.roc(familiar={"A": [0]}, unfamiliar=scores, ax=ax)
    with pytest.raises(pfp.PfpError, match="same names"):
        plots.risk_coverage({"A": PROBS}, [0] * 4, ax=ax, uncertainty=scores)
