"""Detecting outputs that are probabilities, which a head takes for logits unless a Sigmoid or Softmax comes last."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from pfplab.importers.outputs.bounds import output_range
from pfplab.layers import Concat, Hardtanh, Layer, Permute, Sigmoid, Slice
from pfplab.layers.shapes.reshape import Reshaping
from pfplab.network import Network

# What may be added to a probability to keep its logarithm finite.
_SLACK = 1e-3
# Beyond this logit, a sigmoid is 0 or 1 to float64's precision.
_SATURATED = 40.0


def with_sigmoid_last(net: Network) -> Network:
    """The same function with a final Sigmoid, if one is followed only by what selects, joins or clamps entries."""
    found = _as_logits(net.layers)
    return net if found is None else net.with_layers([*found[0], found[1]])


def gives_probabilities(net: Network) -> bool:
    """Whether some output varies only between 0 and 1, whatever the weights."""
    low, high = output_range(net)
    return bool(((low > -_SLACK) & (low < high) & (high < 1 + _SLACK)).any())


def _as_logits(layers: Sequence[Layer]) -> tuple[tuple[Layer, ...], Sigmoid] | None:
    """Layers and a Sigmoid after them that together compute what `layers` do, or None."""
    if not layers:
        return None
    *before, last = layers
    if type(last) is Sigmoid:
        return tuple(before), last
    if isinstance(last, Concat):
        parts = [found for part in last.parts if (found := _as_logits(part))]
        if len(parts) == len(last.parts) and len({sigmoid.rule for _, sigmoid in parts}) == 1:
            return (*before, dataclasses.replace(last, parts=tuple(part for part, _ in parts))), parts[0][1]
    if (moved := _on_logits(last)) and (found := _as_logits(before)):
        return (*found[0], moved), found[1]
    return None


def _on_logits(layer: Layer) -> Layer | None:
    """The layer that does before a sigmoid what `layer` does after it."""
    if isinstance(layer, Reshaping | Permute | Slice):
        return layer
    if isinstance(layer, Concat) and all(_on_logits(inner) is inner for part in layer.parts for inner in part):
        return layer
    if type(layer) is Hardtanh and layer.min_val < 1 and layer.max_val > 0:
        return Hardtanh(*logit(np.clip([layer.min_val, layer.max_val], 0, 1)).clip(-_SATURATED, _SATURATED).tolist())
    return None
