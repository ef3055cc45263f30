"""The moments of any function of one Gaussian, from the function alone.

The range of the Gaussian is cut at the function's kinks, or else where it bends most, and each piece gets a
Gauss-Legendre rule. `quadrature_for` finds those places, and the number of nodes, by trying the function once in NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pfplab.backend import Backend, NumpyBackend, Tensor

Function = Callable[[Backend, Tensor], Tensor]

#: The largest input variance at which the moments are to hold to an absolute thousandth.
WIDEST = 50
# The nodes of a piece are the first of these that come so close on the trial's grid of means and variances.
_COUNTS, _TOLERANCE = (12, 16, 20, 24, 32, 48, 64, 96), 6e-4
_MEANS, _VARIANCES = np.linspace(-10, 10, 31), (0.03, 0.3, 1, 3, 8, 20, WIDEST)
# Kinks are sought on ±32, in steps of this size.
_STEP, _MOST_KINKS = 2.0**-8, 4


class Quadrature(NamedTuple):
    """How to integrate one function.

    Attributes
    ----------
    cuts : tuple of float
        Where the pieces meet.
    has_kinks : bool
        Whether the function or one of its first two derivatives jumps there.
    straight : float
        A standard deviation over which the function is nearly straight between its kinks.
    nodes : int
        For each piece.
    reach : float
        How many standard deviations the pieces cover on each side.
    fails_from : float or None
        The least input variance at which the integrals were off by more than a thousandth.
    """

    cuts: tuple[float, ...]
    has_kinks: bool
    straight: float
    nodes: int
    reach: float = 5.5
    fails_from: float | None = None

    @property
    def size(self) -> int:
        """The evaluations of the function for one entry."""
        return self.nodes * (len(self.cuts) + 1)


class Integrals(NamedTuple):
    mean: Tensor
    var: Tensor
    slope: Tensor


def integrate(ops: Backend, function: Function, scheme: Quadrature, mean: Tensor, var: Tensor) -> Integrals:
    """E[f], Var[f] and E[f′] for x ~ N(mean, var).

    The change of f is split into its regression on x and a rest, so a straight function is exact. Across a tiny
    variance that change would be mostly rounding, so a wider Gaussian is integrated, and the result is interpolated
    between that and zero variance.
    """
    narrowest = scheme.straight
    for kink in scheme.cuts if scheme.has_kinks else ():
        narrowest = ops.minimum(narrowest, ops.abs(mean - kink) / scheme.reach)
    narrowest = ops.maximum(narrowest, resolution(ops, mean))
    wider = ops.maximum(var, narrowest * narrowest)
    std, value = ops.sqrt(wider), function(ops, mean)
    z, weights = _nodes(ops, scheme, mean, std)
    change = function(ops, mean[..., None] + std[..., None] * z) - value[..., None]
    # Indexing ends the compiled loop, which then stores these three arrays instead of the six products.
    z, weights, change = z[...], weights[...], change[...]

    total = ops.sum(weights, (-1,))
    terms = z, z * z, change, change * z, change * change
    centre, z_square, shift, product, square = (ops.sum(weights * term, (-1,)) / total for term in terms)
    covariance = product - shift * centre
    rise = covariance / (z_square - centre * centre)
    rest = ops.maximum(square - shift * shift - rise * covariance, 0.0)
    share, tangent = var / wider, _derivative(ops, function, mean, 1.5 * narrowest)
    slope = share * (rise / std) + (1 - share) * tangent
    return Integrals(value + share * (shift - rise * centre), slope * slope * var + share * share * rest, slope)


def resolution(ops: Backend, mean: Tensor) -> Tensor:
    """The least standard deviation that float32 can integrate over."""
    return 2.0**-13 * ops.abs(mean) + 1e-12


def _derivative(ops: Backend, function: Function, x: Tensor, step: Tensor) -> Tensor:
    """A central difference of the fourth order."""
    near, far = (function(ops, x + each) - function(ops, x - each) for each in (step, 2 * step))
    return (8 * near - far) / (12 * step)


def _nodes(ops: Backend, scheme: Quadrature, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """The nodes in standard deviations, and their weights up to a factor, on a new last axis."""
    places, sizes = np.polynomial.legendre.leggauss(scheme.nodes)
    inner = (
        ops.minimum(ops.maximum((cut - mean) / std, -scheme.reach), scheme.reach)[..., None] for cut in scheme.cuts
    )
    pieces = len(scheme.cuts) + 1
    z = width = 0.0
    # Both are linear in the ends of the pieces. An end starts one piece and stops the one before.
    for end, starts, stops in zip(
        (-scheme.reach, *inner, scheme.reach), np.eye(pieces + 1, pieces), np.eye(pieces + 1, pieces, -1), strict=True
    ):
        z = end * ops.constant(np.kron(starts, (1 - places) / 2) + np.kron(stops, (1 + places) / 2)) + z
        width = end * ops.constant(np.kron(stops - starts, sizes)) + width
    return z, ops.maximum(width, 0.0) * ops.exp(-0.5 * z * z)


def quadrature_for(function: Function) -> Quadrature:
    """The cheapest scheme that is accurate. If there is none, the finest, with `fails_from`."""
    ops = NumpyBackend()
    with np.errstate(all="ignore"):
        scheme = _outline(lambda x: function(ops, x[:, None]).reshape(len(x), -1))
        mean, var = (grid.reshape(-1, 1) for grid in np.meshgrid(_MEANS, _VARIANCES))
        mean = mean + 0 * function(ops, mean)  # a column for each channel, if the function tells them apart

        def moments(**changes: Any) -> np.ndarray:
            return np.array(integrate(ops, function, scheme._replace(**changes), mean, var)[:2])

        fine, wide = moments(nodes=160), moments(nodes=160, reach=8)
        allowed = _TOLERANCE * np.maximum(np.abs(fine) / WIDEST, 1)
        enough = (count for count in _COUNTS if not (np.abs(moments(nodes=count) - fine) > allowed).any())
        scheme = scheme._replace(nodes=next(enough, _COUNTS[-1]))
        failing = (np.abs(moments() - wide) > 1e-3 * np.maximum(np.abs(wide), 1)).any(axis=(0, 2))
    return scheme._replace(fails_from=float(var[failing].min())) if failing.any() else scheme


def _outline(function: Callable[[np.ndarray], np.ndarray]) -> Quadrature:
    """Where to cut a `function` that gives a column for each channel."""

    def differences(x: np.ndarray, order: int) -> np.ndarray:
        return np.nan_to_num(np.abs(np.diff(function(x), order, axis=0)), posinf=0).max(axis=1)

    x = np.arange(-32, 32, _STEP) + _STEP / 3
    first, second, third = (differences(x, order) for order in (1, 2, 3))
    # A jump in the function, its slope or its curvature makes a spike of up to three third differences.
    spikes = third > 10 * np.maximum(np.roll(third, 4), np.roll(third, -4)) + 1e-3 * _STEP**2
    starts = np.flatnonzero(spikes & ~np.roll(spikes, 1) & ~np.roll(spikes, 2))
    kinks = set()
    for start in sorted(starts, key=lambda at: -third[at : at + 3].max())[:_MOST_KINKS]:
        place = x[start] + 1.5 * _STEP
        for radius in (4 * _STEP, _STEP / 8):
            near = place + np.linspace(-radius, radius, 200)
            place = near[differences(near, 3).argmax() + 1]
        kinks.add(round(float(place), 4) + 0.0)
    bend = round(float(x[1:-1][(second / (1 + (x[1:-1] / 10) ** 2)).argmax()]), 1) + 0.0
    smooth = third[np.convolve(spikes, np.ones(7), "same") == 0].max()
    length = _STEP * np.sqrt(first.max() / smooth) if smooth else 1.0
    return Quadrature(tuple(sorted(kinks)) or (bend,), bool(kinks), min(float(length), 1.0) / 8, _COUNTS[0])
