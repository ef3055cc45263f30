"""Noise on the activations."""

import math
from typing import ClassVar

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape, as_number
from pfplab.errors import InputError
from pfplab.layers.base import Layer
from pfplab.layers.traits import Gain, Structure


class Dropout(Layer):
    """Monte-Carlo dropout, which is always on: zero with probability p, and otherwise x/(1 - p).

    Exact: m' = m and v' = (v + p·m²)/(1 - p). With p = 1 everything is zero, as in PyTorch.

    A draw of the sampler is one ordinary network, so all examples of a batch share its mask as they
    share its weights. Training gives each example its own.

    Parameters
    ----------
    p : float
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        name = type(self).__name__
        self._set(p=as_number(self.p, f"{name}'s p"))
        if not 0 <= self.p <= 1:
            raise InputError(f"{name}'s p is the probability of a zero, from 0 to 1, but is {self.p:g}.")

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p)

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if self.p == 0:
            return x
        if self.p == 1:
            return Moments(0 * x.mean)
        added = self.p * x.mean * x.mean
        return Moments(x.mean, 1 / (1 - self.p) * (added if x.var is None else added + x.var))

    def structure(self, shape: Shape) -> Structure:
        return Gain(lambda ops, x: float(self.p < 1), noisy=self.p > 0)


class _ChannelDropout(Dropout):
    """Drops whole channels. Each entry has the moments of `Dropout`, and a channel's positions share the noise."""

    _axes: ClassVar[tuple[str, ...]]

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != len(self._axes):
            raise InputError(f"it takes shape ({', '.join(self._axes)})")
        return shape

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        corner = x[(..., *[slice(1)] * (len(self._axes) - 1))]
        return x * ops.dropout(0 * corner + 1, self.p)

    def structure(self, shape: Shape) -> Structure:
        if self.p in (0, 1):
            return super().structure(shape)
        return Gain(lambda ops, x: 1.0, shared=lambda ops, x: [math.sqrt(self.p / (1 - self.p)) * x.mean])


class Dropout1d(_ChannelDropout):
    """`Dropout` of whole channels of a signal, as ``torch.nn.Dropout1d`` in training. Exact for each output."""

    _axes = ("channels", "length")


class Dropout2d(_ChannelDropout):
    """`Dropout` of whole channels of an image, as ``torch.nn.Dropout2d`` in training. Exact for each output."""

    _axes = ("channels", "height", "width")
