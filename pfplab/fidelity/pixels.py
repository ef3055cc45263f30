"""The pixels on which a method is measured. A long run of draws of whole images would not fit in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pfplab.checks import Shape
from pfplab.chunks import FITS_MEMORY, chunks_within
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.network import Network
from pfplab.prediction.axes import targets_first
from pfplab.prediction.drawn import DrawnGaussian
from pfplab.prediction.head import Head

# By default a data set is measured on so many pixels in all. A regressor gets fewer, since its CRPS is slow.
_CLASSIFIER_PIXELS, _REGRESSOR_PIXELS = 1 << 14, 1 << 13
#: The fewest pixels that an example gets by default.
FEWEST_PIXELS = 16


@dataclass(frozen=True, eq=False)
class PixelSample:
    """Random pixels of each example of a batch. Indexing selects examples.

    Each example has its own, so a bootstrap over the examples also covers the choice of the pixels.

    Attributes
    ----------
    whole : Head
        The network's head, which is for all pixels.
    entries : ndarray of shape (batch, channels, pixels), or None
        Flat indices into an example's result. None keeps all of it, as for every task without pixels.
    """

    whole: Head
    entries: np.ndarray | None = None

    @classmethod
    def of(cls, head: Head, examples: int, count: int | None = None, seed: int = 0) -> "PixelSample":
        """`count` pixels of each example, or by default as many as can be scored in seconds."""
        if not head.has_pixels:
            return cls(head)
        numbers = np.arange(math.prod(head.shape)).reshape(head.shape)
        flat = targets_first(numbers, head.channel_axis, numbers.ndim).reshape(head.channels, -1)
        count = count or max(
            (_REGRESSOR_PIXELS if head.is_continuous else _CLASSIFIER_PIXELS) // examples, FEWEST_PIXELS
        )
        if count >= flat.shape[1]:
            return cls(head)
        random = np.random.default_rng(seed)
        return cls(
            head, np.array([flat[:, random.choice(flat.shape[1], count, replace=False)] for _ in range(examples)])
        )

    @cached_property
    def head(self) -> Any:
        """The head for the sampled pixels, which makes results from what `take` gives."""
        return self.whole if self.entries is None else self.whole._for_entries(self.entries)

    @property
    def note(self) -> str:
        """How many pixels were sampled, in words. Empty if all are kept."""
        if self.entries is None:
            return ""
        (_, channels, count), size = self.entries.shape, math.prod(self.whole.shape)
        return f"{count:,} random pixels of each example's {size // channels:,}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs only the shapes, and not the head's weights."""
        return PixelSample, (Head(shape=self.whole.shape), self.entries)

    def __getitem__(self, rows: Any) -> "PixelSample":
        return self if self.entries is None else replace(self, entries=self.entries[rows])

    def shape_of(self, shape: Shape) -> Shape:
        """What `take` makes of an example of this `shape`."""
        if self.entries is None:
            return shape
        _, channels, count = self.entries.shape
        return channels * math.prod(shape) // math.prod(self.whole.shape), count

    def take(self, values: np.ndarray) -> np.ndarray:
        """The sampled pixels of the body's outputs, with any leading axis of draws: (..., batch, channels, pixels)."""
        if (entries := self.entries) is None:
            return values
        leading, size = values.shape[: -len(self.whole.shape)], math.prod(self.whole.shape)
        flat = values.reshape(*leading, -1)
        if flat.shape[-1] > size:  # the second half is a regressor's noise
            entries = np.concatenate([entries, entries + size], axis=1)
        return flat[..., np.arange(len(entries))[:, None, None], entries]

    def targets(self, y: np.ndarray) -> np.ndarray:
        """The labels or targets at the sampled pixels, from those that `Head.targets` has checked."""
        if self.entries is None or self.whole.is_continuous:
            return self.take(y)
        return np.take_along_axis(y.reshape(len(y), -1), self.entries[:, 0], axis=1)

    def draws(self, run: Callable[[Any], np.ndarray], x: Any, n: int) -> np.ndarray:
        """The sampled pixels of the body's `n` draws for `x`. `run` makes them, for a few examples at a time."""
        if self.entries is None:
            return run(x)
        return np.concatenate([self[rows].take(run(x[rows])) for rows in self._chunks(n)], axis=1)

    def moments(self, run: Callable[[Any], Gaussian], x: Any) -> Gaussian:
        """As `draws`, where `run` gives the body's moments."""
        if self.entries is None:
            return run(x)
        outs = ((self[rows], run(x[rows])) for rows in self._chunks(1))
        parts = [(some.take(out.mean), some.take(out.var)) for some, out in outs]
        return unchecked(*map(np.concatenate, zip(*parts, strict=True)))

    def part_to_run(self, net: Network) -> Network:
        """The network for `result`: its body, if pixels are taken before the head."""
        return net.body if self.whole.has_pixels else net

    def result(self, run: Callable[[Any], Any], x: Any, n: int = 0) -> Gaussian:
        """The network's result for `x`, where `run` is the pass of `part_to_run`, or `n` fixed draws of it."""
        if not self.whole.has_pixels:
            return run(x)
        if n:
            return DrawnGaussian(self.head.draws(self.draws(lambda some: run(some).draws, x, n)))
        out = self.moments(run, x)
        return self.head.gaussian(out.mean, out.var)

    def _chunks(self, n: int) -> list[slice]:
        assert self.entries is not None
        return chunks_within(len(self.entries), n * math.prod(self.whole.shape), 4 * FITS_MEMORY)
