"""Sampled and propagated logits for a clean, an ambiguous and an unfamiliar example."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pfplab import plots
from pfplab.figures.page import column
from pfplab.figures.study import Study
from pfplab.plots.theme import PFP, SAMPLING, shown_classes

_CANDIDATES = 101
_BINS = 30
_ROW_HEIGHT = 0.88


def compute(study: Study) -> pd.DataFrame:
    """A row for each bin of each logit's histogram, with the logit's moments by both methods.

    The example of each set is the one of median entropy among some candidates, so that it is typical and not chosen.
    """
    rows, n = [], study.pick(2000, 20_000)
    for role in study.roles:
        data = study.data(role, _CANDIDATES)
        candidates = study.predictions(study.net, data.x)[SAMPLING]
        index = int(np.argsort(candidates.entropy, kind="stable")[len(data) // 2])
        x = data.x[index : index + 1]
        passed, draws = study.propagated(study.net, x)[0], study.sampled(study.net, x, n, run=1)[:, 0].astype(float)
        for k in shown_classes(passed.mean):
            counts, edges = np.histogram(draws[:, k], _BINS, np.quantile(draws[:, k], [0.001, 0.999]))
            about = {"model": study.model, "role": role, "data": data.name, "example": index, "draws": n, "class": k}
            moments = {"pfp_mean": float(passed.mean[k]), "pfp_std": float(passed.std[k])}
            moments |= {"sampling_mean": draws[:, k].mean(), "sampling_std": draws[:, k].std(ddof=1)}
            bins = {"left": edges[:-1], "right": edges[1:], "density": counts / n / np.diff(edges)}
            rows.append(pd.DataFrame(about | moments | bins))
    return pd.concat(rows)


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each example, and in it a row for each class."""
    examples = table.groupby("role", sort=False)
    fig = column(1, len(examples), height=3.8, sharex=True)
    z = np.linspace(-3.5, 3.5, 101)
    for ax, (role, example) in zip(fig.axes, examples, strict=True):
        classes = example.groupby("class")
        for row, (_, bins) in enumerate(classes):
            mean, std = bins.iloc[0][["pfp_mean", "pfp_std"]]
            peak = 1 / (std * np.sqrt(2 * np.pi)) if std else bins["density"].max()
            scale = _ROW_HEIGHT / max(peak, bins["density"].max())
            edges, look = [*bins["left"], bins["right"].iloc[-1]], {"color": plots.color(SAMPLING), "alpha": 0.45}
            filled = ax.stairs(bins["density"] * scale - row, edges, baseline=-row, fill=True, **look)
            (line,) = ax.plot(mean + std * z, peak * scale * np.exp(-z * z / 2) - row, color=plots.color(PFP), lw=1.1)
        ax.set_yticks(-np.arange(len(classes)), list(map(str, classes.groups)))
        ax.set_title(f"{str(role).capitalize()}\n{example['data'].iloc[0]}", parse_math=False)
        ax.set_xlabel("Logit (nats)")
    first = table.iloc[0]
    fig.axes[0].set_ylabel("Class (density scaled by row)")
    names = [f"PFP, {first['model']}", f"Sampling, {first['draws']:,} draws"]
    legend = fig.legend([line, filled], names, loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return fig
