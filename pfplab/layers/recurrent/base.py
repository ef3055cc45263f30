"""What all recurrent layers share: their weights, and the loop over the steps."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.backend.tensors import product_variance, total
from pfplab.checks import Shape, as_flag
from pfplab.errors import InputError
from pfplab.layers.arguments import as_parameter
from pfplab.layers.base import Layer
from pfplab.layers.recurrent.signals import Signal, signals_of
from pfplab.layers.recurrent.through_time import ThroughTime
from pfplab.layers.traits import Structure

#: The weighted sums of the input or of the hidden state, with their bias.
Sums = Callable[[Moments], Moments]


class Recurrent(Layer):
    """Runs a cell over examples of shape (steps, features), from a state of zeros. `LSTM` describes the arguments."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any = None
    bias_hh: Any = None
    reverse: bool = False
    redraw: bool = False

    parameter_names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

    #: How many weighted sums, and how many states, a unit has. The first state is the hidden one.
    gates: ClassVar[int]
    states: ClassVar[int] = 1

    def __post_init__(self) -> None:
        kind = type(self).__name__
        given = {name: as_parameter(value, f"{kind}'s {name}") for name, value in self.parameters().items()}
        self._set(**given, **{name: as_flag(getattr(self, name), f"{kind}'s {name}") for name in ("reverse", "redraw")})
        shapes = {name: tuple(value.shape) for name, value in given.items()}
        features, hidden = (max((1, *shapes.get(name, ())[-1:])) for name in ("weight_ih", "weight_hh"))
        rows = self.gates * hidden
        wanted = {"weight_ih": (rows, features), "weight_hh": (rows, hidden)}
        for name, shape in (dict.fromkeys(shapes, (rows,)) | wanted).items():
            if (found := shapes.get(name)) != shape:
                raise InputError(f"{kind}'s {name} must have shape {shape} for {hidden} units, but has shape {found}.")

    @property
    def hidden_size(self) -> int:
        return self.weight_hh.shape[1]

    @property
    def sides(self) -> tuple[tuple[Parameter, Parameter | None], ...]:
        """The weight and the bias for the input, and those for the hidden state."""
        return (self.weight_ih, self.bias_ih), (self.weight_hh, self.bias_hh)

    @abstractmethod
    def cell(
        self, ops: Backend, from_input: Sequence[Signal], from_hidden: Sequence[Signal], before: Sequence[Signal]
    ) -> Sequence[Signal]:
        """The states after one step, from each gate's two sums and the states `before` it."""

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 2 or shape[1] != self.weight_ih.shape[1]:
            raise InputError(f"it takes shape (steps, {self.weight_ih.shape[1]})")
        return shape[0], self._states_in_output * self.hidden_size

    def working_size(self, shape: Shape) -> int:
        return max(*shape, self.hidden_size) * self.weight_ih.shape[0]

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        sums = [(_redrawn_sums if self.redraw else drawn_sums)(ops, *side) for side in self.sides]
        return self.unroll(ops, Moments(x), sums, each_step=self.redraw).mean

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return self.unroll(ops, x, self.rules(ops))

    def structure(self, shape: Shape) -> Structure:
        return ThroughTime(self)

    def rules(self, ops: Backend) -> list[Sums]:
        """The moment rule of a dense layer, for each of the `sides`."""
        return [_rule(ops, *side) for side in self.sides]

    def order(self, steps: int) -> range:
        """The steps in the order in which they run."""
        return range(steps)[:: -1 if self.reverse else 1]

    def unroll(self, ops: Backend, x: Moments, sums: Sequence[Sums], each_step: bool = False) -> Moments:
        """Run the cell with one of the `sums` for each side. With `each_step`, the input's are formed step by step."""
        (of_input, of_hidden), zeros = sums, 0 * x.mean[:, 0, :1] * ops.constant(np.ones(self.hidden_size))
        inputs, state, outputs = x if each_step else of_input(x), [Moments(zeros)] * self.states, {}
        for step in self.order(x.mean.shape[1]):
            now = Moments(inputs.mean[:, step], None if inputs.var is None else inputs.var[:, step])
            from_input = signals_of(of_input(now) if each_step else now, self.gates)
            after = self.cell(ops, from_input, signals_of(of_hidden(state[0]), self.gates), [*map(Signal.of, state)])
            outputs[step] = state = [signal.moments for signal in after]

        def stacked(part: str) -> Tensor:
            rows = [getattr(each, part) for step in sorted(outputs) for each in outputs[step][: self._states_in_output]]
            return ops.reshape(ops.concat(rows, 1), (x.mean.shape[0], *self.output_shape(tuple(x.mean.shape[1:]))))

        return Moments(stacked("mean"), None if state[0].var is None else stacked("var"))

    def _draws_in_a_pass(self, shape: Shape) -> int:
        return shape[0] if self.redraw else 1

    @property
    def _states_in_output(self) -> int:
        return 1


def drawn_sums(ops: Backend, weight: Parameter, bias: Parameter | None) -> Sums:
    """The sums with one draw of the parameters, for any number of calls."""
    matrix, shift = (None if each is None else ops.drawn(ops.draw(each)) for each in (weight, bias))
    return lambda x: Moments(_plus_bias(ops, ops.dense(x.mean, matrix), shift))


def _redrawn_sums(ops: Backend, weight: Parameter, bias: Parameter | None) -> Sums:
    def sums(x: Moments) -> Moments:
        products = ops.dense(x.mean, ops.draw(weight))
        return Moments(_plus_bias(ops, products, None if bias is None else ops.draw(bias)))

    return sums


def _rule(ops: Backend, weight: Parameter, bias: Parameter | None) -> Sums:
    matrix, shift = ops.read(weight), Moments(None) if bias is None else ops.read(bias)

    def sums(x: Moments) -> Moments:
        mean, var = ops.dense(x.mean, matrix.mean), product_variance(x, matrix, ops.dense)
        var = 0 * ops.abs(mean) if var is None and shift.var is not None else var
        return Moments(total(mean, shift.mean), total(var, shift.var))

    return sums


def _plus_bias(ops: Backend, sums: Tensor, bias: Tensor | None) -> Tensor:
    return sums if bias is None else sums + ops.align(bias, sums, axis=len(sums.shape) - 1)
