"""The prediction of real targets: a distribution for each."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pfplab import metrics
from pfplab.errors import InputError
from pfplab.metrics.arguments import as_level, as_targets
from pfplab.names import Names
from pfplab.prediction.predictive import Normals, Predictive
from pfplab.prediction.rows import Metric, Rows
from pfplab.results.lazy import Axes, pd

_MOST_WIDTHS = 100


class RegressionPrediction(Rows):
    """The distribution of a regressor's targets, in their units. `pfplab.predict` makes one.

    Intervals and scores use the whole distribution of each target, which need not be normal. Indexing selects examples.

    Attributes
    ----------
    mean : ndarray of shape (batch, targets)
    epistemic_var : ndarray of shape (batch, targets)
        The variance of the noise-free value: what the model does not know.
    aleatoric_var : ndarray of shape (batch, targets)
        The mean variance of the noise in the data.
    target_names : tuple of str or None
        Those of the network. The columns of a data frame `y` are matched to them.
    """

    target_names: Names | None = None
    _table_options: ClassVar = {"float_format": "{:.5g}".format}
    _metrics: ClassVar = {
        "nll": Metric("NLL (nats)", metrics.nll, brief=True),
        "rmse": Metric("RMSE", metrics.rmse, "#.4g", brief=True),
        "crps": Metric("CRPS", metrics.crps, "#.4g"),
        "coverage_95": Metric("Inside the 95% interval", metrics.coverage, ".3f", brief=True),
        "calibration_error": Metric(
            "Interval calibration error", lambda found, y: metrics.interval_calibration(found, y).error, ".3f"
        ),
    }

    def __init__(self, predictive: Predictive, target_names: Names | None = None) -> None:
        self._predictive = p = predictive
        self.target_names = target_names
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            self.mean = p.f_mean.mean(axis=0)
            self.epistemic_var = p.f_var.mean(axis=0) + p.f_mean.var(axis=0)
            self.aleatoric_var = p.noise_variance()
            wrong = ~np.isfinite(self.mean + self.var).all(axis=1)
        if wrong.any():
            raise InputError(
                f"The variance of example {wrong.argmax()} overflowed float64. "
                "Check that its scale is that of the training data, and that the weights do not vary too much."
            )

    @property
    def var(self) -> np.ndarray:
        """The variance of the target: epistemic plus aleatoric."""
        return self.epistemic_var + self.aleatoric_var

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var)

    def interval(self, level: float = 0.95, *, noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds the target with probability `level`.

        With ``noise=False`` it holds the noise-free value, so it shows the epistemic uncertainty alone.
        """
        p = self._predictive if noise else self._predictive.without_noise()
        tail = np.full(self.mean.shape, (1 - as_level(level)) / 2)
        return p.apply(Normals.quantile, tail), p.apply(Normals.quantile, 1 - tail)

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that each target is at most its `y`, of shape (batch, targets)."""
        return self._predictive.apply(Normals.cdf, self._targets(y))

    def log_density(self, y: Any) -> np.ndarray:
        """The logarithm of each target's own density at its `y`, of shape (batch, targets)."""
        return self._predictive.apply(Normals.log_density, self._targets(y))

    def crps(self, y: Any) -> np.ndarray:
        """The continuous ranked probability score of each `y`, of shape (batch, targets)."""
        return self._predictive.apply(Normals.crps, self._targets(y))

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each example. With several targets, each column's name ends in the target's name or number."""
        columns = {"mean": self.mean, "std": self.std}
        columns |= {"epistemic_std": np.sqrt(self.epistemic_var), "aleatoric_std": np.sqrt(self.aleatoric_var)}
        columns |= dict(zip(("low_95", "high_95"), self.interval(0.95), strict=True))
        targets = self.mean.shape[1]
        suffixes = [f"_{k}" if targets > 1 else "" for k in self.target_names or range(targets)]
        return pd.DataFrame({n + end: v[:, k] for k, end in enumerate(suffixes) for n, v in columns.items()})

    def plot(
        self, x: Any = None, y: Any = None, *, level: float = 0.95, target: int | str = 0, ax: "Axes | None" = None
    ) -> Any:
        """Draw the mean with both intervals, as `plots.fit` does. Returns `ax`, or without one a new figure."""
        from pfplab import plots
        from pfplab.plots.panels import axes_for

        axes, drawn = axes_for(ax)
        plots.fit(self, x, y, level=level, target=target, ax=axes[0])
        return drawn

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        return f"RegressionPrediction(examples={len(self)}, targets={self.mean.shape[1]})"

    def _formatted(self) -> "pd.DataFrame":
        """The first rows only, since each interval takes a search."""
        return self._take(slice(10)).table

    @cached_property
    def _some_widths(self) -> np.ndarray:
        """The widths of the 95% intervals of evenly spaced examples: enough for a median, as each takes a search."""
        low, high = self._take(slice(None, None, -(-len(self) // _MOST_WIDTHS))).interval(0.95)
        return high - low

    def _take(self, rows: Any) -> Self:
        p = self._predictive
        return type(self)(p.with_arrays(array[:, rows] for array in p.arrays), self.target_names)

    def _joined(self, later: Sequence[Self]) -> Self:
        parts = zip(*(each._predictive.arrays for each in (self, *later)), strict=True)
        return type(self)(self._predictive.with_arrays(np.concatenate(p, axis=1) for p in parts), self.target_names)

    def _full_table(self) -> "pd.DataFrame":
        table = self.table
        if self.target_names and len(self.target_names) == 1:  # several name their own columns
            table.insert(0, "target", self.target_names[0])
        return table

    def _targets(self, y: Any) -> np.ndarray:
        return as_targets(y, self.mean.shape, self.target_names)

    def _notes(self) -> list[str]:
        return [f"{self!r}{', the first ten' if len(self) > 10 else ''}"]
