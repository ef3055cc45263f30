"""Rewrites that need the whole graph: attention with its masks, and needless steps. Importing this loads torch."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import torch

from pfplab import layers
from pfplab.importers.tracing.arithmetic import Masking
from pfplab.importers.tracing.axes import on_last_axes
from pfplab.importers.tracing.batch import collapsed
from pfplab.importers.tracing.graph import TorchOp, ancestry, feeding
from pfplab.importers.tracing.handwritten import recognise_functions
from pfplab.importers.tracing.operations import REPEATS
from pfplab.layers.shapes.reshape import Reshaping

Readers = Mapping[TorchOp, list[TorchOp]]


def simplify(output: TorchOp) -> None:
    """Rewrite the nodes that `output` needs."""
    recognise_functions(output)
    for node in ancestry(output):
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
    multiplied = feeding(nodes, lambda node: node.operation in ("mul", "matmul") and bool(node.join))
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
        attention = layers.AttentionSoftmax(None if mask.all() else np.moveaxis(mask, _axis(node), -1))
        node.become(node.inputs[0], *on_last_axes([_axis(node)], len(node.shape), attention))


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
