"""What the tasks that predict real values share: a distribution for each example and target."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pfplab import metrics
from pfplab.backend.points import POINTS
from pfplab.checks import as_array
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.metrics.arguments import as_targets
from pfplab.names import Names
from pfplab.prediction.head import TaskHead
from pfplab.prediction.outputs import names_of
from pfplab.prediction.rows import Metric, Rows
from pfplab.prediction.view import RegressionView
from pfplab.results.lazy import Axes, pd

_MOST_WIDTHS = 100


class RealValues(Rows):
    """A mixture of n equally likely components. Scores, plots and the verdict need only its abstract methods.

    `predictive` holds arrays of shape (n, batch, targets), first the mean and the variance of the network's result.
    A pass has n = 1, and draws have no variance.
    """

    _axis = 1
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

    def __init__(self, predictive: Iterable[np.ndarray], target_names: Names | None = None) -> None:
        self._predictive, self.target_names = tuple(predictive), target_names
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            self._means, variances, self.aleatoric_var = self._moments()
            self.mean, self._own_var = self._means.mean(axis=0), variances.mean(axis=0)
            self.epistemic_var = self._own_var + self._means.var(axis=0)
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

    @abstractmethod
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's mean and variance of the noise-free value, and the noise variance as (batch, targets)."""

    @abstractmethod
    def interval(self, level: float = 0.95, *, noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds the target with probability `level`.

        With ``noise=False`` it holds the noise-free value, so it shows the epistemic uncertainty alone.
        """

    @abstractmethod
    def cdf(self, y: Any) -> np.ndarray:
        """The probability that each target is at most its `y`, of shape (batch, targets)."""

    @abstractmethod
    def log_density(self, y: Any) -> np.ndarray:
        """The logarithm of each target's own density at its `y`, of shape (batch, targets)."""

    @abstractmethod
    def crps(self, y: Any) -> np.ndarray:
        """The continuous ranked probability score of each `y`, of shape (batch, targets)."""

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}(examples={len(self)}, targets={self.mean.shape[1]})"

    def _formatted(self) -> "pd.DataFrame":
        """The first rows only, since each interval takes a search."""
        return self._take(slice(10)).table

    @cached_property
    def _some_widths(self) -> np.ndarray:
        """The widths of the 95% intervals of evenly spaced examples: enough for a median, as each takes a search."""
        low, high = self._take(slice(None, None, -(-len(self) // _MOST_WIDTHS))).interval(0.95)
        return high - low

    def _arrays(self) -> Iterable[np.ndarray]:
        return self._predictive

    def _like(self, arrays: Iterable[np.ndarray]) -> Self:
        return type(self)(arrays, self.target_names)

    def _full_table(self) -> "pd.DataFrame":
        table = self.table
        if self.target_names and len(self.target_names) == 1:  # several name their own columns
            table.insert(0, "target", self.target_names[0])
        return table

    def _targets(self, y: Any) -> np.ndarray:
        return as_targets(y, self.mean.shape, self.target_names)

    def _notes(self) -> list[str]:
        return [f"{self!r}{', the first ten' if len(self) > 10 else ''}"]


class RealHead(TaskHead):
    """A task that predicts `RealValues`."""

    is_continuous, has_columns, view = True, True, RegressionView

    @property
    @abstractmethod
    def prediction(self) -> type[RealValues]:
        """The class of the prediction."""

    def predict(self, result: Any, points: int, link: str, noise: Any) -> RealValues:
        if (points, link) != (POINTS, "sobol"):
            raise InputError("points and link are for classifiers. Leave them out for a regressor.")
        source = getattr(result, "_stacked", result)  # the components of a Mixture
        if isinstance(source, Gaussian):
            mean, var = as_array(source.mean, "The mean"), as_array(source.var, "The variance")
            shape = (1, *np.atleast_2d(mean).shape) if source is result else (result._n, *result.shape)
        else:
            mean, var = as_array(source, "The array of draws"), np.zeros(())
            shape = mean.shape
        if len(shape) != 3 or not shape[0] or not mean.ndim:
            raise InputError(
                "A regressor's Gaussian has shape (batch, targets) and its draws (n, batch, targets), "
                f"but this has shape {mean.shape}. Select with slices, which keep their axis."
            )
        arrays, options = self._noise_of(source, noise, shape[2])
        arrays = np.array(mean, np.float64), np.array(var, np.float64), *arrays
        predictive = (np.broadcast_to(each, mean.shape).reshape(shape) for each in arrays)
        return self.prediction(predictive, names_of(source, shape[2]), **options)

    def targets(self, y: Any, examples: int) -> np.ndarray:
        return as_targets(y, (examples, *self.shape), self.names)

    def _noise_of(self, result: Any, noise: Any, targets: int) -> tuple[tuple[np.ndarray, ...], dict[str, Any]]:
        """Further arrays and arguments of the `prediction`, for a noise that the result's values do not determine."""
        return (), {}
