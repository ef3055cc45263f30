import numpy as np
import pytest

import pfplab as pfp
from pfplab import plots

PROBS = np.array([[0.95, 0.05], [0.65, 0.35], [0.35, 0.65]])


def test_roc_draws_the_curve_and_states_its_area():
    ax = plots.roc(familiar={"Score": [0, 2]}, unfamiliar={"Score": [1, 3]}, ax=plots.figure().axes[0])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0, 0], [0, 0.5], [0.5, 0.5], [0.5, 1], [1, 1]])
    assert ax.lines[1].get_label() == "Score, AUROC 0.750"


def test_risk_rises_when_the_mistake_is_answered():
    ax = plots.risk_coverage(PROBS, [0, 0, 0], {r"$\oops$": [0, 2, 1]}, ax=plots.figure().axes[0])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[1 / 3, 0], [2 / 3, 1 / 2], [1, 1 / 3]])
    assert ax.figure._repr_png_().startswith(b"\x89PNG")


def test_bin_counts():
    ax = plots.bin_counts({"PFP": PROBS}, [0, 0, 0], ax=plots.figure().axes[0])
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.65, 2], [0.95, 1]])


@pytest.mark.parametrize("familiar", [{"Other": [0]}, [0], {}])
def test_unnamed_or_unmatched_scores_are_refused(familiar):
    with pytest.raises(pfp.PfpError):
        plots.roc(familiar=familiar, unfamiliar={"Score": [1]}, ax=plots.figure().axes[0])
