"""Forms of large random layers whose draws take little memory.

Most store one draw of the layer's noise, and turn it into others with a few random numbers for each channel. Every
draw still has the layer's distribution; for discrete weights, its mean and variance. The draws are uncorrelated but not
independent, which matters the less the larger the layer is.
"""

import math
from typing import Any

import numpy as np

from pfplab.backend import Backend, Parameter, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Correlated, Discrete, Distribution, Gaussian, KroneckerGaussian, Tied
from pfplab.errors import InputError
from pfplab.layers import Dense, Dropout, Dropout1d, Dropout2d, Layer
from pfplab.layers.base import ForwardOnly, Wrapper
from pfplab.layers.linear import Linear
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network, Path, inputs_by_path

#: All draws together store at most this many numbers: 96 MB in float32.
MOST_ENTRIES = 24_000_000
_ROTATIONS = 256


def within_budget(net: Network, n: int, seed: int) -> Network:
    """`net` with its largest random layers in compact form, as far as `n` draws need that to fit `MOST_ENTRIES`."""
    places, random = inputs_by_path(net), np.random.default_rng(seed)
    sizes = {path: _own_entries(*place) for path, place in places.items()}
    compact: dict[Path, Layer] = {}
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if n * sum(sizes.values()) > MOST_ENTRIES and (layer := _compact(*places[path], random)):
            compact[path], sizes[path] = layer, sum(math.prod(each.shape) for each in layer.parameters().values())
    if n * sum(sizes.values()) > MOST_ENTRIES:
        raise InputError(
            f"{n:,} fixed draws of this network need more than {4 * MOST_ENTRIES // 10**6} MB. "
            f"At most {MOST_ENTRIES // sum(sizes.values()):,} fit. pfp.compile_sampler has no such limit."
        )
    return net.map_layers(lambda path, layer: compact.get(path, layer)) if compact else net


def entries_of_a_draw(net: Network) -> int:
    """How many random numbers one draw of `net` stores."""
    return sum(_own_entries(*place) for place in inputs_by_path(net).values())


def _own_entries(layer: Layer, shape: Shape) -> int:
    if isinstance(layer, Dropout):
        return shape[0] if isinstance(layer, Dropout1d | Dropout2d) else math.prod(shape)
    return sum(math.prod(each.shape) for each in layer.parameters().values() if isinstance(each, Distribution))


def _compact(layer: Layer, shape: Shape, random: np.random.Generator) -> Layer | None:
    """None for a layer that has no such form. A subclass may compute something else."""
    if isinstance(layer, Dropout) and type(layer) is Dropout and len(shape) > 1 and layer.p < 1:
        return _RotatedDropout(
            layer.p,
            random.integers(1 << 16, size=shape) / (1 << 16),
            _uniform(np.arange(_ROTATIONS) / _ROTATIONS, shape[0]),
        )
    if not (isinstance(layer, Linear) and is_built_in(type(layer))):
        return None
    if any(isinstance(parameter, Tied) for parameter in layer.parameters().values()):
        return None
    if isinstance(weight := layer.weight, KroneckerGaussian):
        return _LocalKronecker(weight.arrays(), layer.bias, Gaussian(np.zeros(weight.shape[0]), 1.0))
    if not isinstance(weight, Distribution) or isinstance(weight, Correlated):
        return None
    draw = weight.draw(lambda size: random.standard_normal((1, *size)), lambda size: random.random((1, *size)))[0]
    mean, offset = layer.with_fields({"weight": weight.mean}), {"weight": draw - weight.mean, "bias": None}
    signs = (_uniform([-1, 1], size) for size in (shape[-1 if isinstance(layer, Dense) else 0], layer.output_units))
    return _Flipout(mean, layer.with_fields(offset), *signs)


def _uniform(values: object, size: int) -> Discrete:
    values = np.asarray(values, float)
    return Discrete(values, np.full((size, len(values)), 1 / len(values)))


class _Flipout(Wrapper, ForwardOnly):
    """One draw's `offset` from the mean weights of `layer`, under random signs for the input and the output channels.

    All positions share the signs, so each draw is one ordinary kernel (Wen et al., 2018). It takes twice the work.
    """

    offset: Any
    before: Discrete
    after: Discrete

    parameter_names = ("before", "after")

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        noise = self.offset.forward(ops, x * self.offset.align_bias(ops, ops.draw(self.before), x))
        return self.layer.forward(ops, x) + noise * self.offset.align_bias(ops, ops.draw(self.after), noise)


class _LocalKronecker(ForwardOnly):
    """Draws a dense layer's outputs, which are independent along the left basis of its `KroneckerGaussian`."""

    weight: dict[str, np.ndarray]
    bias: Parameter | None
    noise: Gaussian

    parameter_names = ("bias", "noise")
    _also_takes = (Correlated,)

    def output_shape(self, shape: Shape) -> Shape:
        return self.noise.shape

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        mean, left, variances = (ops.constant(self.weight[name]) for name in ("mean", "left", "variances"))
        rotated = ops.dense(x, ops.constant(self.weight["right"].T))
        std = ops.sqrt(ops.dense(rotated * rotated, variances))
        out = ops.dense(x, mean) + ops.dense(std * ops.align(ops.draw(self.noise), std), left)
        return out if self.bias is None else out + ops.align(ops.draw(self.bias), out)


class _RotatedDropout(ForwardOnly):
    """Dropout by fixed `uniform` numbers, to which each draw adds a `rotation` for each channel, modulo 1."""

    p: float
    uniform: np.ndarray
    rotation: Discrete

    parameter_names = ("rotation",)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        # The product with 0 keeps the compiler from working out every draw's mask beforehand.
        shifted = (0 * x + ops.constant(self.uniform)) + ops.align(ops.draw(self.rotation), x)
        return ops.where(ops.where(shifted < 1, shifted, shifted - 1) < self.p, 0.0, x / (1 - self.p))
