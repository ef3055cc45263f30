"""The tensors of a run that no node has made: parameters, and what comes of them. Importing this loads torch."""

import functools
from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.tracing.axes import copies
from pfplab.importers.tracing.batch import Activation, collapsed
from pfplab.importers.tracing.calls import Call, as_function_of, tensors_in
from pfplab.importers.tracing.graph import TorchOp
from pfplab.importers.tracing.operations import IDENTITIES, MOVES, REPEATS
from pfplab.layers import Constant, Dense, Flatten, Layer, Reshape

# The entries of the largest matrix that picks from a table of random numbers.
_LARGEST_SELECTION = 1 << 22


class Constants:
    """Follows the parameters of a `module`. Those named in `random` are followed entry by entry.

    Attributes
    ----------
    names : mapping
        The name of each parameter and buffer, also after it was broadcast, and that of a random one in any part of it.
    """

    def __init__(self, module: Module, random: Collection[str]) -> None:
        self.names, self._origins, self._entries = WeakIdKeyDictionary(), WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._random = {name: parameter for name, parameter in module.named_parameters() if name in random}
        self._nodes: dict[tuple[str, bytes], TorchOp] = {}
        for name, tensor in module.named_buffers():
            self.names[tensor] = name
        for name, tensor in module.named_parameters():
            self.names[tensor], self._origins[tensor] = name, frozenset([name])

    def is_random(self, tensor: torch.Tensor) -> bool:
        return self.names.get(tensor) in self._random

    def entries(self, tensor: torch.Tensor) -> np.ndarray:
        """For a random tensor, the flat position of each entry in its parameter."""
        return self._entries[tensor] if tensor in self._entries else np.arange(tensor.numel()).reshape(tensor.shape)

    def origins(self, tensors: Iterable[torch.Tensor]) -> frozenset[str]:
        """The parameters from which these `tensors` were computed."""
        return frozenset().union(*(self._origins.get(tensor, ()) for tensor in tensors))

    def moved_by(self, call: Call) -> torch.Tensor | None:
        """The random tensor, if any, whose entries a `call` only picks or rearranges."""
        is_lookup = call.name == "embedding" and call.argument(3, "max_norm") is None
        source = call.argument(1, "weight") if is_lookup else call.args[0] if call.name in MOVES else None
        return source if isinstance(source, torch.Tensor) and self.is_random(source) and not call.in_place else None

    def follow(self, call: Call, sources: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        """Note the `results` of a `call` that does not depend on the input."""
        for result in results:
            self._origins[result] = self.origins(sources)
            if call.name in REPEATS and sources[0] in self.names and not self.is_random(sources[0]):
                self.names[result] = self.names[sources[0]]

    def follow_move(self, call: Call, run: functools.partial, source: torch.Tensor, result: object) -> None:
        """Repeat a `call` on the positions of the entries of its random `source`."""
        positions = torch.tensor(self.entries(source))
        moved = positions if call.name in IDENTITIES else as_function_of(run, [source])(positions)
        for tensor, entries in zip(tensors_in(result), tensors_in(moved), strict=True):
            self.names[tensor], self._entries[tensor] = self.names[source], entries.numpy()

    def node(self, tensor: torch.Tensor, x: Activation, label: str) -> TorchOp:
        """A node that gives an example of `tensor`, which is laid out as `x`. Random entries get one node."""
        if not self.is_random(tensor):
            layer = Constant(x.for_one(as_numpy(tensor).reshape(x.shape)))
            return TorchOp(label, layer=layer, reads=self.origins([tensor]), shape=x.example)
        name, wanted = self.names[tensor], x.for_one(self.entries(tensor).reshape(x.shape))
        entries = collapsed(wanted)
        steps = copies(entries.shape, wanted.shape)
        if len(distinct := np.unique(entries)) < entries.size:
            entries, steps = distinct, [*_selection(distinct, entries, name), *steps]
        if (key := (name, entries.tobytes())) not in self._nodes:
            layer = Constant(as_numpy(self._random[name]).ravel()[entries])
            self._nodes[key] = TorchOp(label, layer=layer, names={"value": name}, entries={"value": entries})
            self._nodes[key].shape = entries.shape
        node = self._nodes[key].then(*[Reshape(entries.shape)] * (self._nodes[key].shape != entries.shape), *steps)
        node.shape = x.example
        return node


def _selection(distinct: np.ndarray, entries: np.ndarray, name: str) -> list[Layer]:
    """The layers that pick `entries` from a vector of the `distinct` ones, as a table of relative positions needs."""
    if distinct.size * entries.size > _LARGEST_SELECTION:
        raise InputError(f"it repeats the entries of {name} in a pattern that is too large. Give that no posterior")
    return [Flatten(), Dense(np.equal.outer(entries.ravel(), distinct).astype(np.float32)), Reshape(entries.shape)]
