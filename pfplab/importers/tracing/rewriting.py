"""What only the whole graph shows: attention, functions written by hand, unused results. This loads torch."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from pfplab import layers
from pfplab.backend import NumpyBackend
from pfplab.importers.tracing.arithmetic import Masking, times
from pfplab.importers.tracing.batch import collapsed
from pfplab.importers.tracing.graph import Forks, TorchOp, ancestry
from pfplab.importers.tracing.operations import REPEATS, RESHAPES
from pfplab.layers import Layer
from pfplab.layers.shapes.reshape import Reshaping

Readers = Mapping[TorchOp, list[TorchOp]]

_GATED = (layers.SiLU(), layers.Hardswish(), layers.Mish(), layers.GELU(), layers.TanhGELU())
_GRID = np.concatenate([[1, -1000, 1000], np.linspace(-8, 8, 130)])


def simplify(output: TorchOp) -> None:
    """Rewrite the nodes that `output` needs."""
    _recognise_activations(ancestry(output))
    for node in ancestry(output):
        _recognise_softmax(node)
        _pick_from_stack(node)
        _broadcast_in_product(node)
    for node in (softmaxes := _attention_softmaxes(ancestry(output))):
        _skip_stabilising(node)
    nodes = ancestry(output)
    readers: dict[TorchOp, list[TorchOp]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
    for node in nodes:
        _drop_unused_cell(node, readers[node])
    _as_attention(softmaxes, nodes, readers)


def _recognise_activations(nodes: list[TorchOp]) -> None:
    """A product of two functions of one tensor would lose their covariance, so it becomes the activation that it is."""
    forks = Forks([node for node in nodes if node.has_input], {node: node.inputs for node in nodes})
    for node in nodes:
        if node.operation in ("mul", "div") and len({each for each in node.inputs if each.has_input}) == 2:
            steps = ancestry(node, start=(source := forks.before[node]))
            if all(step.function for step in steps):
                values = {source: torch.tensor(_GRID)}
                for step in steps:
                    values[step] = step.function(*(values[each].clone() for each in step.inputs))  # type: ignore[misc]
                if found := next(_activations(values[node].numpy().ravel()), None):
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
    total = node.inputs[1]
    while total.operation in RESHAPES | REPEATS or _adds_epsilon(total):
        total = total.inputs[0]
    if total.operation == "sum" and total.inputs == (powers,) and isinstance(total.layer, layers.Reduce):
        axis, *others = np.atleast_1d(total.layer.axis).tolist()
        if not others and node.shape == powers.shape:
            node.become(powers.inputs[0], layers.Softmax(axis))


def _adds_epsilon(node: TorchOp) -> bool:
    return node.operation == "add" and isinstance(node.layer, layers.Normalize) and abs(node.layer.mean).max() <= 1e-7


def _pick_from_stack(node: TorchOp) -> None:
    """One part of a stack, as in ``h_n[-1]``, does not need the others."""
    if isinstance(node.layer, layers.Slice) and (stack := node.inputs[0]).operation == "stack" and stack.axis:
        kept = node.layer.kept(stack.shape)
        part = stack.inputs[kept[stack.axis - 1][0]]
        if len(kept[stack.axis - 1]) == 1 and node.shape == part.shape:
            node.become(part)


def _broadcast_in_product(node: TorchOp) -> None:
    """A factor need not be expanded to the shape of the other, as in squeeze-and-excitation."""
    if node.operation != "mul" or not node.join:
        return
    for at, factor in enumerate(node.inputs):
        is_repeated = factor.operation in REPEATS and not factor.problem
        if is_repeated and node.inputs[1 - at].shape == node.shape == factor.shape:
            small = factor.inputs[0]
            with contextlib.suppress(ValueError):  # it was tiled
                if len(small.shape) == len(node.shape) and np.broadcast_shapes(small.shape, node.shape):
                    node.inputs = (node.inputs[0], small) if at else (small, node.inputs[1])


def _drop_unused_cell(node: TorchOp, readers: list[TorchOp]) -> None:
    if isinstance(node.layer, layers.LSTM) and node.layer.with_cell:
        hidden = (node.shape[0], node.shape[1] // 2)
        cuts = (reader.layer for reader in readers)
        if all(isinstance(cut, layers.Slice) and cut.kept(node.shape) == [*map(range, hidden)] for cut in cuts):
            node.layer, node.shape = dataclasses.replace(node.layer, with_cell=False), hidden
            for reader in readers:
                reader.become(node)


def _attention_softmaxes(nodes: list[TorchOp]) -> list[TorchOp]:
    """The softmaxes that go into a product of activations."""
    multiplied: set[TorchOp] = set()
    for node in reversed(nodes):
        if node in multiplied or (node.operation in ("mul", "matmul") and node.join):
            multiplied.update(node.inputs)
    return [node for node in nodes if node in multiplied and isinstance(node.layer, layers.Softmax)]


def _skip_stabilising(softmax: TorchOp) -> None:
    """Subtracting the greatest score of each row changes nothing."""
    if (shifted := softmax.inputs[0]).operation == "sub" and shifted.join:
        scores, shift = shifted.inputs
        if scores.shape == softmax.shape and len(shift.shape) == len(scores.shape) and shift.shape[_axis(softmax)] == 1:
            softmax.inputs = (scores,)


def _as_attention(softmaxes: list[TorchOp], nodes: list[TorchOp], readers: Readers) -> None:
    """Each of the `softmaxes` becomes an `AttentionSoftmax`, and takes the masks before it."""
    masks = {node: np.ones((1,) * len(node.shape)) for node in softmaxes}
    for node in nodes:
        if isinstance(masking := node.layer, Masking):
            softmax, allowed = _next_softmax(node, masking.allowed, readers)
            if softmax in masks and (masks[softmax] * allowed).any(_axis(softmax)).all():
                node.layer, masks[softmax] = masking.others, masks[softmax] * allowed
            elif masking.finite:
                node.layer = masking.finite
            elif softmax in masks:
                node.problem = "its mask leaves a query without any key to attend to"
            else:
                node.problem = "minus infinity is supported only as the mask of a softmax in attention"
    for node, mask in masks.items():
        order = [0, *(at + 1 for at in range(len(node.shape)) if at != _axis(node)), _axis(node) + 1]
        attention = layers.AttentionSoftmax(None if mask.all() else np.moveaxis(mask, _axis(node), -1))
        there, back = ([layers.Permute(tuple(dims))] * (order != sorted(order)) for dims in (order, np.argsort(order)))
        node.become(node.inputs[0], *there, attention, *back)


def _axis(softmax: TorchOp) -> int:
    """The axis of an example over which it sums."""
    return softmax.layer.dim % (len(softmax.shape) + 1) - 1  # type: ignore[union-attr]


def _next_softmax(node: TorchOp, allowed: np.ndarray, readers: Readers) -> tuple[TorchOp, np.ndarray]:
    """The first node after `node` that does more than shift, scale or reshape its scores, and their mask there."""
    while len(readers[node]) == 1:
        shape, (node,) = node.shape, readers[node]
        if isinstance(node.layer, Reshaping):
            allowed = collapsed(np.broadcast_to(allowed, shape).reshape(node.shape))
        elif not _keeps_blocked(node) or node.shape != shape:
            break
    return node, allowed


def _keeps_blocked(node: TorchOp) -> bool:
    """Whether minus infinity stays that."""
    if node.function and len(node.inputs) == 1:
        return bool(node.function(torch.tensor([-math.inf])) == -math.inf)
    return node.operation in ("add", "masked_fill") or not (node.layer or node.join or node.problem or node.axis)
