"""The panels of `RegressionComparison.plot`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pfplab import plots
from pfplab.analysis.regression import RegressionComparison
from pfplab.checks import as_choice
from pfplab.errors import InputError
from pfplab.plots.theme import PFP, SAMPLING, SERIES_COLORS, legend
from pfplab.regression import as_target


def draw(result: RegressionComparison, kind: str | None, target: int, ax: Axes | None) -> Any:
    """Draw the panel of one kind, or of all."""
    if kind == "calibration" and result.y is None:
        raise InputError("Interval calibration needs the targets. Pass y to compare.")
    if kind is None and ax is not None:
        raise InputError(f"One ax has room for one plot. Choose a kind: {', '.join(result.kinds)}.")
    kinds = result.kinds if kind is None else [as_choice(kind, result.kinds, "kind")]
    target = as_target(target, result.familiar[PFP].mean.shape[1])
    axes = [ax] if ax is not None else (plots.figure(2, 2) if len(kinds) == 4 else plots.figure(1, len(kinds))).axes
    panels = {"fit": _fit, "calibration": _calibration, "uncertainty": _uncertainty, "speed": _speed}
    for name, panel in zip(kinds, axes, strict=True):
        panels[name](result, target, panel)
    return axes[0].figure if ax is None else ax


def _fit(result: RegressionComparison, target: int, ax: Axes) -> None:
    plots.fit(result.familiar[PFP], result.x if result.x[0].size == 1 else None, result.y, target=target, ax=ax)
    ax.set_title(f"One pass on {len(result.x):,} {result.names[0]} examples", parse_math=False)


def _calibration(result: RegressionComparison, _: int, ax: Axes) -> None:
    plots.interval_calibration(result.familiar, result.y, ax=ax).set_title("Interval calibration")


def _uncertainty(result: RegressionComparison, target: int, ax: Axes) -> None:
    series = [(f"Epistemic, {result.names[0]}", result.familiar, "epistemic_var")]
    series += [("Aleatoric", result.familiar, "aleatoric_var")]
    series += [(f"Epistemic, {result.names[1]}", result.unfamiliar, "epistemic_var")] if result.unfamiliar else []
    for (label, found, field), color in zip(series, SERIES_COLORS, strict=False):
        sampled, passed = (np.sqrt(getattr(found[method], field)[:, target]) for method in (SAMPLING, PFP))
        ax.plot(sampled, passed, ".", markersize=4, alpha=0.6, color=color, label=label)
    limits = (0, 1.05 * max(ax.dataLim.x1, ax.dataLim.y1))
    ax.plot(limits, limits, color="0.5", linewidth=1, linestyle="--", zorder=1)
    plots.style(ax, xlabel="Standard deviation by sampling", ylabel="By one pass", xlim=limits, ylim=limits)
    ax.set_title("Both kinds of uncertainty")
    legend(ax, "upper left", columns=1)


def _speed(result: RegressionComparison, _: int, ax: Axes) -> None:
    plots.speed({method: timing.median for method, timing in result.latency.items()}, ax=ax)
    ax.set_title(f"One example: one pass against {result.n:,} draws")
