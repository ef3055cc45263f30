"""How long each method takes."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from pfplab.errors import InputError
from pfplab.plots.theme import color, style


def speed(seconds: Mapping[str, float], *, ax: Axes) -> Axes:
    """Each method's latency on a logarithmic axis, with its ratio to the fastest."""
    times = 1e3 * np.array(list(seconds.values()), float)
    if not (times.size and np.isfinite(times).all() and times.min() > 0):
        raise InputError(f"The plot takes a positive time in seconds for each method, but got {dict(seconds)}.")
    left, right = times.min() / 6, times.max() * 6
    for row, (method, time) in enumerate(zip(seconds, times, strict=True)):
        ax.plot([left, time], [-row, -row], marker="o", markevery=[1], markersize=10, lw=3, color=color(method))
        ratio = "" if time == times.min() else f" ({_rounded(time / times.min())}×)"
        ax.annotate(f"{_rounded(time)} ms{ratio}", (time, -row), (0, 10), textcoords="offset points", ha="center")
    ax.set_xscale("log")
    ax.set_yticks(-np.arange(len(times)), list(seconds), parse_math=False)
    style(ax, xlabel="Latency (ms)", xlim=(left, right), ylim=(0.4 - len(times), 0.6))
    ax.grid(False, axis="y")
    return ax


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
