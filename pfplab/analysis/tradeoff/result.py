"""The result of `frontier`: its table and its plot."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pfplab.fidelity.reference import Reference
from pfplab.fidelity.worth import Worth
from pfplab.results.base import TabularResult
from pfplab.results.lazy import Axes, pd
from pfplab.results.timing import Timing

SAMPLING, BETTER_SAMPLING = "Sampling", "Local Sobol sampling"
UNADAPTED = "auto, unadapted"


class MethodPoint(NamedTuple):
    """A method's worth, and its seconds from one example to a `Prediction`. A single pass has no `draws`."""

    method: str
    draws: int | None
    worth: Worth
    latency: Timing


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(TabularResult):
    """The result of `frontier`.

    Attributes
    ----------
    points : tuple of (method, draws, worth, latency)
    reference : Reference
        The long run, which `frontier` and `worth` can use again.
    threads : int
    tuned : tuple of str
        The methods that used kernels that `pfplab.tune` adopted. The samplers never do.
    """

    points: tuple[MethodPoint, ...]
    reference: Reference
    threads: int
    tuned: tuple[str, ...] = ()

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each point: ``table.loc["full", "worth"]``, or ``table.loc["Sampling, n=64"]``."""
        return pd.DataFrame.from_dict({_label(point): self._row(point) for point in self.points}, orient="index")

    def plot(self, *, ax: "Axes | None" = None) -> Any:
        """Draw the distance, with its 95% interval, against latency. Returns `ax`, or without one a new figure."""
        from pfplab.plots.panels import axes_for
        from pfplab.plots.theme import legend
        from pfplab.plots.tradeoff import Spot, error_by_latency

        (target,), drawn = axes_for(ax, size=(9, 4.6))
        spots: dict[str, list[Spot]] = {}
        labels = {}
        for method, draws, found, latency in self.points:
            spot = Spot(draws, latency.median, found.distance, found.distance_low, found.distance_high)
            spots.setdefault(method, []).append(spot)
            if method not in (SAMPLING, BETTER_SAMPLING):
                name = "auto, adapted" if method == "auto" and self._of(UNADAPTED) else method
                labels[method] = f"{name}{' (tuned)' * (method in self.tuned)}: worth {found.describe(found.draws)}"
        error_by_latency(spots, labels, ax=target)
        target.set_title(f"Error against latency, on {len(self.reference.probs):,} examples")
        outside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if ax is None else {}
        legend(target, **{"loc": "best", "columns": 1, "borderaxespad": 0.5, **outside})
        return drawn

    def _of(self, method: str) -> list[MethodPoint]:
        return [point for point in self.points if point.method == method]

    def _row(self, point: MethodPoint) -> dict[str, float]:
        found, seconds = point.worth, point.latency.median
        return {
            "distance": found.distance,
            "distance_low": found.distance_low,
            "distance_high": found.distance_high,
            "worth": found.draws,
            "worth_low": found.low,
            "worth_high": found.high,
            "worth_is_lower_bound": found.is_lower_bound,
            "latency_ms": 1e3 * seconds,
            "speed_up": self._sampling_seconds(found.draws) / seconds,
            "speed_up_local_sobol": self._local_sobol_seconds(found) / seconds,
        }

    def _sampling_seconds(self, draws: float) -> float:
        """The time of `draws` draws: interpolated between the timed counts, and extrapolated linearly beyond."""
        counts, seconds = np.array([(point.draws, point.latency.median) for point in self._of(SAMPLING)]).T
        if draws < 1:
            return math.nan
        if draws < counts[0]:  # by proportion, which favours sampling
            return float(seconds[0] * draws / counts[0])
        slope = max((seconds[-1] - seconds[-2]) / (counts[-1] - counts[-2]), 0)
        return float(np.interp(draws, counts, seconds) + slope * max(draws - counts[-1], 0))

    def _local_sobol_seconds(self, found: Worth) -> float:
        """The time of local Sobol sampling at an equal distance. NaN outside its measured range: it follows no law."""
        points = [point for point in self._of(BETTER_SAMPLING) if point.worth.distance > 0]
        if not points or found.is_lower_bound or not found.distance:
            return math.nan
        closeness = np.maximum.accumulate(-np.log([point.worth.distance for point in points]))
        seconds = np.log([point.latency.median for point in points])
        return float(np.exp(np.interp(-np.log(found.distance), closeness, seconds, left=np.nan, right=np.nan)))

    def _formatted(self) -> "pd.DataFrame":
        def times(ratio: float, point: MethodPoint) -> str:
            return "-" if math.isnan(ratio) else f"{'>' * point.worth.is_lower_bound}{ratio:,.1f}×"

        rows = {}
        for point in self.points:
            row = self._row(point)
            rows[_label(point)] = {
                "Distance": f"{row['distance']:.4f}",
                "Worth in draws": str(point.worth),
                "Latency (ms)": f"{row['latency_ms']:,.3f}",
                "Speed-up": times(row["speed_up"], point),
                "Over Sobol": times(row["speed_up_local_sobol"], point),
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _notes(self) -> list[str]:
        tuned = (
            f"These use tuned kernels, and the samplers do not: {', '.join(self.tuned)}. "
            "Pass tuned=False to compare like with like."
        )
        return [
            f"{len(self.reference.probs):,} examples against {self.reference.n:,} draws, whose own noise is taken out; "
            "95% intervals in brackets.",
            f"Speed-ups are over plain and local Sobol sampling of equal worth (compiled, threads={self.threads}).",
            *['"auto" is the adapted pass.'] * bool(self._of(UNADAPTED)),
            *[tuned] * bool(self.tuned),
        ]


def _label(point: MethodPoint) -> str:
    return point.method if point.draws is None else f"{point.method}, n={point.draws}"
