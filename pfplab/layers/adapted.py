"""Layers that only an adapted pass runs, among a network's own. None of them changes the forward pass."""

import math
from dataclasses import replace
from typing import Any

from pfplab.backend import Backend, Moments, Tensor, Window
from pfplab.backend.tensors import total, variance_terms
from pfplab.checks import Shape, frozen
from pfplab.layers.base import Wrapper
from pfplab.layers.shapes.reshape import Identity
from pfplab.layers.traits import Convolution


class Correction(Identity):
    """Multiplies each channel's variance by `gain`."""

    gain: Any

    def __post_init__(self) -> None:
        self._set(gain=frozen(self.gain, "A fitted gain"))

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if x.var is None:
            return x
        # A compiled dense layer squares its means instead of loading the squares, unless a gain is folded into those.
        var = ops.store(x.var) if len(x.var.shape) == 2 else x.var
        return Moments(x.mean, var * ops.align(ops.constant(self.gain), var))


class WindowAveragedConv(Wrapper):
    """A convolution whose variance uses a kernel's average over the window in place of the kernel.

    That is a 1×1 convolution and a box filter. `terms` says for which of `variance_terms`: "weight" averages V in
    V·(m² + v), and "input" averages M² in M²·v.
    """

    terms: frozenset[str]

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return self.layer.forward(ops, x)

    def structure(self, shape: Shape) -> Any:
        return self.layer.known_structure(shape)

    def moments(self, ops: Backend, x: Moments) -> Moments:
        ops.enter(self.layer)
        trait: Convolution = self.structure(tuple(x.mean.shape[1:]))
        weight, bias = trait.read(ops), trait.read_bias(ops)
        mean, terms = trait.contract(ops, x.mean, weight.mean), variance_terms(x, weight).items()
        var = total(
            *(trait.contract(ops, *pair) for name, pair in terms if name not in self.terms),
            _averaged_sum(ops, [pair for name, pair in terms if name in self.terms], trait),
        )
        shift, spread = (None if part is None else ops.align(part, mean) for part in (bias.mean, bias.var))
        return Moments(total(mean, shift), total(var, spread))


def _averaged_sum(ops: Backend, terms: list[tuple[Tensor, Tensor]], trait: Convolution) -> Tensor | None:
    if not terms:
        return None
    window, (outputs, inputs, *_) = trait.window, trait.weight.shape
    terms = [(trait.as_image(x), trait.as_image(kernel)) for x, kernel in terms]

    def mixed(x: Tensor, kernel: Tensor) -> Tensor:
        mean = ops.sum(kernel, (2, 3)) / math.prod(window.kernel)
        return ops.conv2d(x, ops.reshape(mean, (outputs, inputs, 1, 1)), Window((1, 1)), trait.groups)

    # The two steps commute. Filter the side with fewer channels, and the input where a stride thins it out.
    if window.stride != (1, 1) or len(terms) * inputs * trait.groups < outputs:
        return trait.from_image(total(*(mixed(_box_filter(ops, x, window), kernel) for x, kernel in terms)))
    return trait.from_image(_box_filter(ops, total(*(mixed(x, kernel) for x, kernel in terms)), window))


def _box_filter(ops: Backend, x: Tensor, window: Window) -> Tensor:
    """Each window's sum, taken down its columns and then along its row."""
    (rows, columns), (down, across) = window.kernel, window.stride
    x = ops.sum(ops.windows(x, replace(window, kernel=(rows, 1), stride=(down, 1)), 0.0), (-2, -1))
    return ops.sum(ops.windows(x, Window((1, columns), (1, across), window.dilation), 0.0), (-2, -1))
