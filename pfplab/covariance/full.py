"""A full covariance matrix for each example, wherever the activations are vectors.

Inside this module a `Moments` without `cov` has independent entries, which saves the work on a diagonal
matrix. A *cross-covariance* is that of some earlier vector with the present one, of shape (batch, earlier,
present), or None for zero. They are how the branches of a container stay correlated with each other.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.backend.tensors import total
from pfplab.checks import Shape, check_size
from pfplab.covariance.structures import structure_at, warn_of_lost_covariance
from pfplab.layers import Layer
from pfplab.layers.activations.hermite import covariance_after, outer
from pfplab.layers.subclassing import is_built_in
from pfplab.layers.traits import Branches, CorrelatedMatrix, Curve, Gain, LinearMap, Matrix, Symmetric
from pfplab.network import Network, layer_inputs

Crosses = list[Tensor | None]

takes_covariance = True


def run(ops: Backend, layers: Sequence[Layer], x: Moments) -> Moments:
    """The pass, which starts from `x.cov` if there is one."""
    out, _ = _through(ops, layers, x, [])
    if out.var is None or not _ends_with_covariance(layers, tuple(x.mean.shape[1:])):
        return Moments(out.mean, out.var)
    return Moments(out.mean, out.var, _matrix(ops, out))


def has_covariance(net: Network) -> bool:
    return _ends_with_covariance(net.layers, net.input_shape)


def working_size(net: Network) -> int:
    sizes = [net.output_shape[0] ** 2 if has_covariance(net) else 1]
    for layer, shape in layer_inputs(net.layers, net.input_shape):
        if mixes(layer, shape):
            (outputs,), inputs = layer.output_shape(shape), shape[0] if len(shape) == 1 else 0
            widest = max(inputs, outputs)
            sizes.append(widest * (outputs if isinstance(layer.known_structure(shape), Matrix) else widest))
    return max(sizes)


def mixes(layer: Layer, shape: Shape) -> bool:
    """Whether `layer` gives a vector whose covariance it works out."""
    structure = layer.known_structure(shape)
    takes_input = isinstance(structure, Branches) or (isinstance(structure, Matrix | LinearMap) and len(shape) == 1)
    return takes_input and len(layer.output_shape(shape)) == 1


def as_matrix(structure: Any, shape: Shape) -> Matrix | None:
    """The trait of a layer that `mixes`, if that is a matrix on vectors."""
    if isinstance(structure, LinearMap):
        return Matrix(structure.matrix(shape))
    return structure if isinstance(structure, Matrix) else None


def _passes(layer: Layer, shape: Shape) -> bool:
    """Whether `layer` treats each entry of a vector alone."""
    return len(shape) == 1 and isinstance(layer.known_structure(shape), Gain)


def _ends_with_covariance(layers: Sequence[Layer], shape: Shape) -> bool:
    carried = len(shape) == 1
    for layer in layers:
        carried = mixes(layer, shape) or (carried and _passes(layer, shape))
        shape = layer.output_shape(shape)
    return carried


def _through(ops: Backend, layers: Sequence[Layer], x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    for layer in layers:
        shape, structure = tuple(x.mean.shape[1:]), structure_at(layer, x)
        ops.enter(layer)
        if isinstance(structure, Gain) and _passes(layer, shape):
            x, crosses = _entrywise(ops, layer, structure, x, crosses)
        elif isinstance(structure, Branches) and mixes(layer, shape):
            x, crosses = _branches(ops, structure, x, crosses)
        elif isinstance(structure, CorrelatedMatrix):
            x, crosses = _correlated(ops, structure, x, crosses)
        elif mixes(layer, shape) and (matrix := as_matrix(structure, shape)):
            x, crosses = _dense(ops, layer, matrix, x, crosses)
        elif isinstance(structure, Symmetric) and len(shape) == 1 and x.var is not None:
            x, crosses = _symmetric(ops, layer, structure, x, crosses)
        else:
            is_correlated = x.cov is not None or any(cross is not None for cross in crosses)
            x, crosses = layer.moments(ops, Moments(x.mean, x.var)), [None] * len(crosses)
            if is_correlated or (structure is None and x.var is not None and not is_built_in(type(layer))):
                warn_of_lost_covariance(layer, structure)
    return x, crosses


def _dense(ops: Backend, layer: Layer, matrix: Matrix, x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    """Σ' = M·Σ·Mᵀ + diag(V·(m² + v) + bias variance), which is exact."""
    if x.var is None:
        return layer.moments(ops, x), crosses
    check_width(matrix.weight.shape[0])
    weight = matrix.read(ops)
    crosses = _each(crosses, lambda cross: ops.dense(cross, weight.mean))
    if x.cov is None:
        out = layer.moments(ops, x)
        return Moments(out.mean, out.var, matrix.covariance(ops, x, out.var)), crosses
    out = layer.moments(ops, Moments(x.mean))
    half = _transposed(ops, ops.dense(x.cov, weight.mean))
    passed = ops.maximum(ops.sum(half * weight.mean, (2,)), 0.0)
    var = total(passed, out.var, None if weight.var is None else ops.dense(x.var, weight.var))
    return Moments(out.mean, var, with_diagonal(ops, ops.dense(half, weight.mean), var)), crosses


def _correlated(ops: Backend, trait: CorrelatedMatrix, x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    """The weights' noise has mean zero whatever the input, so it is uncorrelated with all else. This is exact."""
    check_width(trait.weight.shape[0])
    out, crosses = _dense(ops, trait.rest, Matrix(trait.weight, trait.bias), x, crosses)
    cov = ops.store(total(None if out.var is None else _matrix(ops, out), trait.noise(ops, x)))
    return Moments(out.mean, ops.maximum(ops.diagonal(cov), 0.0), cov), crosses


def _symmetric(ops: Backend, layer: Layer, trait: Symmetric, x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    """Σ' = J·Σ·J."""
    apply = functools.partial(trait.apply, ops, x)
    cov = apply(_transposed(ops, apply(_matrix(ops, x))))
    var = ops.maximum(ops.sum(cov * _identity(ops, x.mean), (2,)), 0.0)
    mean = layer.moments(ops, Moments(x.mean, x.var)).mean
    return Moments(mean, var, with_diagonal(ops, cov, var)), _each(crosses, apply)


def _entrywise(ops: Backend, layer: Layer, trait: Gain, x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    out = layer.moments(ops, Moments(x.mean, x.var))
    if out.var is not None and trait.shared and trait.across_channels:
        alone, crosses = _entrywise(ops, layer, replace(trait, shared=None), x, crosses)
        cov = total(alone.cov, *map(outer, trait.shared(ops, x)))
        return Moments(out.mean, out.var, with_diagonal(ops, cov, out.var)), crosses
    if out.var is None or (x.cov is None and all(cross is None for cross in crosses)):
        return out, [None] * len(crosses)
    gain = trait.at(ops, x)
    crosses = _each(crosses, lambda cross: cross * gain[:, None, :])
    if x.cov is None:
        return out, crosses
    cov = covariance_after(ops, trait, x, gain, out) if isinstance(trait, Curve) else x.cov * outer(gain)
    return Moments(out.mean, out.var, with_diagonal(ops, cov, out.var)), crosses


def _branches(ops: Backend, branches: Branches, x: Moments, crosses: Crosses) -> tuple[Moments, Crosses]:
    """Each branch takes along its cross-covariances with the input and with the branches before it."""
    own = _matrix(ops, x) if x.var is not None and len(x.mean.shape) == 2 else None
    outs: list[Moments] = []
    with_input: Crosses = []
    outer_crosses: list[Crosses] = []
    blocks: dict[tuple[int, int], Tensor | None] = {}
    for position, route in enumerate(branches.routes):
        out, (to_input, *others) = _through(ops, route, x, [own, *with_input, *crosses])
        blocks[position, position] = None if out.var is None else _matrix(ops, out)
        for earlier, cross in enumerate(others[:position]):
            blocks[earlier, position], blocks[position, earlier] = cross, _transposed(ops, cross)
        outs.append(out)
        with_input.append(_transposed(ops, to_input))
        outer_crosses.append(others[position:])
    means = [out.mean for out in outs]
    mean, routes = branches.merge(ops, means), range(len(outs))
    if all(out.var is None for out in outs):
        return Moments(mean), [None] * len(crosses)
    check_width(mean.shape[1])
    merged = functools.partial(_merged, ops, branches, means)
    cov = merged([_transposed(ops, merged([blocks[row, column] for column in routes])) for row in routes])
    var = ops.maximum(ops.sum(cov * _identity(ops, mean), (2,)), 0.0)
    return Moments(mean, var, with_diagonal(ops, cov, var)), [
        merged(parts) for parts in zip(*outer_crosses, strict=True)
    ]


def _merged(ops: Backend, branches: Branches, means: list[Tensor], crosses: Sequence[Tensor | None]) -> Tensor | None:
    """The cross-covariance with a container's output, from that with each of its branches."""
    known = [cross for cross in crosses if cross is not None]
    if not known:
        return None
    batch, rows, _ = known[0].shape
    parts = []
    for mean, cross in zip(means, crosses, strict=True):
        shape = (batch * rows, mean.shape[1] if len(mean.shape) > 1 else 1)
        parts.append(ops.constant(np.zeros(shape)) if cross is None else ops.reshape(cross, shape))
    joined = branches.merge(ops, parts)
    return ops.reshape(joined, (batch, rows, joined.shape[1]))


def _matrix(ops: Backend, x: Moments) -> Tensor:
    if x.cov is not None:
        return x.cov
    var: Any = x.var if len(x.mean.shape) > 1 else ops.reshape(x.var, (x.mean.shape[0], 1))
    return _identity(ops, var) * var[:, None, :]


def with_diagonal(ops: Backend, cov: Tensor, var: Tensor) -> Tensor:
    return ops.where(_identity(ops, var) > 0, var[:, None, :], cov)


def _identity(ops: Backend, vector: Tensor) -> Tensor:
    check_width(vector.shape[1])
    return ops.constant(np.eye(vector.shape[1]))


def check_width(width: int) -> None:
    check_size((width, width), "One example's covariance", remedy="Pass covariance='output' or 'diagonal'.")


def _transposed(ops: Backend, cross: Tensor | None) -> Any:
    return None if cross is None else ops.transpose(cross, (0, 2, 1))


def _each(crosses: Crosses, change: Callable[[Tensor], Tensor]) -> Crosses:
    return [None if cross is None else change(cross) for cross in crosses]
