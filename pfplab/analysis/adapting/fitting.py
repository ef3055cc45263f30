"""Fit the gains and the features' correlation of one candidate pass to what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pfplab.analysis.adapting.measuring import Measured
from pfplab.backend import Backend, Moments, NumpyBackend
from pfplab.covariance import diagonal
from pfplab.covariance.adapted import with_stand_ins
from pfplab.layers.adapted import Correction, Marker
from pfplab.network import Network, Path
from pfplab.network.adaptation import Adaptation, Shortcut

# The leading directions of the correlation that are kept. The rest of each feature's variance counts as its own.
_RANK = 32
# A channel with this share of the median channel's variance gets a gain halfway to that of its whole layer.
_FAINT = 0.01


class Plan(NamedTuple):
    """A pass to try: where its sweep starts, whether the features there are correlated, and its shortcuts."""

    start: int
    correlated: bool
    shortcuts: frozenset[Shortcut] = frozenset()


class Fitter:
    """Fits plans for `net` on some of the examples `x`, with gains before each of the `bends`.

    `reordered` says that `dropout_last` has made `net` from the network that the fits are for.
    """

    def __init__(
        self, net: Network, x: np.ndarray, measured: dict[Path, Measured], bends: Sequence[Path], reordered: bool
    ) -> None:
        self._net, self._x, self._measured, self._bends, self._reordered = net, x, measured, bends, reordered
        self._factors: dict[tuple[int, range], np.ndarray] = {}

    def fit(self, plan: Plan, rows: range) -> Adaptation:
        """One pass over the examples in `rows`, in which each gain is fitted before the next layer runs."""
        places = [*self._bends, *[(plan.start,)] * plan.correlated]
        learners = {path: _Learner(self._measured[path].var[rows]) for path in places}
        fit = Adaptation(plan.start, learners, shortcuts=plan.shortcuts, reordered=self._reordered)
        diagonal.run(NumpyBackend(), with_stand_ins(self._net.layers, fit), Moments(self._x[rows].astype(float)))
        corrections = {path: learner.found[0] for path, learner in learners.items() if learner.found}
        return replace(fit, corrections=corrections, factors=self._correlation(plan, rows) if plan.correlated else None)

    def _correlation(self, plan: Plan, rows: range) -> np.ndarray:
        if (key := (plan.start, rows)) not in self._factors:
            deviations = self._measured[(plan.start,)].deviations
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


@dataclass(frozen=True, eq=False, repr=False)
class _Learner(Marker):
    """Makes the `Correction` that gives each channel the `sampled` variance of the examples on average, and applies it.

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
        # A channel that was nearly dead on these examples says little, and may wake up on others.
        faint, of_layer = _FAINT * np.median(passed[passed > 0]), sampled.sum() / passed.sum()
        self.found.append(Correction((sampled + faint * of_layer) / (passed + faint)))
        return self.found[0].moments(ops, x)
