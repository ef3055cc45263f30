"""From a regressor's results to a distribution of its targets."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pfplab.checks import as_array
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import InputError
from pfplab.metrics.arguments import as_level, as_targets, task_of
from pfplab.names import Names, targets_by_name
from pfplab.prediction.outputs import SigmoidDraws, SigmoidGaussian, TargetDraws, names_of
from pfplab.prediction.predictive import Normals, Predictive
from pfplab.prediction.rows import Rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

__all__ = ["RegressionPrediction"]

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
        import pandas as pd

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

    def _targets(self, y: Any) -> np.ndarray:
        return as_targets(targets_by_name(y, self.target_names), self.mean.shape)

    def _notes(self) -> list[str]:
        return [f"{self!r}{', the first ten' if len(self) > 10 else ''}"]


def predict_targets(result: Any, noise: Any = None) -> RegressionPrediction:
    """`pfplab.predict` for a regressor, or for a bare network with the standard deviation `noise`."""
    source = getattr(result, "_stacked", result)  # the components of a Mixture
    has_lost_noise = isinstance(source, TargetDraws) and source._paired is None
    is_bounded = isinstance(source, SigmoidGaussian | SigmoidDraws)  # with noise, a Sigmoid gives targets in (0, 1)
    if noise is not None and task_of(source) and not (has_lost_noise or is_bounded):
        raise InputError(
            "noise is for a bare network, but this one ends in GaussianHead, Softmax or the like. Leave noise out."
        )
    if isinstance(source, Gaussian):
        is_mixture = source is not result
        source = source[None] if len(source.shape) == 1 else source
        mean, var = as_array(source.mean, "The mean"), as_array(source.var, "The variance")
        shape = (result._n, *result.shape) if is_mixture else (1, *mean.shape)
    else:
        mean, var = as_array(source, "The array of draws"), np.zeros(())
        shape = mean.shape
    log_noise = source._noise() if noise is None else ()
    if len(shape) != 3 or not shape[0]:
        raise InputError(
            "A regressor's Gaussian has shape (batch, targets) and its draws (n, batch, targets), "
            f"but this has shape {mean.shape}. Select with slices, which keep their axis."
        )
    log_noise = log_noise or (2 * np.log(_as_noise(noise, shape[1:])), 0.0, 0.0)
    fields = (np.broadcast_to(np.array(field, np.float64), mean.shape) for field in (mean, var, *log_noise))
    target, link = np.broadcast_to(getattr(source, "_target", 0), mean.shape), getattr(source, "_link", ())
    arrays = (array.reshape(shape) for array in (*fields, target))
    return RegressionPrediction(Predictive(*arrays, link=link), names_of(source, shape[2]))


def _as_noise(noise: Any, shape: tuple[int, ...]) -> np.ndarray:
    noise = as_array(noise, "noise").astype(np.float64)
    if noise.shape not in ((), (1,), shape[1:]) or (noise <= 0).any():
        raise InputError(f"noise must be a positive standard deviation, or one for each of the {shape[1]} targets.")
    return noise
