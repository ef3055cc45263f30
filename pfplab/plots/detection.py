"""How well a score of uncertainty finds unfamiliar inputs and mistakes."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes

from pfplab import metrics
from pfplab.errors import InputError
from pfplab.plots.theme import color, legend, style

_DASHES = ("-", "--", "-.", ":")


def roc(*, familiar: Mapping[str, Any], unfamiliar: Mapping[str, Any], ax: Axes) -> Axes:
    """ROC curves. ``familiar[name]`` and ``unfamiliar[name]`` hold one score for each example.

    A dot marks the first threshold that flags 95% of the unfamiliar examples.
    """
    _check_names(familiar, unfamiliar, "familiar and unfamiliar")
    ax.plot([0, 1], [0, 1], color="0.5", linewidth=1, linestyle=":")
    for name, look in _looks(familiar).items():
        scores = {"familiar": familiar[name], "unfamiliar": unfamiliar[name]}
        false, true, _ = metrics.roc(**scores)
        label = f"{name}, AUROC {metrics.auroc(**scores):.3f}"
        ax.plot(false, true, label=label, marker="o", markersize=4, markevery=[int((true >= 0.95).argmax())], **look)
    limits = (-0.02, 1.02)
    style(ax, xlabel="Familiar flagged (fraction)", ylabel="Unfamiliar flagged (fraction)", xlim=limits, ylim=limits)
    legend(ax, "lower right", columns=1)
    return ax


def risk_coverage(probs: Mapping[str, Any], y: Any, *, ax: Axes, uncertainty: Mapping[str, Any] | None = None) -> Axes:
    """The error rate against the fraction of examples answered. ``probs[name]`` has shape (batch, k).

    Examples are ranked by ``uncertainty[name]``, or without `uncertainty` by their largest probability.
    """
    scores = dict.fromkeys(probs) if uncertainty is None else uncertainty
    _check_names(probs, scores, "probs and uncertainty")
    for name, look in _looks(probs).items():
        curve = metrics.risk_coverage(probs[name], y, scores[name])
        ax.plot(*curve, label=f"{name}, AURC {curve.risk.mean():.3g}", **look)
    style(ax, xlabel="Coverage (fraction answered)", ylabel="Risk (fraction of answers wrong)", xlim=(0, 1.02))
    legend(ax, "upper left", columns=1)
    return ax


def _check_names(first: Any, second: Any, what: str) -> None:
    if not (isinstance(first, Mapping) and isinstance(second, Mapping) and first and first.keys() == second.keys()):
        raise InputError(f'{what} must be dictionaries with the same names, such as {{"PFP": values}}.')


def _looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Dashes tell apart curves that coincide, or whose names share a colour."""
    return {name: {"color": color(name), "linestyle": _DASHES[i % len(_DASHES)]} for i, name in enumerate(names)}
