"""Activations, softmaxes and norms that a module writes out step by step. Importing this loads torch."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import torch

from pfplab import layers
from pfplab.backend import NumpyBackend
from pfplab.checks import Shape
from pfplab.importers.outputs.noise import Formula
from pfplab.importers.tracing.arithmetic import times
from pfplab.importers.tracing.axes import on_last_axes
from pfplab.importers.tracing.graph import Forks, TorchOp, ancestry, feeding
from pfplab.importers.tracing.operations import keeps_values, source_of
from pfplab.layers import Layer
from pfplab.layers.linear import Linear

_GATED = (layers.SiLU(), layers.Hardswish(), layers.Mish(), layers.GELU(), layers.TanhGELU())
_GRID = np.concatenate([[1, -1000, 1000], np.linspace(-8, 8, 130)])
# Mean squares at which a norm's factor is checked. They allow an epsilon of up to 1e-5 outside the root.
_MEAN_SQUARES = np.geomspace(1e-2, 1e4, 25)
_SMALLEST_EPSILON = 1e-24


def recognise_functions(output: TorchOp) -> None:
    """Replace the steps of each such function before `output` by its layer."""
    _recognise_activations(ancestry(output))
    for node in ancestry(output):
        _recognise_softmax(node)
        _recognise_norm(node)
    nodes = ancestry(output)
    # A square among the last steps may be part of a regressor's noise, and so stays a formula.
    for node in feeding(nodes, lambda node: isinstance(node.layer, layers.Reduce | Linear)):
        if _is_square(node):
            node.become(node.inputs[0], layers.Product(((), ())))


def _values(node: TorchOp, source: TorchOp, grid: np.ndarray) -> np.ndarray | None:
    """The values of `node` where `source` has those of the `grid`. None unless it is an entrywise function of that."""
    values = {source: torch.tensor(grid)}
    for step in ancestry(node, start=source):
        if not (step.function or keeps_values(step)):
            return None
        values[step] = (step.function or torch.clone)(*(values[each].clone() for each in step.inputs))
    return values[node].numpy().ravel()


def _recognise_activations(nodes: list[TorchOp]) -> None:
    """A product of two functions of one tensor would lose their covariance, so it becomes the activation that it is."""
    forks = Forks([node for node in nodes if node.has_input], {node: node.inputs for node in nodes})
    for node in nodes:
        if node.operation in ("mul", "div") and len({each for each in node.inputs if each.has_input}) == 2:
            values = _values(node, source := forks.before[node], _GRID)
            if values is not None and (found := next(_activations(values), None)):
                node.become(source, *found)


def _activations(values: np.ndarray) -> Iterator[tuple[Layer, ...]]:
    """The layers of each a·f(b·x) that has these `values` on the grid, for a gated activation f."""
    with np.errstate(all="ignore"):
        slope = values[2] / _GRID[2]
        sharpness = -np.log(slope / values[0] - 1)  # of x·sigmoid(b·x), as in CLIP
        for layer, b in (*((layer, 1.0) for layer in _GATED), (layers.SiLU(), sharpness)):
            expected = slope / b * layer.forward(NumpyBackend(), b * _GRID)
            if slope and b > 0 and np.allclose(expected, values, rtol=1e-6, atol=1e-6):
                yield (*_scaling(b), layer, *_scaling(slope / b))


def _scaling(factor: float) -> list[Layer]:
    return [] if math.isclose(factor, 1, rel_tol=1e-7) else [times(np.array(factor))]


def _recognise_softmax(node: TorchOp) -> None:
    """``e / e.sum(dim)`` for ``e = x.exp()``. The verification shows whether an epsilon in it is negligible."""
    if node.operation != "div" or len(node.inputs) != 2 or (powers := node.inputs[0]).operation != "exp":
        return
    total = source_of(node.inputs[1], _adds_epsilon)
    if total.operation == "sum" and total.inputs == (powers,) and isinstance(total.layer, layers.Reduce):
        axis, *others = np.atleast_1d(total.layer.axis).tolist()
        if not others and node.shape == powers.shape:
            node.become(powers.inputs[0], layers.Softmax(axis))


def _adds_epsilon(node: TorchOp) -> bool:
    return node.operation == "add" and isinstance(node.layer, layers.Normalize) and abs(node.layer.mean).max() <= 1e-7


def _recognise_norm(node: TorchOp) -> None:
    """``x / sqrt(mean(x²) + eps)`` in any spelling, where x may be centred, and may already have its weight."""
    if node.operation not in ("mul", "div") or [each.has_input for each in node.inputs] != [True, True]:
        return
    for numerator, factor in (node.inputs, node.inputs[::-1])[: 1 if node.operation == "div" else 2]:
        total = source_of(factor, lambda step: step.function)
        if total.operation not in ("mean", "sum") or total.problem or not _is_square(squares := total.inputs[0]):
            continue
        axes, shape = _reduced_axes(total), squares.shape
        count = math.prod(shape[axis] for axis in axes) if total.operation == "sum" else 1
        values = _values(factor, total, count * np.array([0, 1e12, *_MEAN_SQUARES]))
        if values is None or not (fit := _scale_and_epsilon(values, node.operation == "div")):
            continue
        source, is_centred = _uncentred(squares.inputs[0], axes)
        norm = source.then(*_norm(shape, axes, fit[1], is_centred), *_scaling(fit[0]))
        norm.shape = shape
        if weighted := _with_factor(numerator, norm, axes, (source, is_centred)):
            return node.become(weighted)


def _is_square(node: TorchOp) -> bool:
    values = _values(node, node.inputs[0], _GRID) if isinstance(node.layer, Formula) else None
    return values is not None and np.allclose(values, _GRID**2)


def _reduced_axes(node: TorchOp) -> list[int]:
    """The axes of an example over which a `Reduce` runs."""
    return sorted(np.atleast_1d(node.layer.axis) % (len(node.inputs[0].shape) + 1) - 1)  # type: ignore[union-attr]


def _scale_and_epsilon(values: np.ndarray, is_divisor: bool) -> tuple[float, float] | None:
    """c and eps, if a factor is c/√(s + eps). `values` are for s = 0, s = 1e12 and then the `_MEAN_SQUARES`."""
    with np.errstate(all="ignore"):
        at_zero, far_out, *others = 1 / values if is_divisor else values
        scale = 1e6 * far_out
        eps = max((scale / at_zero) ** 2, _SMALLEST_EPSILON)
        fits = scale and np.allclose(others, scale / np.sqrt(_MEAN_SQUARES + eps), rtol=2e-4, atol=0)
    return (float(scale), float(eps)) if fits else None


def _uncentred(node: TorchOp, axes: list[int]) -> tuple[TorchOp, bool]:
    """The node before its mean over these `axes` was subtracted, and whether that happened."""
    if node.operation != "sub" or not node.join:
        return node, False
    mean = source_of(node.inputs[1])
    if mean.operation == "mean" and not mean.problem and mean.inputs == node.inputs[:1] and _reduced_axes(mean) == axes:
        return _uncentred(node.inputs[0], axes)[0], True
    return node, False


def _with_factor(node: TorchOp, norm: TorchOp, axes: list[int], old: tuple[TorchOp, bool]) -> TorchOp | None:
    """A product of weights and one activation, with `norm` for that activation if it is `old` once `_uncentred`."""
    if _uncentred(node, axes) == old:
        return norm
    varying = [each for each in node.inputs if each.has_input]
    if node.operation == "mul" and len(varying) == 1 and (new := _with_factor(varying[0], norm, axes, old)):
        return dataclasses.replace(node, inputs=tuple(new if each.has_input else each for each in node.inputs))
    return None


def _norm(shape: Shape, axes: list[int], eps: float, is_centred: bool) -> list[Layer]:
    """The layers of a layer norm, or else of an RMS norm, which is the first half of the layer norm of (x, -x)."""
    *lengths, last = (shape[axis] for axis in axes)
    if is_centred:
        return on_last_axes(axes, len(shape), layers.LayerNorm((*lengths, last), eps=eps))
    mirror = layers.Concat(((), (times(np.array(-1.0)),)), len(shape))
    norm = layers.LayerNorm((*lengths, 2 * last), eps=eps)
    return on_last_axes(axes, len(shape), mirror, norm, layers.Slice(np.s_[..., :last]))
