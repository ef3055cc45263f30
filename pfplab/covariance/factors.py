"""Activations as a mean, noise that entries share, and an independent rest."""

from dataclasses import dataclass, field

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.backend.transposes import padded

#: The most factors that are carried. Each costs about one ordinary forward pass.
MOST_FACTORS = 256


@dataclass(frozen=True)
class Factored:
    """``mean + Σₖ factors[k]·εₖ + independent noise of variance rest``, for standard normal εₖ.

    Attributes
    ----------
    mean : Tensor
    rest : Tensor, optional
    factors : Tensor of shape (batch, slots, ...), optional
        Slots beyond its last are zero.
    entering : dict
        More independent noise, as signed standard deviations. Entry by entry, ``entering[d]`` is the
        noise that entered the container at depth d, so that the container's branches can agree on it.
    """

    mean: Tensor
    rest: Tensor | None = None
    factors: Tensor | None = None
    entering: dict[int, Tensor] = field(default_factory=dict)

    def independent(self) -> Tensor | None:
        """The variance that no two entries share."""
        return total(self.rest, *(noise * noise for noise in self.entering.values()))

    def marginal(self, ops: Backend) -> Moments:
        """Each entry's mean and whole variance."""
        shared = None if self.factors is None else ops.sum(self.factors * self.factors, (1,))
        return Moments(self.mean, total(self.independent(), shared))


class Slots:
    """Hands out the slots of one pass, so that different sources of noise stay uncorrelated.

    Once all are taken they are used again under fixed, irregular signs. The correlations that this
    invents are as often positive as negative.
    """

    def __init__(self) -> None:
        self._taken = 0

    def add(self, ops: Backend, factors: Tensor | None, new: Tensor, whole: bool = False) -> Tensor:
        """`factors` and one more for each channel of `new`, which touches it alone, or one for the `whole` of it."""
        channels, start = 1 if whole else new.shape[1], self._taken
        self._taken += channels
        held = 0 if factors is None else factors.shape[1]
        numbers = np.arange(start, self._taken)
        signs = np.where(numbers < MOST_FACTORS, 1.0, _signs(self._taken)[start:])
        placement = np.zeros((min(self._taken, MOST_FACTORS), channels))
        placement[numbers % MOST_FACTORS, np.arange(channels)] = signs
        placement = placement.reshape(*placement.shape, *[1] * (len(new.shape) - 2))
        if factors is None:
            return new[:, None] * ops.constant(placement)
        if self._taken <= MOST_FACTORS:
            return ops.concat([factors, new[:, None] * ops.constant(placement[held:])], 1)
        return with_slots(ops, factors, len(placement)) + new[:, None] * ops.constant(placement)


def with_slots(ops: Backend, factors: Tensor, slots: int) -> Tensor:
    """`factors`, filled up with zeros."""
    return padded(ops, factors, 1, 0, slots - factors.shape[1])


def _signs(count: int) -> np.ndarray:
    """The start of one fixed sequence of signs. NumPy never changes a bit generator's raw stream."""
    return 1.0 - 2.0 * (np.random.PCG64(0).random_raw(count) & np.uint64(1))
