"""Forms of large random layers whose draws take little memory.

Most store one draw of the layer's noise, and turn it into others with a few random numbers for each channel. Every
draw still has the layer's distribution; for discrete weights, its mean and variance. The draws are uncorrelated but not
independent, which matters the less the larger the layer is.
"""

import math
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Correlated, Discrete, Distribution, Gaussian, KroneckerGaussian, Tied
from pfplab.distributions.base import mean_of
from pfplab.errors import InputError
from pfplab.layers import Dense, Dropout, Dropout1d, Dropout2d, Layer
from pfplab.layers.base import ForwardOnly, Wrapper
from pfplab.layers.linear import Linear
from pfplab.layers.recurrent.base import Recurrent, Sums, drawn_sums
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network, Path, inputs_by_path

#: Layers take a compact form while all draws together store more than this many numbers: 96 MB in float32.
MOST_ENTRIES = 24_000_000
# What has no such form, such as a random position embedding, is stored whole up to this multiple.
_WHOLE_FACTOR = 10
_ROTATIONS = 256
# Masks that differ by so few rotations, as for a few heads of attention, are too alike. Each row then has its own.
_FEW_CHANNELS = 8


def within_budget(net: Network, n: int, seed: int) -> Network:
    """`net` with its largest random layers in compact form, as far as `n` draws need that to fit `MOST_ENTRIES`."""
    places, sizes, random = inputs_by_path(net), _entries_by_path(net), np.random.default_rng(seed)
    counted, compact = sum(sizes.values()), dict[Path, Layer]()
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if n * counted <= MOST_ENTRIES or not sizes[path]:
            break
        counted -= sizes[path]  # small layers would make poor compact ones, so they do not pay for what stays whole
        if layer := _compact(*places[path], random):
            compact[path], sizes[path] = layer, sum(math.prod(each.shape) for each in layer.parameters().values())
            counted += sizes[path]
    if n * (entries := sum(sizes.values())) > (most := _WHOLE_FACTOR * MOST_ENTRIES):
        raise InputError(
            f"{n:,} fixed draws of this network need more than {4 * most // 10**6} MB. "
            f"At most {most // entries:,} fit. pfp.compile_sampler has no such limit."
        )
    return net.map_layers(lambda path, layer: compact.get(path, layer)) if compact else net


def entries_of_a_draw(net: Network) -> int:
    """How many random numbers one draw of `net` stores."""
    return sum(_entries_by_path(net).values())


def _entries_by_path(net: Network) -> dict[Path, int]:
    """A tie counts at its first use."""
    sizes, ties = {}, set[str]()
    for path, (layer, shape) in inputs_by_path(net).items():
        if isinstance(layer, Dropout):
            sizes[path] = shape[0] if isinstance(layer, Dropout1d | Dropout2d) else math.prod(shape)
            continue
        random = [each for each in layer.parameters().values() if isinstance(each, Distribution)]
        new = (each for each in random if not (isinstance(each, Tied) and each.name in ties))
        sizes[path] = layer._draws_in_a_pass(shape) * sum(math.prod(each.shape) for each in new)
        ties |= {each.name for each in random if isinstance(each, Tied)}
    return sizes


def _compact(layer: Layer, shape: Shape, random: np.random.Generator) -> Layer | None:
    """None for a layer that has no such form. A subclass may compute something else."""
    if isinstance(layer, Dropout) and type(layer) is Dropout and len(shape) > 1 and layer.p < 1:
        channels = shape[:2] if len(shape) > 2 and shape[0] < _FEW_CHANNELS else shape[:1]
        rotation = _uniform(np.arange(_ROTATIONS) / _ROTATIONS, *channels)
        return _RotatedDropout(layer.p, random.integers(1 << 16, size=shape) / (1 << 16), rotation)
    if isinstance(layer, Recurrent) and is_built_in(type(layer)) and not layer.redraw:
        weights = [weight for weight, _ in layer.sides]
        both_signs = [_uniform([-1, 1], size) for weight in weights for size in weight.shape[::-1]]
        return _FlipoutRecurrent(layer, [_offset(weight, random) for weight in weights], *both_signs)
    if not (isinstance(layer, Linear) and is_built_in(type(layer))):
        return None
    if any(isinstance(parameter, Tied) for parameter in layer.parameters().values()):
        return None
    if isinstance(weight := layer.weight, KroneckerGaussian):
        return _LocalKronecker(weight.arrays(), layer.bias, Gaussian(np.zeros(weight.shape[0]), 1.0))
    if not isinstance(weight, Distribution) or isinstance(weight, Correlated):
        return None
    mean, offset = layer.with_fields({"weight": weight.mean}), {"weight": _offset(weight, random), "bias": None}
    signs = (_uniform([-1, 1], size) for size in (shape[-1 if isinstance(layer, Dense) else 0], layer.output_units))
    return _Flipout(mean, layer.with_fields(offset), *signs)


def _offset(weight: Parameter, random: np.random.Generator) -> np.ndarray:
    """How far one draw lies from the mean."""
    if not isinstance(weight, Distribution):
        return np.zeros_like(weight)
    draws = weight.draw(lambda size: random.standard_normal((1, *size)), lambda size: random.random((1, *size)))
    return draws[0] - weight.mean


def _uniform(values: object, *shape: int) -> Discrete:
    values = np.asarray(values, float)
    return Discrete(values, np.full((*shape, len(values)), 1 / len(values)))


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


class _FlipoutRecurrent(Wrapper, ForwardOnly):
    """`_Flipout` for both weights of a recurrent layer. All steps share the signs."""

    offsets: list[np.ndarray]
    before_ih: Discrete
    after_ih: Discrete
    before_hh: Discrete
    after_hh: Discrete

    parameter_names = ("before_ih", "after_ih", "before_hh", "after_hh")

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        def flipped(side: int, before: Discrete, after: Discrete) -> Sums:
            (weight, bias), inner, outer = self.layer.sides[side], ops.draw(before), ops.draw(after)
            mean, offset = drawn_sums(ops, mean_of(weight), bias), ops.constant(self.offsets[side])

            def sums(x: Moments) -> Moments:
                last = len(x.mean.shape) - 1
                noise = ops.dense(x.mean * ops.align(inner, x.mean, last), offset)
                return Moments(mean(x).mean + noise * ops.align(outer, noise, last))

            return sums

        both = [flipped(0, self.before_ih, self.after_ih), flipped(1, self.before_hh, self.after_hh)]
        return self.layer.unroll(ops, Moments(x), both).mean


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
