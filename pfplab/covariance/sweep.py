"""``covariance="sweep"``: run the diagonal pass, then pull the outputs' sensitivities back and add up all noise.

Each layer is its linear part plus noise of its own. With J the sensitivity of the outputs to a noise of variance d,
the output covariance is the sum of J·diag(d)·Jᵀ over all noises. So it is positive semi-definite, and exact for a
linear network in which no path meets two random layers. The means and the slopes are those of the diagonal pass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.backend.transposes import each_direction
from pfplab.checks import Shape, check_size
from pfplab.covariance import diagonal
from pfplab.covariance.structures import structure_at, warn_of_lost_covariance, warn_of_unshared_noise
from pfplab.layers import Layer
from pfplab.layers.traits import Branches, CorrelatedMatrix, Coupled, Gain, LinearMap, Symmetric, Weights
from pfplab.network import Network, layer_inputs


@dataclass(frozen=True)
class Joint:
    """The noise of a vector whose entries are correlated."""

    cov: Tensor


#: Takes the outputs' sensitivities to some noise, as (batch, directions, ...), and that noise or its variances.
Add = Callable[[Tensor, Tensor | Joint], None]
#: Adds one layer's noise, given the sensitivities to its output. Returns those to its input, or None if nothing
#: before it is random.
Step = Callable[[Tensor, Add], Tensor | None]


@dataclass(frozen=True)
class Sweep:
    """The mode that sweeps back to the input of layer `start`, and takes the variances there as independent.

    With `factors`, that input is a vector whose correlation is ``factors @ factors.T`` off the diagonal.
    """

    start: int = 0
    factors: np.ndarray | None = None

    @property
    def takes_covariance(self) -> bool:
        return not self.start

    def run(self, ops: Backend, layers: Sequence[Layer], x: Moments) -> Moments:
        front = diagonal.run(ops, layers[: self.start], x) if self.start else x
        tape = record(ops, layers[self.start :], front, self.factors)
        mean, shape = tape.x.mean, tuple(tape.x.mean.shape[1:])
        if tape.x.var is None:
            return Moments(mean)
        ops.enter("sweep")
        if not self.has_covariance(Network(layers, x.mean.shape[1:])):
            return Moments(mean, total(tape.fresh, _variances(ops, tape)) if tape.has_older else tape.fresh)
        identity = ops.constant(np.eye(shape[0])[None])
        fresh = None if tape.fresh is None else identity * tape.fresh[:, None]
        cov = total(fresh, tape.covariance(ops, identity), None if fresh is not None else 0 * mean[:, None] * identity)
        return Moments(mean, ops.maximum(ops.diagonal(ops.store(cov)), 0.0), cov)

    def has_covariance(self, net: Network) -> bool:
        traits = [layer.known_structure(shape) for layer, shape in zip(net.layers, net.shapes, strict=False)]
        mixing = [trait for trait in traits if not isinstance(trait, Gain)]
        return len(net.output_shape) == 1 and not (mixing and mixing[-1] is None)

    def working_size(self, net: Network) -> int:
        layers, shape, outputs = net.layers[self.start :], net.shapes[self.start], math.prod(net.output_shape)
        entries = _checked_entries(layers, shape, outputs, "outputs")
        # Features are swept only if they are random, so their size is checked then.
        return entries * max([outputs, *correlated_inputs(layers, shape)])


def correlated_inputs(layers: Sequence[Layer], shape: Shape) -> list[int]:
    """How many features each layer with correlated weights takes."""
    inputs = layer_inputs(layers, shape)
    return [before[0] for layer, before in inputs if isinstance(layer.known_structure(before), CorrelatedMatrix)]


def _checked_entries(layers: Sequence[Layer], shape: Shape, directions: int, what: str) -> int:
    """The entries of the largest array that one of so many `directions` needs."""
    entries = max([directions, *(working_entries(layer, before) for layer, before in layer_inputs(layers, shape))])
    array = f"One example's array of sensitivities for {directions:,} {what}"
    check_size((directions * entries,), array, remedy="Pass covariance='output', or sample.")
    return entries


def working_entries(layer: Layer, shape: tuple[int, ...]) -> int:
    """The entries of the largest array that one direction needs at `layer`."""
    structure, outputs = layer.known_structure(shape), layer.output_shape(shape)
    if isinstance(structure, CorrelatedMatrix):  # all directions share the work on its noise
        return working_entries(structure.rest, shape)
    shared = math.prod(structure.weight.shape) if isinstance(structure, Weights) and structure.is_shared(outputs) else 0
    return max(shared, math.prod(shape), layer.working_size(shape))


@dataclass
class Tape:
    """The diagonal pass so far, with the steps that lead back.

    Attributes
    ----------
    x : Moments
    fresh : Tensor or None
        The variance of the noise that has arisen in each entry of `x` alone. It waits here through entrywise layers,
        so that all of it takes one product with the sensitivities.
    steps : list of Step
    has_older : bool
        Whether any other noise reaches `x`.
    """

    x: Moments
    fresh: Tensor | None
    steps: list[Step] = field(default_factory=list)
    has_older: bool = False

    def covariance(self, ops: Backend, directions: Tensor) -> Tensor | None:
        """What all but the `fresh` noise adds to the covariance between `directions` of (1, count, *x's shape)."""
        parts: list[Tensor] = []
        self.pull_back(directions, lambda effects, noise: parts.append(_passed(ops, effects, noise)))
        return total(*parts)

    def pull_back(self, sensitivities: Tensor, add: Add) -> Tensor | None:
        """Run the steps from the last to the first."""
        found = sensitivities if self.has_older else None
        for step in reversed(self.steps):
            found = None if found is None else step(found, add)
        return found


def record(ops: Backend, layers: Sequence[Layer], x: Moments, factors: np.ndarray | None = None) -> Tape:
    """Run the diagonal pass from `x`, whose entries are independent unless it has a `cov` or `factors`."""

    def add_input(sensitivities: Tensor, add: Add) -> None:
        add(ops.matmul(sensitivities, ops.cholesky(x.cov)), 1.0)

    def add_factors(sensitivities: Tensor, add: Add) -> None:
        assert factors is not None
        add(ops.dense(sensitivities * ops.sqrt(x.var)[:, None], ops.constant(factors.T)), 1.0)

    if x.cov is not None:
        return _record(ops, layers, Tape(Moments(x.mean, x.var), None, [add_input], has_older=True))
    if factors is not None and x.var is not None:
        unshared = ops.constant(np.maximum(1 - np.square(factors).sum(axis=1), 0))
        return _record(ops, layers, Tape(x, x.var * unshared, [add_factors], has_older=True))
    return _record(ops, layers, Tape(x, x.var))


def _record(ops: Backend, layers: Sequence[Layer], tape: Tape, forks: tuple[Tape, ...] = ()) -> Tape:
    """`forks` are the tapes before the containers that hold `layers`, the innermost first."""
    shape = tuple(tape.x.mean.shape[1:])
    for position, layer in enumerate(layers):
        ops.enter(layer)
        structure = structure_at(layer, tape.x)
        warn_of_unshared_noise(layer, structure, tape.x)
        if isinstance(structure, Branches):
            tape = _branches(ops, structure, tape, forks)
            continue
        out = layer.moments(ops, tape.x)
        if out.var is None:
            tape = Tape(out, None)
        elif isinstance(structure, Gain):
            tape = _entrywise(ops, structure, tape, out)
        elif isinstance(structure, CorrelatedMatrix):
            if tape.has_older:
                _checked_entries(layers[:position], shape, structure.weight.shape[1], "random features")
            tape = _correlated(ops, structure, tape, out, forks)
        elif isinstance(structure, Weights):
            tape = _weighted(ops, structure, tape, out)
        elif tape.x.var is None and structure is not None:
            tape = Tape(out, out.var)
        elif isinstance(structure, LinearMap | Symmetric):
            own = layer.moments(ops, Moments(tape.x.mean)).var
            tape = _mixed(tape, out, own, lambda dy, s=structure, x=tape.x: s.transpose(ops, dy, x))  # type: ignore[misc]
        elif isinstance(structure, Coupled):
            tape = _coupled(ops, structure, tape, out)
        else:
            warn_of_lost_covariance(layer, structure)
            tape = Tape(out, out.var)
    return tape


def _entrywise(ops: Backend, trait: Gain, tape: Tape, out: Moments) -> Tape:
    x, is_shared = tape.x, len(out.mean.shape) > 2 or trait.across_channels
    shared = trait.shared(ops, x) if trait.shared and is_shared else []
    if not (tape.has_older or shared):
        return Tape(out, out.var)
    gain = None if x.var is None else trait.at(ops, x)
    explained: Tensor = total(None if gain is None else gain * gain * x.var, *(each * each for each in shared))
    own = ops.maximum(out.var - explained, 0.0) if trait.noisy else None

    def step(sensitivities: Tensor, add: Add) -> Tensor | None:
        for each in shared:
            effects = ops.sum(sensitivities * each[:, None], tuple(range(3, len(sensitivities.shape))))
            add(ops.sum(effects, (2,))[..., None] if trait.across_channels else effects, 1.0)
        return sensitivities * gain[:, None] if tape.has_older and gain is not None else None

    passed = None if tape.fresh is None or gain is None else gain * gain * tape.fresh
    return Tape(out, total(passed, own), [*tape.steps, step], has_older=True)


def _weighted(ops: Backend, trait: Weights, tape: Tape, out: Moments) -> Tape:
    """Where positions share the weights, only their noise times that of the input counts as independent."""
    x, is_shared = tape.x, trait.is_shared(tuple(out.mean.shape[1:]))
    if x.var is None and not is_shared:
        return Tape(out, out.var)
    ops.enter("sweep")  # this also keeps the compiler from joining these sums with those of the rule
    var, bias_var = trait.read(ops).var, trait.bias_variance(ops)
    power = x.var if is_shared else total(x.mean * x.mean, x.var)
    own = None if var is None or power is None else trait.contract(ops, power, var)
    if bias_var is not None and not is_shared:
        own = (0 * ops.abs(out.mean) if own is None else own) + ops.reshape(bias_var, tuple(out.mean.shape[1:]))

    def add_shared(sensitivities: Tensor, add: Add) -> None:
        if var is not None:
            add(*trait.weight_effects(ops, sensitivities, x.mean))
        if bias_var is not None:
            add(trait.bias_effects(ops, sensitivities), bias_var[None])

    return _mixed(tape, out, own, lambda dy: trait.transpose(ops, dy, x), add_shared if is_shared else None)


def _correlated(ops: Backend, trait: CorrelatedMatrix, tape: Tape, out: Moments, forks: tuple[Tape, ...]) -> Tape:
    """Features vary where the posterior is narrow, so counting them as independent would far overstate its noise."""
    x = _features(ops, (tape, *forks)) if tape.has_older else tape.x
    noise, rest = Joint(trait.noise(ops, x)), _record(ops, [trait.rest], tape)

    def step(sensitivities: Tensor, add: Add) -> Tensor | None:
        add(sensitivities, noise)
        return sensitivities if rest.has_older else None

    return Tape(out, rest.fresh, [*rest.steps, step], has_older=True)


def _features(ops: Backend, tapes: Sequence[Tape]) -> Moments:
    """The vector at the end of the first tape, with the covariance that the noise of all `tapes` gives it."""
    x, parts = tapes[0].x, []

    def add(effects: Tensor, noise: Tensor | Joint) -> None:
        parts.append(_passed(ops, effects, noise))

    found = identity = ops.constant(np.eye(x.mean.shape[1])[None])
    for tape in tapes:
        found = _arrive(tape, found, add)
        found = None if found is None else tape.pull_back(found, add)
    return replace(x, cov=total(0 * x.mean[:, None] * identity, *parts))


def _passed(ops: Backend, effects: Tensor, noise: Tensor | Joint) -> Tensor:
    """The covariance that some noise gives the directions."""
    if isinstance(noise, Joint):
        return ops.matmul(ops.matmul(effects, noise.cov), ops.transpose(effects, (0, 2, 1)))
    return ops.gram(effects, noise)


def _coupled(ops: Backend, trait: Coupled, tape: Tape, out: Moments) -> Tape:
    """The slopes are approximate, so they are cut back where they would pass on more variance than the rule finds."""
    transpose, passed = trait.linearise(ops, tape.x, out)
    scale = ops.sqrt(ops.minimum(out.var, passed) / ops.where(passed > 0, passed, 1.0))
    return _mixed(tape, out, ops.maximum(out.var - passed, 0.0), lambda dy: transpose(dy * scale[:, None]))


def _branches(ops: Backend, trait: Branches, tape: Tape, forks: tuple[Tape, ...]) -> Tape:
    """The routes' sensitivities add up where they fork."""
    start = Tape(tape.x, None, has_older=tape.x.var is not None)
    ends = [_record(ops, route, start, (tape, *forks)) for route in trait.routes]
    mean = trait.merge(ops, [end.x.mean for end in ends])
    if all(end.x.var is None for end in ends):
        return Tape(Moments(mean), None)

    def merged(variances: list[Tensor | None]) -> Tensor | None:
        if all(var is None for var in variances):
            return None
        filled = (ops.abs(0 * end.x.mean) if var is None else var for end, var in zip(ends, variances, strict=True))
        return trait.merge(ops, list(filled), 2)

    def step(sensitivities: Tensor, add: Add) -> Tensor | None:
        found = []
        for position, end in enumerate(ends):
            part = each_direction(ops, lambda dy: trait.split(ops, dy)[position], sensitivities)  # noqa: B023
            if trait.broadcasts and end.fresh is not None:
                add(part, end.fresh)
            found.append(end.pull_back(part, add))
        return _arrive(tape, total(*found), add)

    fresh = None if trait.broadcasts else merged([end.fresh for end in ends])
    return Tape(Moments(mean, merged([end.x.var for end in ends])), fresh, [*tape.steps, step], has_older=True)


def _mixed(
    tape: Tape, out: Moments, own: Tensor | None, transpose: Callable[[Tensor], Tensor], shared: Step | None = None
) -> Tape:
    """The tape after a layer that mixes entries, and adds independent noise of variance `own`."""

    def step(sensitivities: Tensor, add: Add) -> Tensor | None:
        if shared:
            shared(sensitivities, add)
        return None if tape.x.var is None else _arrive(tape, transpose(sensitivities), add)

    return Tape(out, own, [*tape.steps, step], has_older=True)


def _arrive(tape: Tape, sensitivities: Tensor | None, add: Add) -> Tensor | None:
    """Add the fresh noise of `tape`, and pass the sensitivities on if there is older noise."""
    if sensitivities is not None and tape.fresh is not None:
        add(sensitivities, tape.fresh)
    return sensitivities if tape.has_older else None


def _variances(ops: Backend, tape: Tape) -> Tensor:
    """The diagonal alone, for outputs that are no vector."""
    shape, parts = tuple(tape.x.mean.shape[1:]), []

    def add(effects: Tensor, noise: Tensor | Joint) -> None:
        if isinstance(noise, Joint):
            weighted = effects * ops.matmul(effects, noise.cov)
        else:
            weighted = effects * effects * (noise if isinstance(noise, float) else noise[:, None])
        parts.append(ops.reshape(ops.sum(weighted, tuple(range(2, len(effects.shape)))), (weighted.shape[0], *shape)))

    tape.pull_back(ops.constant(np.eye(math.prod(shape)).reshape(1, -1, *shape)), add)
    return total(0 * ops.abs(tape.x.mean), *parts)
