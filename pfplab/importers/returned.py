"""A module that returns a distribution, or a Pyro model that returns a draw of one. Importing this loads torch."""

from typing import Any

import numpy as np
import torch

# These only change the shape, or what counts in the loss.
_WRAPPERS = ("Independent", "ExpandedDistribution", "MaskedDistribution")


def entrywise(distribution: Any) -> Any:
    """The distribution of each entry."""
    while type(distribution).__name__ in _WRAPPERS:
        distribution = distribution.base_dist
    return distribution


def affine_slope(loc: torch.Tensor, output: torch.Tensor) -> np.ndarray | None:
    """The size of each column's slope, if `output` is an affine function of `loc` up to rounding."""
    rounding = 16 * max(torch.finfo(each.dtype).eps for each in (loc, output))
    x, y = (each.double().numpy(force=True) for each in (loc, output))
    finite = np.isfinite(x).all(axis=1)
    dx, dy = ((each[finite] - each[finite].mean(axis=0)) for each in (x, y))
    slope = (dx * dy).sum(axis=0) / (dx * dx).sum(axis=0)
    allowed = 1e-4 * abs(dy).max(axis=0) + rounding * (abs(y[finite]) + abs(slope * x[finite])).max(axis=0)
    return abs(slope) if ((abs(dy - slope * dx) <= allowed) & (slope != 0)).all() else None
