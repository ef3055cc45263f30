"""The sweep's engine: record each layer's linearisation during the diagonal pass, and pull sensitivities back."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.backend.tensors import total
from pfplab.covariance.structures import point_at, structure_at, warn_of_lost_covariance, warn_of_unshared_noise
from pfplab.covariance.sweep_cost import checked_entries
from pfplab.distributions import Tied
from pfplab.layers import Layer
from pfplab.layers.traits import Linearisation, Structure
from pfplab.layers.traits.thinning import at_fewer_positions, thinned


@dataclass(frozen=True)
class Joint:
    """The noise of a vector whose entries are correlated."""

    cov: Tensor


#: Takes the sensitivities to some noise, as (batch, directions, ...), its variances or a `Joint`, and any parameter
#: that it belongs to.
Add = Callable[..., None]
#: Adds one layer's noise, given the sensitivities to its output. Returns those to its input, or None if nothing
#: before it is random.
Step = Callable[[Tensor, Add], Tensor | None]


@dataclass(frozen=True)
class Tape:
    """The diagonal pass so far, with the steps that lead back.

    Attributes
    ----------
    x : Moments
    fresh : Tensor or None
        The variance of the noise that has arisen in each entry of `x` alone. It waits here through entrywise layers,
        so that all of it takes one product with the sensitivities.
    steps : tuple of Step
    has_older : bool
        Whether any other noise reaches `x`.
    """

    x: Moments
    fresh: Tensor | None
    steps: tuple[Step, ...] = ()
    has_older: bool = False

    def pull_back(self, sensitivities: Tensor, add: Add) -> Tensor | None:
        """Add the fresh noise, and run the steps from the last to the first. This is a `Step` itself."""
        if self.fresh is not None:
            add(sensitivities, self.fresh)
        found = sensitivities if self.has_older else None
        for step in reversed(self.steps):
            found = None if found is None else step(found, add)
        return found


def record(
    ops: Backend, layers: Sequence[Layer], x: Moments, factors: np.ndarray | None = None, thins: bool = False
) -> Tape:
    """Run the diagonal pass from `x`, whose entries are independent unless it has a `cov` or `factors`.

    If it `thins`, the noise of kernels is estimated from some of their cells.
    """

    def add_input(sensitivities: Tensor, add: Add) -> None:
        add(ops.matmul(sensitivities, ops.cholesky(x.cov)), 1.0)

    def add_factors(sensitivities: Tensor, add: Add) -> None:
        assert factors is not None
        add(ops.dense(sensitivities * ops.sqrt(x.var)[:, None], ops.constant(factors.T)), 1.0)

    if x.cov is not None:
        return _record(ops, layers, Tape(Moments(x.mean, x.var), None, (add_input,), has_older=True), thins)
    if factors is not None and x.var is not None:
        unshared = ops.constant(np.maximum(1 - np.square(factors).sum(axis=1), 0))
        return _record(ops, layers, Tape(x, x.var * unshared, (add_factors,), has_older=True), thins)
    return _record(ops, layers, Tape(x, x.var), thins)


def summed_noise(
    ops: Backend,
    tapes: Sequence[Tape],
    directions: Tensor,
    measure: Callable[..., Tensor] | None = None,
    thins: bool = False,
) -> Tensor | None:
    """The covariance that all noise gives `directions` of (1, count, *x's shape), or the sum of another `measure`.

    Each of the `tapes` starts where the next one ends. If it `thins`, the independent noise of large images is
    estimated from some of their positions.
    """
    measure = measure or functools.partial(_covariance, ops)
    parts: list[Tensor] = []
    tied: dict[str, Tensor] = {}

    def add(effects: Tensor, noise: Tensor | Joint, parameter: Parameter | None = None) -> None:
        if isinstance(parameter, Tied):  # the effects of all its uses add up before they are squared
            scaled = effects * ops.sqrt(noise)[:, None]
            flat = ops.reshape(scaled, (*scaled.shape[:2], math.prod(parameter.shape)))
            tied[parameter.name] = total(tied.get(parameter.name), flat)
        else:
            parts.append(measure(*at_fewer_positions(effects, noise)) if thins else measure(effects, noise))

    found = directions
    for tape in tapes:
        found = None if found is None else tape.pull_back(found, add)
    return total(*parts, *(measure(effects, 1.0) for effects in tied.values()))


def _covariance(ops: Backend, effects: Tensor, noise: Tensor | Joint) -> Tensor:
    if isinstance(noise, Joint):
        return ops.matmul(ops.matmul(effects, noise.cov), ops.transpose(effects, (0, 2, 1)))
    return ops.gram(effects, noise)


def _record(ops: Backend, layers: Sequence[Layer], tape: Tape, thins: bool, forks: tuple[Tape, ...] = ()) -> Tape:
    """`forks` are the tapes before the containers that hold `layers`, the innermost first."""
    shape = tuple(tape.x.mean.shape[1:])
    for position, layer in enumerate(layers):
        ops.enter(layer)
        structure = structure_at(layer, tape.x)
        warn_of_unshared_noise(layer, structure, tape.x)
        if structure is None:
            out = layer.moments(ops, tape.x)
            if out.var is not None:
                warn_of_lost_covariance(layer, None)
            tape = Tape(out, out.var)
            continue
        if structure.has_joint_noise and tape.has_older:
            checked_entries(layers[:position], shape, tape.x.mean.shape[1], "random features")
        structure = thinned(structure, tuple(tape.x.mean.shape[1:])) if thins else structure
        tape = _extended(ops, layer, structure, tape, thins, forks)
    return tape


def _extended(
    ops: Backend, layer: Layer, structure: Structure, tape: Tape, thins: bool, forks: tuple[Tape, ...]
) -> Tape:
    """`tape` with one more layer."""
    inputs, steps = [replace(tape, steps=())], tape.steps
    if structure.routes:  # their sensitivities add up at the fork
        steps, start = (*steps, inputs[0].pull_back), Tape(tape.x, None, has_older=tape.x.var is not None)
        inputs = [_record(ops, route, start, thins, (tape, *forks)) for route in structure.routes]
    shares = structure.shares_noise(layer.output_shape(tuple(tape.x.mean.shape[1:])))
    point = point_at(ops, layer, structure, [each.x for each in inputs], shares)
    passes_only_fresh = tape.x.var is None or (structure.entrywise and not tape.has_older)
    if point.out.var is None or (passes_only_fresh and not (shares or structure.routes or structure.has_joint_noise)):
        return Tape(point.out, point.out.var)

    if structure.weight is not None:
        ops.enter("sweep")  # this also keeps the compiler from joining the noise's sums with those of the rule
    linear = structure.linearised(point)
    joint = Joint(linear.joint(_with_covariance(ops, tape, forks))) if linear.joint else None
    fresh = linear.independent(*(each.fresh if linear.keeps_independent else None for each in inputs))
    if linear.keeps_independent:
        inputs = [replace(each, fresh=None) for each in inputs]
    return Tape(point.out, fresh, (*steps, _step_back(linear, joint, inputs)), has_older=True)


def _step_back(linear: Linearisation, joint: Joint | None, inputs: list[Tape]) -> Step:
    """Add a layer's shared and joint noise, and then pull the sensitivities back through each of its random inputs."""
    shared, pairs = linear.shared, zip(inputs, linear.pull, strict=True)
    random = [(tape, pull) for tape, pull in pairs if pull and (tape.has_older or tape.fresh is not None)]

    def step(sensitivities: Tensor, add: Add) -> Tensor | None:
        for noise in shared:
            add(*noise.pull(sensitivities), noise.parameter)
        if joint:
            add(sensitivities, joint)
        return total(*(tape.pull_back(pull(sensitivities), add) for tape, pull in random))

    return step


def _with_covariance(ops: Backend, tape: Tape, forks: tuple[Tape, ...]) -> Moments:
    """The vector at the end of `tape`, with its covariance if its entries may be correlated.

    Features vary where a Laplace posterior is narrow, so counting them as independent would far overstate its noise.
    """
    if not tape.has_older:
        return tape.x
    identity = ops.constant(np.eye(tape.x.mean.shape[1])[None])
    return replace(tape.x, cov=total(0 * tape.x.mean[:, None] * identity, summed_noise(ops, (tape, *forks), identity)))
