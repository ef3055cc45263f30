"""The panels of `Comparison.plot`."""

import functools
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from pfplab import plots
from pfplab.analysis.comparison import Comparison
from pfplab.analysis.evaluation import Evaluation
from pfplab.checks import as_choice, as_int
from pfplab.errors import InputError
from pfplab.plots.theme import PFP, SAMPLING

Panel = Callable[[Axes], None]


def draw(result: Comparison, kind: str | None, index: int, ax: Axes | None) -> Any:
    """Draw the panels of one kind, or of all."""
    if kind == "reliability" and result.y is None:
        raise InputError("A reliability diagram needs labels. Pass y to compare.")
    if kind is None and ax is not None:
        raise InputError(f"One ax has room for one plot. Choose a kind: {', '.join(result.kinds)}.")
    kinds = result.kinds if kind is None else [as_choice(kind, result.kinds, "kind")]
    panels = [panel for name in kinds for panel in _panels(result, name, index)]
    if ax is not None:
        panels[0](ax)
        return ax
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    fig = plots.figure(-(-len(panels) // columns), columns)
    for unused in fig.axes[len(panels) :]:
        unused.remove()
    last = len(panels) - 1  # it takes the room that is left in its row
    fig.axes[last].set_subplotspec(fig.axes[last].get_gridspec()[last:])  # type: ignore[index]
    for panel, target in zip(panels, fig.axes, strict=True):
        panel(target)
    return fig


def _panels(result: Comparison, kind: str, index: int) -> list[Panel]:
    if kind == "logits":
        return [functools.partial(_logits, name, results, index) for name, results in _data_sets(result).items()]
    single = {"reliability": _reliability, "uncertainty": _uncertainty, "speed": _speed}
    return [functools.partial(single[kind], result)]


def _data_sets(result: Comparison) -> dict[str, dict[str, Evaluation]]:
    named = zip(result.names, (result.familiar, result.unfamiliar), strict=True)
    return {name: results for name, results in named if results}


def _logits(name: str, results: dict[str, Evaluation], index: int, ax: Axes) -> None:
    draws = results[SAMPLING].draws
    assert draws is not None
    if as_int(index, "index", minimum=0) >= draws.shape[1]:
        raise InputError(
            f"index must be below {draws.shape[1]}, the number of {name} examples whose draws were kept, "
            f"but is {index}. Compare a later example on its own."
        )
    logits = results[PFP].logits[index]
    plots.logits(logits.mean, logits.var, draws[:, index], ax=ax)
    ax.set_title(f"Logits of {name} example {index}", parse_math=False)


def _reliability(result: Comparison, ax: Axes) -> None:
    plots.reliability({method: found.prediction.probs for method, found in result.familiar.items()}, result.y, ax=ax)
    ax.set_title(
        f"Reliability on {len(result.familiar[PFP].prediction):,} {result.names[0]} examples", parse_math=False
    )


def _uncertainty(result: Comparison, ax: Axes) -> None:
    information = {
        name: {method: found.prediction.mutual_information for method, found in results.items()}
        for name, results in _data_sets(result).items()
    }
    plots.uncertainty(information, ax=ax).set_title("Uncertainty by data set")


def _speed(result: Comparison, ax: Axes) -> None:
    plots.speed({method: timing.median for method, timing in result.latency.items()}, ax=ax)
    ax.set_title(f"One example: one pass against {result.n:,} draws")
