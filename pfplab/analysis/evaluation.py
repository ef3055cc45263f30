"""What one method makes of one data set."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from pfplab.gaussian import Gaussian
from pfplab.moments import Accumulator
from pfplab.prediction import Prediction, predict

#: The draws of this many examples are kept for plots.
KEPT_EXAMPLES = 100

# Sampled logits held at a time. Each block draws the weights again, so blocks are large.
_BLOCK_ENTRIES = 1 << 25
# A block's moments are taken in parts, since they need several float64 copies.
_PART_ENTRIES = 1 << 18

Batch = np.ndarray | Gaussian


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One method's results on one data set.

    Attributes
    ----------
    logits : Gaussian
        The propagated moments, or the mean and the unbiased variance of the draws.
    prediction : Prediction
    draws : ndarray of shape (n, examples, k), or None
        A sampler's logits for the first 100 examples.
    """

    logits: Gaussian
    prediction: Prediction
    draws: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Evaluation(logits={self.logits}, prediction={self.prediction})"


def evaluate_pass(model: Callable[[Batch], Gaussian], x: Batch) -> Evaluation:
    """Evaluate a model that gives Gaussian logits."""
    logits = model(x)
    return Evaluation(logits, predict(logits))


def evaluate_sampler(sampler: Callable[[Batch], np.ndarray], x: Batch, logits_per_example: int) -> Evaluation:
    """Evaluate a seeded sampler block by block, so that the draws of a large data set are never held at once."""
    step = max(KEPT_EXAMPLES, _BLOCK_ENTRIES // logits_per_example)
    blocks = [_summarize(sampler(x[start : start + step]), keep=start == 0) for start in range(0, x.shape[0], step)]
    logits = (np.concatenate([getattr(block.logits, name) for block in blocks]) for name in ("mean", "var"))
    prediction = (np.concatenate([getattr(block.prediction, f.name) for block in blocks]) for f in fields(Prediction))
    return Evaluation(Gaussian(*logits), Prediction(*prediction), blocks[0].draws)


def _summarize(draws: np.ndarray, keep: bool) -> Evaluation:
    seen, step = Accumulator(), max(1, _PART_ENTRIES // draws[0].size)
    for start in range(0, len(draws), step):
        seen.update(draws[start : start + step])
    logits = Gaussian(*seen.mean_and_var(ddof=1))
    return Evaluation(logits, predict(draws), draws[:, :KEPT_EXAMPLES].copy() if keep else None)
