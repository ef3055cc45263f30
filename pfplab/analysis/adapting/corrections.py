"""Fit one candidate pass to sampled variances: a gain for each channel, and the features' correlation."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from pfplab.analysis.adapting.measuring import Measured
from pfplab.backend import Backend, Moments, NumpyBackend
from pfplab.covariance import diagonal
from pfplab.covariance.adapted import with_stand_ins
from pfplab.layers.adapted import Correction
from pfplab.layers.shapes.reshape import Identity
from pfplab.network import Network, Path
from pfplab.network.adaptation import Adaptation, Shortcut

# The leading directions of the correlation that are kept. The rest of each feature's variance counts as independent.
_RANK = 32
# A channel with this share of the median channel's variance gets a gain halfway to that of its whole layer.
_WEAK_CHANNEL = 0.01


class Variant(NamedTuple):
    """A pass to try: where its sweep starts, whether the features there are correlated, and its shortcuts."""

    start: int
    correlated: bool
    shortcuts: frozenset[Shortcut] = frozenset()


class Fitter:
    """Fits variants for `net` on some of the examples `x`, with gains before each of the `nonlinear` layers.

    `reordered` says that `dropout_last` has made `net` from the network that the fits are for.
    """

    def __init__(
        self, net: Network, x: np.ndarray, measured: dict[Path, Measured], nonlinear: Sequence[Path], reordered: bool
    ) -> None:
        self._net, self._x, self._measured, self._nonlinear, self._reordered = net, x, measured, nonlinear, reordered
        self._factors: dict[tuple[int, range], np.ndarray] = {}

    def fit(self, variant: Variant, rows: range) -> Adaptation:
        """One pass over the examples in `rows`, in which each gain is fitted before the next layer runs."""
        places = [*self._nonlinear, *[(variant.start,)] * variant.correlated]
        fitters = {path: _GainFitter(self._measured[path].var[rows]) for path in places}
        fit = Adaptation(variant.start, fitters, shortcuts=variant.shortcuts, reordered=self._reordered)
        diagonal.run(NumpyBackend(), with_stand_ins(self._net.layers, fit), Moments(self._x[rows].astype(float)))
        corrections = {path: fitter.found[0] for path, fitter in fitters.items() if fitter.found}
        factors = self._correlation(variant, rows) if variant.correlated else None
        return replace(fit, corrections=corrections, factors=factors)

    def _correlation(self, variant: Variant, rows: range) -> np.ndarray:
        if (key := (variant.start, rows)) not in self._factors:
            deviations = self._measured[(variant.start,)].deviations
            assert deviations is not None
            self._factors[key] = correlation_factors(deviations[:, rows])
        return self._factors[key]


def correlation_factors(deviations: np.ndarray) -> np.ndarray:
    """F with F·Fᵀ near the correlation of (draws, examples, features). Every example counts the same."""
    from scipy.linalg import eigh  # slow to import

    features = deviations.shape[2]
    rows = _normalised(_normalised(deviations.astype(float), axis=(0, 2)).reshape(-1, features), axis=0)
    values, vectors = eigh(rows.T @ rows, subset_by_index=(max(0, features - _RANK), features - 1))
    return vectors * np.sqrt(np.maximum(values, 0))


def _normalised(values: np.ndarray, axis: int | tuple[int, int]) -> np.ndarray:
    lengths = np.linalg.norm(values, axis=axis, keepdims=True)
    return values / np.where(lengths > 0, lengths, 1)


class _GainFitter(Identity):
    """Fits and applies the `Correction` that gives each channel its `sampled` variance, averaged over the examples.

    Every example counts the same, however large its variances are.
    """

    sampled: np.ndarray
    found: list[Correction] = field(default_factory=list)

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if x.var is None or not x.var.any():
            return x
        each = x.var.reshape(*self.sampled.shape, -1).mean(axis=2)
        sizes = (each + self.sampled).sum(axis=1, keepdims=True)
        passed, sampled = (np.mean(part / np.where(sizes > 0, sizes, 1), axis=0) for part in (each, self.sampled))
        # A channel that is nearly inactive on these examples may be active on others: shrink to the layer's gain.
        shrinkage, of_layer = _WEAK_CHANNEL * np.median(passed[passed > 0]), sampled.sum() / passed.sum()
        self.found.append(Correction((sampled + shrinkage * of_layer) / (passed + shrinkage)))
        return self.found[0].moments(ops, x)
