"""Which entries of a network's input are the indices of an `Embedding`, and which values those may take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.checks import Shape, first_index
from pfplab.distributions import Gaussian
from pfplab.distributions.base import mean_of
from pfplab.errors import InputError
from pfplab.layers import Add, Concat, Embedding, Layer, Normalize
from pfplab.layers.containers.base import Container
from pfplab.layers.embedding import LARGEST_INDEX
from pfplab.layers.shapes.reshape import Rearranging
from pfplab.network.memory import once_for_each_network
from pfplab.network.structure import Network


@dataclass(frozen=True, eq=False)
class Indices:
    """The index entries of a network's input. It is false if there are none.

    Attributes
    ----------
    mask, low, high : ndarray
        In the shape of one example: where the indices are, and the least and the greatest value of each.
    computed : tuple of Embedding
        Those that read anything but entries of the input plus whole numbers. Only a pass can check their indices.
    """

    mask: np.ndarray
    low: np.ndarray
    high: np.ndarray
    computed: tuple[Embedding, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.mask.any())

    def filled(self, x: np.ndarray, seed: int = 0) -> np.ndarray:
        """The batch `x` with random valid indices. An example ends in up to half zeros, as a padded text does."""
        if not self:
            return x
        random = np.random.RandomState(seed)  # its stream is frozen
        values = np.floor(self.low + random.rand(*x.shape) * (self.high + 1 - self.low))
        before = (np.cumsum(self.mask) - 1).reshape(self.mask.shape) / self.mask.sum()
        padded = before >= np.linspace(0.5, 1, len(x)).reshape(-1, *[1] * self.mask.ndim)
        return np.where(self.mask, np.where(padded, 0, values).clip(self.low, self.high), x).astype(x.dtype)

    def check(self, batch: np.ndarray | Gaussian, names: tuple[str, ...] | None = None) -> None:
        """Refuse a `batch` with an invalid or uncertain index. `names` are those of the features."""
        if not self:
            return
        x = mean_of(batch)
        wrong = self.mask & ((x < self.low) | (x > self.high) | (x != np.floor(x)))
        if not (faults := wrong | (self.mask & (batch.var > 0)) if isinstance(batch, Gaussian) else wrong).any():
            return
        at = first_index(faults)
        entry = np.ravel_multi_index(at[1:], self.mask.shape) if at[1:] else 0
        place = f"at {at}" + (f", the feature {names[entry]!r}" if names else "")
        if not wrong[at]:
            raise InputError(f"The input has a variance {place}, which is an index of an Embedding. Set it to 0.")
        raise InputError(
            f"The input holds {x[at]:.10g} {place}, which is an index of an Embedding. "
            f"It must be a whole number from {self.low[at[1:]]:.0f} to {self.high[at[1:]]:.0f}."
        )


class _Origin(NamedTuple):
    """For each entry of a batch of one: the input's `entry` that it equals after a `shift`. 1 is the first; 0 none."""

    entry: np.ndarray
    shift: np.ndarray


@once_for_each_network
def indices_of(net: Network) -> Indices:
    """What the embeddings of `net` ask of its input. Whatever makes or changes inputs must keep to it."""
    shape, size = net.input_shape, math.prod(net.input_shape)
    if not any(isinstance(layer, Embedding) for _, layer in net.walk()):
        return Indices(np.array(False), np.zeros(()), np.zeros(()))
    reads: list[tuple[Embedding, _Origin | None]] = []
    _follow(net.layers, shape, _Origin(np.arange(1.0, size + 1).reshape(1, *shape), np.zeros((1, *shape))), reads)
    mask, low, high = np.zeros(size + 1, bool), np.full(size + 1, -1.0 * LARGEST_INDEX), np.full(size + 1, np.inf)
    for layer, origin in reads:
        if origin is not None:
            mask[entries := origin.entry.astype(int)] = True
            np.maximum.at(low, entries, -origin.shift)
            np.minimum.at(high, entries, np.minimum(layer.weight.shape[0] - origin.shift, LARGEST_INDEX) - 1)
    computed = tuple(layer for layer, origin in reads if origin is None or not origin.entry.all())
    least, greatest = (np.where(mask, each, 0)[1:].reshape(shape) for each in (low + 0.0, high))  # without -0.0
    return Indices(mask[1:].reshape(shape), least, greatest, computed)


def is_whole_shift(layer: Layer) -> bool:
    """Whether `layer` only adds whole numbers, as where the categories of several columns share one table."""
    return type(layer) is Normalize and bool((layer.std == 1).all() and (layer.mean % 1 == 0).all())


def _follow(
    layers: Iterable[Layer], shape: Shape, origin: _Origin | None, reads: list[tuple[Embedding, _Origin | None]]
) -> _Origin | None:
    """The origin of the output of `layers`, or None if it is computed. Each embedding is added to `reads`."""
    ops = NumpyBackend()
    for layer in layers:
        if isinstance(layer, Embedding):
            reads.append((layer, origin))
        if isinstance(layer, Container):
            origin = _merged(layer, [_follow(route, shape, origin, reads) for route in layer.routes().values()], shape)
        elif origin and isinstance(layer, Rearranging):
            origin = _Origin(*(layer.forward(ops, each) for each in origin))
        elif origin and is_whole_shift(layer):
            origin = origin._replace(shift=layer.forward(ops, origin.shift))
        else:
            origin = None
        shape = layer.output_shape(shape)
    return origin


def _merged(layer: Container, origins: list[_Origin | None], shape: Shape) -> _Origin | None:
    if isinstance(layer, Add) and layer.coefficients() == (1.0,):  # a mere sequence of layers
        return origins[0]
    if not isinstance(layer, Concat) or not any(origins):
        return None
    computed = (np.zeros((1, *Network(route, shape).output_shape)) for route in layer.parts)
    parts = [origin or _Origin(zeros, zeros) for origin, zeros in zip(origins, computed, strict=True)]
    return _Origin(*(layer.merge(NumpyBackend(), each) for each in zip(*parts, strict=True)))
