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


class _CheaperRule(Wrapper):
    """`layer` with another moment rule."""

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        return self.layer.forward(ops, x)

    def structure(self, shape: Shape) -> Any:
        return self.layer.known_structure(shape)


class LargestMeanPool(_CheaperRule):
    """A max-pooling that passes on the input with the largest mean, as if all inputs of a window moved together."""

    def moments(self, ops: Backend, x: Moments) -> Moments:
        ops.enter(self.layer)
        return replace(self.layer, rule="largest-mean").moments(ops, x)


class AveragedWeights(_CheaperRule):
    """A dense layer or a convolution whose variance uses averages in place of its weights.

    Each field names some of `variance_terms`: "weight" for V in V·(m² + v), and "input" for M² in M²·v.

    Attributes
    ----------
    over_window : frozenset of str
        A kernel is replaced by its average over the window. That is a 1×1 convolution and a box filter.
    of_rank_one : frozenset of str
        The weights are replaced by a factor for each input times a factor for each output, with the same sums.
    """

    over_window: frozenset[str]
    of_rank_one: frozenset[str]

    def moments(self, ops: Backend, x: Moments) -> Moments:
        ops.enter(self.layer)
        trait = self.structure(tuple(x.mean.shape[1:]))
        weight, bias = trait.read(ops), trait.read_bias(ops)
        terms = variance_terms(x, weight)
        terms |= {name: _with_one_input(ops, *terms[name]) for name in terms if name in self.of_rank_one}
        boxed = {name: terms.pop(name) for name in list(terms) if name in self.over_window}
        var = total(
            *(trait.contract(ops, *pair) for pair in terms.values()),
            _averaged_sum(ops, [pair for name, pair in boxed.items() if name not in self.of_rank_one], trait),
            _averaged_sum(ops, [pair for name, pair in boxed.items() if name in self.of_rank_one], trait),
        )
        mean = trait.contract(ops, x.mean, weight.mean)
        if var is None and bias.var is not None:
            var = 0 * ops.abs(mean)
        shift, spread = (None if part is None else trait.align_bias(ops, part, mean) for part in (bias.mean, bias.var))
        return Moments(total(mean, shift), total(var, spread))


def _with_one_input(ops: Backend, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The average of the input channels, each counted by its share of all weights, and the weights summed over them."""
    axis = len(x.shape) - 1 if len(weight.shape) == 2 else 1
    shares = ops.sum(weight, (0, *range(2, len(weight.shape))))
    shares = shares / ops.maximum(ops.sum(shares, (0,)), ops.tiny)
    average = ops.sum(x * ops.align(shares, x, axis), (axis,))
    return ops.reshape(average, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), ops.sum(weight, (1,))[:, None]


def _averaged_sum(ops: Backend, terms: list[tuple[Tensor, Tensor]], trait: Convolution) -> Tensor | None:
    if not terms:
        return None
    window, (outputs, inputs, *_) = trait.window, terms[0][1].shape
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
