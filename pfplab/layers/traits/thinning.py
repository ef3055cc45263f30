"""Estimates of a convolutional network's noise from a fixed sample of its sources.

The noise that a kernel gives an output is a sum with one term for each weight. Of an input channel's n cells, a
*thinned* kernel keeps r, and counts each of them n/r times. Neighbouring cells see much the same, and the channels
keep different cells, so the errors largely cancel. The independent noise of an image is such a sum over positions.
"""

import math
from dataclasses import dataclass

import numpy as np

from pfplab.backend import Backend, Moments, Tensor, Window
from pfplab.backend.tensors import product_variance
from pfplab.backend.window import on_image
from pfplab.checks import Shape
from pfplab.distributions import Tied
from pfplab.distributions.base import varies
from pfplab.layers.traits.linearisation import Structure
from pfplab.layers.traits.weights import Convolution

# A map of side s keeps the share _FULL_SIDE/s of the cells: the finer it is, the more alike are its neighbours.
_FULL_SIDE = 2
# All input channels together keep at least so many cells.
_FEWEST_CELLS = 16
# A sample that holds almost none of a channel's noise is scaled up by at most this factor.
_LARGEST_GAIN = 1e3
# Images of at least this side keep every third row and column. An even step would meet one phase of a stride of 2.
_LARGE_SIDE, _KEPT_POSITIONS = 12, np.s_[..., 1::3, 1::3]


@dataclass(frozen=True, kw_only=True)
class _Thinned(Convolution):
    """A convolution without groups whose kernel has noise in `kept` cells of each input channel."""

    kept: int

    def weight_variance(self, ops: Backend, x: Moments) -> Tensor | None:
        def contract(x: Tensor, var: Tensor) -> Tensor:
            return self.from_image(ops.conv2d(self._at_cells(ops, x), var[..., None, None], Window((1, 1)), 1))

        return product_variance(x, Moments(None, self._kept_variances(ops) * (self._cells / self.kept)), contract)

    def weight_effects(self, ops: Backend, sensitivities: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The kept variances are scaled so that each output channel keeps its noise, summed over the positions."""
        powers = ops.sum(ops.windows(self.as_image(x * x), self.window, 0.0), (2, 3))
        var, is_kept = self.as_image(self.read(ops).var), ops.constant(self._picks.sum(axis=1))
        whole, sampled = (ops.conv2d(powers, each, Window(self.window.kernel), 1) for each in (var, var * is_kept))
        gain = ops.store(whole / (ops.maximum(sampled, whole / _LARGEST_GAIN) + ops.tiny))
        effects = ops.kernel_gradient(self.as_image(sensitivities), self._at_cells(ops, x), Window((1, 1)), 1)
        return effects[:, :, :, 0, 0, 0], ops.transpose(self._kept_variances(ops), (1, 0)) * gain[:, None, :, 0, 0]

    @property
    def _cells(self) -> int:
        return math.prod(self.window.kernel)

    @property
    def _picks(self) -> np.ndarray:
        """(in, kept, rows, columns), with 1 at each kept cell. Steps near the golden section visit all evenly."""
        cells, inputs = self._cells, self.weight.shape[1]
        step = min((n for n in range(1, cells) if math.gcd(n, cells) == 1), key=lambda n: abs(n - 0.382 * cells))
        return np.eye(cells)[step * np.arange(inputs * self.kept) % cells].reshape(inputs, -1, *self.window.kernel)

    def _kept_variances(self, ops: Backend) -> Tensor:
        """As (out, kept · in)."""
        picked = self.as_image(self.read(ops).var)[:, None] * ops.constant(self._picks.swapaxes(0, 1))
        return ops.reshape(ops.sum(picked, (3, 4)), (picked.shape[0], math.prod(picked.shape[1:3])))

    def _at_cells(self, ops: Backend, x: Tensor) -> Tensor:
        """What the kept cells see of `x` at each position, as (batch, kept · in, H', W')."""
        (batch, inputs, *_), picks = x.shape, ops.constant(self._picks.reshape(-1, 1, *self.window.kernel))
        seen = ops.conv2d(self.as_image(x), picks, self.window, inputs)
        by_channel = ops.reshape(seen, (batch, inputs, self.kept, *seen.shape[2:]))
        return ops.reshape(ops.transpose(by_channel, (0, 2, 1, 3, 4)), seen.shape)


def thinned(structure: Structure, shape: Shape) -> Structure:
    """`structure` with a thinned kernel, for inputs of `shape`. It is returned itself if it has none to thin."""
    if type(structure) is not Convolution or structure.groups > 1:
        return structure
    if isinstance(structure.weight, Tied) or not varies(structure.weight):
        return structure
    cells, positions = math.prod(structure.window.kernel), structure.window.positions(on_image(shape[1:], 1))
    kept = max(int(cells * _FULL_SIDE / math.sqrt(math.prod(positions))), math.ceil(_FEWEST_CELLS / shape[0]))
    return _Thinned(**vars(structure), kept=kept) if 2 * kept <= cells else structure


def terms_left_out(structure: Structure, shape: Shape) -> int:
    """How many of each output's weights have no noise once the kernel is thinned."""
    sparse = thinned(structure, shape)
    return structure.terms - sparse.kept * shape[0] if isinstance(sparse, _Thinned) else 0


def at_fewer_positions(sensitivities: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
    """The sensitivities to independent noise and its variances, with a sample for all positions of a large image."""
    shape = getattr(var, "shape", ())
    if len(shape) != 4 or min(shape[2:]) < _LARGE_SIDE:
        return sensitivities, var
    kept = var[_KEPT_POSITIONS]
    return sensitivities[_KEPT_POSITIONS], kept * (math.prod(shape[2:]) / math.prod(kept.shape[2:]))
