"""``covariance="shared"``: carry the noise that positions and branches have in common.

Images are `Factored`. The first layer that mixes a vector turns that into a covariance matrix, and
the rest of the pass is that of `full`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.backend.transposes import each_direction
from pfplab.checks import Shape, check_size
from pfplab.covariance import full
from pfplab.covariance.factors import MOST_FACTORS, Factored, Slots, with_slots
from pfplab.covariance.kernels import convolve, independent_variance
from pfplab.covariance.maxima import max_pool
from pfplab.covariance.structures import warn_of_lost_covariance, warn_of_unshared_noise
from pfplab.layers import Layer
from pfplab.layers.subclassing import is_built_in
from pfplab.layers.traits import (
    Branches,
    Convolution,
    CorrelatedMatrix,
    Gain,
    LinearMap,
    Matrix,
    Symmetric,
    WindowMaximum,
)
from pfplab.network import Network, layer_inputs

has_covariance = full.has_covariance

takes_covariance = True


def run(ops: Backend, layers: Sequence[Layer], x: Moments) -> Moments:
    """The pass, which starts from `x.cov` if there is one."""
    shape, start, slots = tuple(x.mean.shape[1:]), Factored(x.mean, x.var), Slots()
    if len(shape) == 1:
        return full.run(ops, layers, x)
    for split, layer in enumerate(layers):
        if full.mixes(layer, shape):
            return _hand_over(ops, _carry(ops, layers[:split], start, slots), layers[split:], slots)
        shape = layer.output_shape(shape)
    return _carry(ops, layers, start, slots).marginal(ops)


def working_size(net: Network) -> int:
    size, slots = full.working_size(net), 0
    for layer, shape in layer_inputs(net.layers, net.input_shape):
        structure = layer.known_structure(shape)
        sources = 2 if isinstance(structure, Gain) and structure.shared else isinstance(structure, Convolution)
        slots = min(MOST_FACTORS, slots + sources * math.prod(layer.output_shape(shape)[:1]))
        width = layer.output_shape(shape)[0] if full.mixes(layer, shape) else 0
        width = max(width, shape[0]) if isinstance(structure, CorrelatedMatrix) else width
        size = max(size, slots * max(layer.working_size(shape), width * width))
    check_size((size,), "One example's shared noise", remedy="Pass covariance='full' or 'output'.")
    return size


def _hand_over(ops: Backend, x: Factored, layers: Sequence[Layer], slots: Slots) -> Moments:
    """Convert the factors to a covariance matrix, then run `full`. Behind a first matrix the covariance is smaller."""
    first, independent, shape = layers[0], x.independent(), tuple(x.mean.shape[1:])
    structure = first.known_structure(shape)
    # The noise of correlated weights depends on the covariance before them.
    matrix = None if isinstance(structure, CorrelatedMatrix) else full.as_matrix(structure, shape)
    taken = matrix is not None or len(shape) != 1
    out = _carry(ops, [first], x, slots) if taken else x
    moments = out.marginal(ops)
    if moments.var is not None:
        full.check_width(moments.mean.shape[1])
        cov = total(
            matrix.covariance(ops, Moments(x.mean, independent), moments.var)
            if matrix and independent is not None
            else None,
            None if out.factors is None else ops.sum(out.factors[..., None] * out.factors[:, :, None], (1,)),
        )
        moments = Moments(moments.mean, moments.var, None if cov is None else full.with_diagonal(ops, cov, moments.var))
    return full.run(ops, layers[taken:], moments)


def _carry(ops: Backend, layers: Sequence[Layer], x: Factored, slots: Slots, depth: int = 0) -> Factored:
    waiting = list(layers)
    while waiting:
        layer, shape = waiting.pop(0), tuple(x.mean.shape[1:])
        ops.enter(layer)
        structure = layer.known_structure(shape)
        warn_of_unshared_noise(layer, structure, Moments(x.mean))
        match structure:
            case Convolution():
                x = convolve(ops, layer, structure, _take_pools(waiting, layer.output_shape(shape)), x, slots)
            case Branches():
                x = _branches(ops, structure, x, slots, depth)
            case Gain():
                x = _entrywise(ops, layer, structure, x, slots)
            case WindowMaximum() if x.factors is not None:
                x = max_pool(ops, structure.window, x)
            case CorrelatedMatrix():  # in a container that takes images
                x = _independent(ops, layer, x)
                warn_of_lost_covariance(layer, structure)
            case Matrix() if x.factors is not None:
                own, factors = layer.moments(ops, Moments(x.mean)), ops.dense(x.factors, structure.read(ops).mean)
                x = Factored(own.mean, total(own.var, independent_variance(ops, structure, x)), factors)
            case LinearMap() if x.factors is not None:
                out = layer.moments(ops, Moments(x.mean, x.independent()))
                x = Factored(out.mean, out.var, each_direction(ops, functools.partial(structure.apply, ops), x.factors))
            case Symmetric() if x.factors is not None:
                before, rest = x.marginal(ops), x.independent()
                rest = None if rest is None else structure.passed(ops, before, rest)
                x = Factored(layer.moments(ops, before).mean, rest, structure.apply(ops, before, x.factors))
            case _:
                is_correlated, x = x.factors is not None, _independent(ops, layer, x)
                if is_correlated or (structure is None and x.rest is not None and not is_built_in(type(layer))):
                    warn_of_lost_covariance(layer, structure)
    return x


def _take_pools(waiting: list[Layer], shape: Shape) -> list[Layer]:
    """Remove and return the leading layers that pool linearly."""
    pools = []
    while waiting and isinstance(structure := waiting[0].known_structure(shape), LinearMap) and structure.pools:
        pools.append(waiting.pop(0))
        shape = pools[-1].output_shape(shape)
    return pools


def _independent(ops: Backend, layer: Layer, x: Factored) -> Factored:
    """The layer's own rule, which keeps each entry's variance and forgets what entries share."""
    out = layer.moments(ops, x.marginal(ops))
    return Factored(out.mean, out.var)


def _entrywise(ops: Backend, layer: Layer, trait: Gain, x: Factored, slots: Slots) -> Factored:
    """The expected slope passes all noise on. What else the rule finds is independent, or shared by a channel."""
    before = x.marginal(ops)
    out = layer.moments(ops, before)
    if out.var is None:
        return Factored(out.mean)
    if before.var is None:
        x, added = Factored(out.mean), out.var
    else:
        gain = trait.at(ops, before)
        x, added = x.scaled(gain, out.mean), out.var - gain * gain * before.var
    factors = x.factors
    for new in trait.shared(ops, before) if trait.shared else ():
        factors, added = slots.add(ops, factors, new, trait.across_channels), added - new * new
    return Factored(x.mean, total(x.rest, ops.maximum(added, 0.0)), factors, x.entering)


def _branches(ops: Backend, branches: Branches, x: Factored, slots: Slots, depth: int) -> Factored:
    entering = x.entering if x.rest is None else {**x.entering, depth: ops.sqrt(x.rest)}
    outs = [
        _carry(ops, route, Factored(x.mean, None, x.factors, entering), slots, depth + 1) for route in branches.routes
    ]

    def merged(parts: list[Any], power: int = 1) -> Tensor | None:
        if all(part is None for part in parts):
            return None
        filled = [ops.abs(0 * out.mean) if part is None else part for out, part in zip(outs, parts, strict=True)]
        return branches.merge(ops, filled, power)

    mean, factors = merged([out.mean for out in outs]), None
    if count := max(0 if out.factors is None else out.factors.shape[1] for out in outs):
        parts = (0 * out.mean[:, None] if out.factors is None else out.factors for out in outs)
        factors = each_direction(
            ops, lambda *each: branches.merge(ops, each), *(with_slots(ops, p, count) for p in parts)
        )
    if not branches.keeps_places:
        return Factored(mean, merged([out.independent() for out in outs], 2), factors)
    joined = {key: noise for key in entering if (noise := merged([out.entering.get(key) for out in outs])) is not None}
    own = joined.pop(depth, None)
    return Factored(
        mean, total(merged([out.rest for out in outs], 2), None if own is None else own * own), factors, joined
    )
