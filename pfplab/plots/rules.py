"""Moment rules against sampling: at one input, and over the (mean, variance) plane."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from pfplab.checks import as_array, as_floats
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.plots.theme import SAMPLING, color, legend, style

_BINS = 60
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), ":")


def rule_histogram(rules: Mapping[str, Gaussian], draws: Any, *, ax: Axes) -> Axes:
    """The Gaussians that rules give for one output, over the histogram of its draws.

    The legend gives each mean and variance. A point mass, such as ReLU's at zero, is cut off and
    labelled with its bar's share of the draws.

    Parameters
    ----------
    rules : mapping of str to Gaussian
        Each has one entry.
    draws : array_like
    ax : Axes
    """
    draws = as_array(draws, "The array of draws").astype(np.float64)
    if not draws.size or draws.size != max(draws.shape, default=1):
        raise InputError(f"The plot takes the draws of one output, but their shape is {draws.shape}.")
    if not all(isinstance(rule, Gaussian) and rule.mean.size == 1 for rule in rules.values()):
        raise InputError("The plot takes a Gaussian of one entry for each rule.")
    curves = {name: (rule.mean.item(), rule.std.item()) for name, rule in rules.items()}
    ends = [*np.quantile(draws, [0.001, 0.999]), *(m + z * s for m, s in curves.values() for z in (-3, 3))]
    low, high = min(ends), max(ends)
    margin = 0.03 * (high - low) if high - low > 1e-9 * max(abs(low), abs(high)) else max(0.5, abs(low) / 10)
    low, high = low - margin, high + margin
    counts, edges = np.histogram(draws, _BINS + 1, (low, high))
    density = counts / draws.size / np.diff(edges)
    label = _label(SAMPLING, draws.mean(), draws.var())
    ax.stairs(density, edges, fill=True, alpha=0.45, color=color(SAMPLING), label=label)

    peaks = [1 / (std * np.sqrt(2 * np.pi)) for _, std in curves.values() if std > (high - low) / 200]
    top = max([np.sort(density)[-3], *peaks]) or density.max()
    z = np.linspace(-4, 4, 201)
    for (name, (mean, std)), dashes in zip(curves.items(), itertools.cycle(_DASHES)):
        height = min(1 / (std * np.sqrt(2 * np.pi)), top) if std else top
        label = _label(name, mean, std**2)
        ax.plot(mean + std * z, height * np.exp(-z * z / 2), color=color(name), ls=dashes, lw=1.6, label=label)
    _cut_off(ax, edges, density, 1.08 * top)
    style(ax, xlim=(low, high), ylim=(0, top * (1.35 + 0.07 * len(curves))), xlabel="Output", ylabel="Density")
    legend(ax, columns=1)
    return ax


def error_map(means: Any, variances: Any, error: Any, *, ax: Axes, noise: Any = 0.0) -> Axes:
    """An error over a grid of input means and variances, with a colour bar.

    Parameters
    ----------
    means, variances : array_like
        The grid, in rising order. Column j lies at x = j and row i at y = i.
    error : array_like of shape (len(variances), len(means))
        Rule minus truth. NaN is drawn black.
    ax : Axes
    noise : array_like
        Errors no larger than this are drawn as zero.
    """
    means, variances, error = as_array(means, "means"), as_array(variances, "variances"), as_floats(error, "error")
    if error.shape != (*variances.shape, *means.shape) or error.ndim != 2 or not error.size:
        raise InputError(
            f"The error must have a row for each of {variances.size} variances and a column for each of "
            f"{means.size} means, but has shape {error.shape}."
        )
    shown = np.ma.masked_invalid(np.where(np.abs(error) <= noise, 0, error))
    limit = np.abs(shown.filled(0)).max()
    colors = sns.color_palette("vlag", as_cmap=True).with_extremes(bad="black")
    scale = limit or np.max(noise) or 1
    image = ax.imshow(shown, colors, vmin=-scale, vmax=scale, origin="lower", aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="Rule - sampling").ax.tick_params(labelsize=9)
    if not limit and not np.ma.is_masked(shown):
        ax.text(0.5, 0.8, "Within the noise everywhere", transform=ax.transAxes, ha="center", color="0.4")
    for axis, values, most in ((ax.xaxis, means, 5), (ax.yaxis, variances, 10)):
        ticks = np.arange(0, len(values), max(1, -(-(len(values) - 1) // (most - 1))))
        axis.set_ticks(ticks, [f"{value:.3g}" for value in values[ticks]])
    style(ax, xlabel="Input mean", ylabel="Input variance").grid(False)
    return ax


def _label(name: str, mean: float, var: float) -> str:
    return f"{name}: mean {mean:.3g}, variance {var:.3g}"


def _cut_off(ax: Axes, edges: np.ndarray, density: np.ndarray, height: float) -> None:
    """Shorten the bars above `height`, and write their share of the draws over them."""
    ax.patches[-1].set_data(np.minimum(density, height))  # type: ignore[attr-defined]
    for k in np.flatnonzero(density > height):
        share = density[k] * (edges[k + 1] - edges[k])
        ax.text(edges[k : k + 2].mean(), height, f"{share:.0%}", ha="center", va="bottom", fontsize=8)
