"""Fit the two numbers that act on a pass's outputs: a factor on their variances, and a classifier's random scale."""

import functools
import math
from dataclasses import replace

import numpy as np

from pfplab.analysis.adapting.scoring import CandidateScore, Scorer

_SHARES = (0.3, 0.45, 0.6, 0.75)
# The factor is a power of this step, from a quarter to eight.
_STEP, _POWERS = 2**0.2, range(-10, 16)
# With this weight, an information ratio of 1.3 counts as much as losing 40% of the worth.
_RATIO_WEIGHT = 8
# The factor or the share is used only if it lowers the loss by this much, or removes the candidate's faults.
_CLEAR_GAIN = 0.15


def calibrate(scorer: Scorer, score: CandidateScore, is_skewed: bool) -> CandidateScore:
    """`score` with the factor and the share that predict most like sampling. Only skewed logits get a share."""

    @functools.cache
    def tried(power: int, share: float) -> tuple[CandidateScore, bool, float]:
        changed = scorer.with_error(replace(score, factor=round(_STEP**power, 3), share=share))
        found = scorer.measure(changed)
        worths, ratios = np.array([(each.worth, each.ratio) for each in found]).T
        with np.errstate(divide="ignore"):
            losses = _RATIO_WEIGHT * np.log(ratios) ** 2 - np.log(worths.clip(1, 1e4))
        # The worth rests on uncertain examples, which a small set may lack. The moments' error counts every example.
        loss = float(scorer.weights @ losses) + math.log(max(changed.error, 1e-9))
        return changed, bool(scorer.faults(found)), loss if math.isfinite(loss) else math.inf

    options = []
    for share in (0.0, *_SHARES) if is_skewed and score.outputs.cov is not None else (0.0,):
        options.append((0, share))
        for direction in (1, -1):  # downhill from no factor, and one step beyond
            power = 0
            while (power := power + direction) in _POWERS:
                options.append((power, share))
                if tried(power, share)[2] >= tried(power - direction, share)[2]:
                    break

    def rank(option: tuple[int, float]) -> tuple[bool, float]:
        _, fails, loss = tried(*option)
        return fails, loss + _CLEAR_GAIN * sum(map(bool, option))

    return tried(*min(options, key=rank))[0]
