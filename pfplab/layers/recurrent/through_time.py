"""The linearisation of a recurrent layer: backpropagation through time, with the expected slopes of its cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pfplab.backend import Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.backend.transposes import padded
from pfplab.checks import Shape
from pfplab.layers.recurrent.signals import Signal, Source, signals_of
from pfplab.layers.traits import Linearisation, Map, Matrix, Point, Structure
from pfplab.layers.traits.linearisation import SharedNoise, no_push


@dataclass(frozen=True)
class ThroughTime(Structure):
    """The structure of a recurrent `layer` whose output holds all of its states. All its noise reaches later steps."""

    layer: Any

    nonlinear, pushes = True, False

    @property
    def terms(self) -> int:  # type: ignore[override]
        return self.layer.gates * (self.layer.weight_ih.shape[1] + self.layer.hidden_size) // self.layer.states

    def shares_noise(self, output_shape: Shape) -> bool:
        return True

    def linearised(self, point: Point) -> Linearisation:
        """The states are known from the rule, so the cell is linearised for all steps at once."""
        layer, ops, shift = self.layer, point.ops, -1 if self.layer.reverse else 1
        earlier = Moments(*(_delayed(point, part, shift) for part in (point.out.mean, point.out.var)))
        before = signals_of(earlier, layer.states)
        inputs, rules = (point.x, before[0].moments), layer.rules(ops)
        sums = [signals_of(rule(x), layer.gates) for rule, x in zip(rules, inputs, strict=True)]
        backward = _Backward(point, layer, layer.cell(ops, *sums, before), sums[1], before)

        noise, pulls = [], []
        for side, rule, x, gates in zip(layer.sides, rules, inputs, sums, strict=True):
            at = Point(ops, lambda _, x, rule=rule: rule(x), [x], shares=not layer.redraw)
            linear, to_sums = Matrix(*side, noisy=False).linearised(at), partial(backward.to_signals, gates)
            noise += [SharedNoise(_after(to_sums, each.pull)) for each in linear.shared]
            if (var := linear.independent(None)) is not None:
                noise.append(_own_noise(to_sums, var))
            pulls += [_after(to_sums, pull) for pull in linear.pull if pull]
        given = {source for signal in (*before, *sums[0], *sums[1]) for source in signal.slopes}
        inside = dict.fromkeys(source for state in backward.after for source in state.slopes if source not in given)
        noise += [_own_noise(partial(backward.to_source, source), source.var) for source in inside]
        return Linearisation(pulls[:1], no_push, lambda _: None, shared=noise)


class _Backward:
    """Pulls sensitivities to the output back to what enters the cell at each step.

    `after` holds the states, as functions of the sums `from_hidden`, of the states `before` and of other sources.
    """

    def __init__(
        self, point: Point, layer: Any, after: Sequence[Signal], from_hidden: Sequence[Signal], before: Sequence[Signal]
    ) -> None:
        self._ops, self._layer, self.after, self._last = point.ops, layer, after, (None, None)
        sources = [source for signal in (*from_hidden, *before) for source in signal.slopes]
        # For each state, as (batch, steps, sources, hidden).
        rows = ([state.slope(source)[:, :, None] for source in sources] for state in after)
        self._slopes = [self._ops.store(self._ops.concat(row, 2)) for row in rows]

    def to_source(self, source: Source, sensitivities: Tensor) -> Tensor:
        """The sensitivities to a source at every step."""
        pairs = zip(self._to_states(sensitivities), self.after, strict=True)
        return total(*(each * state.slope(source)[:, None] for each, state in pairs if source in state.slopes))

    def to_signals(self, signals: Sequence[Signal], sensitivities: Tensor) -> Tensor:
        """The sensitivities to signals that have one source each, side by side."""
        sources = (source for signal in signals for source in signal.slopes)
        return self._ops.concat([self.to_source(source, sensitivities) for source in sources], 3)

    def _to_states(self, sensitivities: Tensor) -> Any:
        """The sensitivities to each state, through the later steps too. Every source of noise asks for the same."""
        if self._last[0] is not sensitivities:
            self._last = sensitivities, self._through_time(sensitivities)
        return self._last[1]

    def _through_time(self, sensitivities: Tensor) -> Any:
        ops, layer, (batch, steps, hidden) = self._ops, self._layer, self.after[0].mean.shape
        count, states = sensitivities.shape[1], range(layer.states)
        direct = ops.reshape(sensitivities, (*sensitivities.shape[:3], layer.states, hidden))
        transposed = ops.transpose(ops.read(layer.weight_hh).mean, (1, 0))
        carried, found = [0 * self.after[0].mean[:, :1]] * layer.states, {}
        for step in reversed(layer.order(steps)):
            found[step] = now = [ops.store(direct[:, :, step, state] + carried[state]) for state in states]
            to_all: Tensor = total(*(now[s][:, :, None] * self._slopes[s][:, None, step] for s in states))
            to_sums = ops.reshape(to_all[:, :, : layer.gates], (batch, count, layer.gates * hidden))
            carried = [to_all[:, :, layer.gates + state] for state in states]
            carried[0] = carried[0] + ops.dense(to_sums, transposed)
        return [ops.concat([found[step][state][:, :, None] for step in range(steps)], 2) for state in states]


def _delayed(point: Point, states: Tensor, shift: int) -> Tensor:
    """The states with which each step starts."""
    return padded(point.ops, states, 1, shift, -shift) if states.shape[1] > 1 else 0 * states


def _after(first: Map, then: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    return lambda sensitivities: then(first(sensitivities))


def _own_noise(pull: Map, var: Tensor) -> SharedNoise:
    return SharedNoise(lambda sensitivities: (pull(sensitivities), var))
