"""Which node made each tensor, also after writes in place and through views. Importing this loads torch."""

import dataclasses

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from pfplab.checks import Shape
from pfplab.importers.tracing.axes import concatenated
from pfplab.importers.tracing.batch import Activation, reshaped
from pfplab.importers.tracing.graph import TorchOp
from pfplab.layers import Permute, Slice
from pfplab.layers.shapes.reshape import Reshaping


class TorchTape:
    """The nodes of one run on a `batch` of so many examples."""

    def __init__(self, batch: int) -> None:
        self.batch, self._runs = batch, WeakIdKeyDictionary()
        self._producers = WeakIdKeyDictionary()
        self._views = WeakIdKeyDictionary()  # each view's base, and the node that made the view of it

    def producer(self, tensor: object) -> TorchOp | None:
        """The node of a tensor's present values. A constant has none."""
        return self._producers[tensor] if tensor in self._producers else None  # noqa: SIM401 (get refuses numbers)

    def depends_on_input(self, tensor: object) -> bool:
        return (node := self.producer(tensor)) is not None and node.has_input

    def activation(self, tensor: torch.Tensor) -> Activation:
        """How a tensor holds the batch."""
        return Activation(tuple(tensor.shape), self.batch, self._runs.get(tensor, 1))

    def record(self, tensor: torch.Tensor, node: TorchOp, run: int | None = None) -> None:
        """`run` is that of the tensor's `Activation`, unless it stays as it was."""
        self._producers[tensor], self._runs[tensor] = node, run or self._runs.get(tensor, 1)
        node.shape = self.activation(tensor).example

    def note_if_view(self, tensor: torch.Tensor, base: torch.Tensor) -> None:
        """Call it once a new `tensor`, which was made of `base`, has been recorded."""
        if tensor is not base and shares_memory(tensor, base):
            self._views[tensor] = base, self.producer(tensor)

    def record_write(self, tensor: torch.Tensor, node: TorchOp) -> None:
        """`node` has changed `tensor` in place, and so every tensor that shares its memory."""
        self.record(tensor, node)
        updated = {id(tensor)}
        while tensor in self._views:
            tensor, view = self._views[tensor]
            node = _written_back(node, view, self.producer(tensor), (1, *self.activation(tensor).example))
            self.record(tensor, node)
            if node.join:  # a part is cut from the whole anew, or its node would feed both branches
                updated.clear()
            updated.add(id(tensor))
        for each, (base, view) in list(self._views.items()):  # a base comes before its views
            if id(base) in updated and id(each) not in updated:
                source = self._producers[base]
                self.record(each, source if view is None else dataclasses.replace(view, inputs=(source,)))
                updated.add(id(each))


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.layout == b.layout == torch.strided and a.untyped_storage() is b.untyped_storage()


def _written_back(value: TorchOp, view: TorchOp | None, base: TorchOp | None, shape: Shape) -> TorchOp:
    """The node of a `base` of this `shape` in the network, after a `view` of it was set to `value`."""
    if not value.has_input and value.problem:
        return value
    node = TorchOp(value.label, (value,), has_input=value.has_input, place=value.place)
    match view:
        case TorchOp(problem=None, layer=None):
            return value
        case TorchOp(layer=Reshaping()):
            node.layer = reshaped(shape)
        case TorchOp(layer=Permute(dims=dims)):
            node.layer = Permute(tuple(np.argsort(dims).tolist()))
        case TorchOp(layer=Slice() as part) if base and all(kept.step == 1 for kept in part.kept(shape[1:])):
            return _replaced(base, part.kept(shape[1:]), value, shape[1:])
        case _:
            node.problem = "it writes into a view of a constant, or into entries that form no block. Use cat"
    return node


def _replaced(whole: TorchOp, block: list[range], value: TorchOp, shape: Shape) -> TorchOp:
    """The node of a `whole` tensor whose `block` has been set to `value`."""
    node = value.then(reshaped((1, *(lengths := tuple(map(len, block))))))
    node.shape = lengths
    for axis in reversed(range(len(shape))):
        outer = [slice(None), *(slice(kept.start, kept.stop) for kept in block[:axis])]
        sides = slice(block[axis].start), slice(block[axis].stop, None)
        before, after = ([whole.then(Slice((*outer, side)))] if range(shape[axis])[side] else [] for side in sides)
        if before or after:
            parts = (*before, node, *after)
            node = dataclasses.replace(node, inputs=parts, layer=None, join=concatenated([()] * len(parts), axis + 1))
            node.has_input, node.shape = node.has_input or whole.has_input, (*lengths[:axis], *shape[axis:])
    return node
