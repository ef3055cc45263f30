"""Whole maps of one example, for the figure of a comparison whose scores rest on some of the pixels."""

import math

import numpy as np

from pfplab.analysis.comparison.side_by_side import PFP, SAMPLING, Maps
from pfplab.chunks import FITS_MEMORY, rows_at_once
from pfplab.compiler import CompiledModel, CompiledSampler
from pfplab.fidelity.evaluation import Batch
from pfplab.prediction import predict

_FEWEST_DRAWS = 32


def first_example_maps(model: CompiledModel, sampler: CompiledSampler, x: Batch, n: int, seed: int) -> Maps:
    """The epistemic uncertainty by the pass, and by as many of the first `n` draws as fit a modest amount of memory."""
    n = min(n, max(rows_at_once(math.prod(model.net.output_shape), 4 * FITS_MEMORY), _FEWEST_DRAWS))
    targets = model.net.head.name_count if model.net.head.is_continuous else 1

    def epistemic(result: object) -> np.ndarray:
        found = predict(result)
        return np.array([found._maps(0, target)[-1] for target in range(targets)])

    return Maps({PFP: epistemic(model(x[:1])), SAMPLING: epistemic(sampler(x[:1], n, seed, progress=False))}, n)
