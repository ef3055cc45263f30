"""The scores that a verdict rests on, and how far chance may have moved them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from pfplab.fidelity.worth import ROUNDING, Distances, Worth, draws_at, without_noise

#: The largest share of the examples that may get another class, or an interval that is far off.
MOST_MISSES = 0.05

# The margin for the choice of examples is at least this / √examples, on a logarithmic scale. A small data set
# underestimates its own spread, because it may lack the few uncertain examples that dominate both scores.
_DISTANCE_MARGIN, _INFORMATION_MARGIN = 1.5, 0.5
#: Outputs that vary by less than this share of their size show only float32's rounding.
RESOLUTION = 3e-6

Range = tuple[float, float]


class Ranges(NamedTuple):
    """A score's ranges: `narrow` must lie within the limits to pass, and `wide` outside them to fail."""

    narrow: Range
    wide: Range

    def lies_in(self, low: float, high: float) -> bool | None:
        """Whether the score is between these limits, or None if chance could decide it."""
        if self.wide[1] < low or self.wide[0] > high:
            return False
        return True if low <= self.narrow[0] and self.narrow[1] <= high else None


class Misses(NamedTuple):
    """How many of some `predictions` differ plainly from sampling's.

    `seen` counts all of them, and `clear` those that the draws' noise does not explain.
    """

    predictions: int = 1
    seen: float = 0
    clear: float = 0

    def among(self, examples: int) -> "Misses":
        """The same shares of at most so many predictions. The pixels of one example do not err independently."""
        share = min(examples / self.predictions, 1)
        return Misses(min(examples, self.predictions), share * self.seen, share * self.clear)

    def are_few(self) -> bool | None:
        """Whether their share is at most `MOST_MISSES`, or None if chance could decide it."""
        # Any data set may hold one near-tie, and a small one a few clear misses.
        least = float(betaincinv(self.clear, self.predictions - self.clear + 1, 0.025)) if self.clear else 0.0
        return Ranges((0, max(self.seen - 1, 0) / self.predictions), (least, 1)).lies_in(0, MOST_MISSES)


@dataclass(frozen=True, eq=False)
class Evidence:
    """How the pass agrees with `n` draws on one data set.

    Attributes
    ----------
    n : int
    distances : Distances
    passed, sampled : ndarray of shape (examples,)
        Each method's information: a classifier's mutual information, or a regressor's epistemic deviation.
    halves : ndarray of shape (splits, 2, examples)
        `sampled` from each half of the draws.
    varies : bool
        Whether the draws differ by more than rounding.
    unseen : float
        What rare events that no draw showed may add to the mean distance and to sampling's mean information.
    interval : float
        The factor by which a regressor's 95% interval is too wide or too narrow on the median example.
    flips, far_intervals : Misses
        The predictions of another class, and the intervals of a far other width. Only `compare` counts them.
    """

    n: int
    distances: Distances
    passed: np.ndarray
    sampled: np.ndarray
    halves: np.ndarray
    varies: bool
    unseen: float = 0.0
    interval: float = 1.0
    flips: Misses = field(default_factory=Misses)
    far_intervals: Misses = field(default_factory=Misses)

    @cached_property
    def worth(self) -> Worth:
        return self.distances.worth()

    @property
    def examples(self) -> int:
        return len(self.passed)

    @property
    def ratio(self) -> float:
        """The mean information of the pass over that of sampling."""
        return information_ratio(self.passed, self.sampled) if self.varies else math.nan

    @property
    def ratio_noise(self) -> float:
        """The factor by which the draws' luck may have moved `ratio`, at 95%. Infinite if it cannot be measured."""
        if not self.halves.size or (halves := self.halves.mean(axis=2)).min() <= 0:
            return math.inf
        return math.exp(min(noise_of(np.log(halves)), 700))

    @property
    def equal_draws(self) -> int:
        """The draws that are as good as the pass: its worth, and at least 1."""
        return max(1, round(self.worth.draws)) if self.varies else 1

    @property
    def misses_constant(self) -> bool:
        """Whether all draws agree and the pass does not. n draws may miss an event of probability 3/n."""
        return not self.varies and self.worth.distance > max(3 / self.n, 10 * ROUNDING)

    def worth_ranges(self) -> Ranges:
        """The worth's ranges. They end at infinity where the draws are too few to bound it."""
        found, worth = self.distances, self.worth
        near, halves, curve = found.whole.mean(), found.halves.mean(axis=(2, 3)), found.curve.mean(axis=1)
        noise, margin = noise_of(halves), math.exp(_DISTANCE_MARGIN / math.sqrt(self.examples))
        nearest, farthest = (without_noise(near + shift, halves.mean() + shift) for shift in (-noise, noise))
        low = draws_at(max(farthest, margin * worth.distance), found.counts, curve)
        high = draws_at(nearest / margin - self.unseen, found.counts, curve)
        high = max(high, worth.high) if worth.has_interval else high
        span = low, high if high < worth.limit else math.inf
        return Ranges(span, span)

    def interval_ranges(self) -> Ranges:
        """The ranges of `interval`. The draws' noise only adds to it, by less than two standard errors of a width."""
        return Ranges((self.interval, self.interval), (self.interval / math.exp(2 / math.sqrt(self.n)), self.interval))

    def information_ranges(self) -> Ranges:
        """The ranges of `ratio`."""
        if math.isinf(narrow := self.ratio_noise):
            return Ranges((0, math.inf), (0, math.inf))
        shares = self.passed / (self.passed.sum() or 1) - self.sampled / self.sampled.sum()
        spread = 1.96 * float(np.linalg.norm(shares))  # of the ratio's logarithm, by the delta method
        margin = max(spread, _INFORMATION_MARGIN / math.sqrt(self.examples))
        wide = math.exp(min(math.hypot(math.log(narrow), margin), 700))
        # The estimate's bias is O(1/n), so half runs show twice the bias.
        sampled = float(self.sampled.mean())
        low = self.ratio * min(self.halves.mean() / sampled, 1)
        lowest = low * sampled / (sampled + self.unseen)
        return Ranges((low / narrow, self.ratio * narrow), (lowest / wide, self.ratio * wide))


def information_ratio(passed: np.ndarray, sampled: np.ndarray) -> float:
    """The mean of `passed` over that of `sampled`, or NaN if that is zero."""
    return float(passed.mean() / sampled.mean()) if sampled.mean() > 0 else math.nan


def exceeds_rounding(std: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Where float32 outputs of this `size` really vary by `std`."""
    return std > RESOLUTION * size


def noise_of(halves: np.ndarray) -> float:
    """The 95% half-width of a score, from its values on the halves of the draws, as (splits, 2)."""
    gaps = (halves[:, 0] - halves[:, 1]) / 2  # each varies as the whole run does
    return float(stdtrit(len(gaps), 0.975) * np.sqrt(np.mean(gaps**2)))
