"""The memory and the work that a sweep needs, from the shapes alone."""

import math
from collections.abc import Sequence

from pfplab.checks import Shape, check_size
from pfplab.layers import Layer
from pfplab.layers.traits import Structure
from pfplab.layers.traits.thinning import terms_left_out
from pfplab.network import layer_inputs


def correlated_inputs(layers: Sequence[Layer], shape: Shape) -> list[int]:
    """How many features each layer with correlated weights takes."""
    structures = ((layer.known_structure(before), before) for layer, before in layer_inputs(layers, shape))
    return [before[0] for structure, before in structures if structure and structure.has_joint_noise]


def checked_entries(layers: Sequence[Layer], shape: Shape, directions: int, what: str) -> int:
    """The entries of the largest array that one of so many `directions` needs. Too many in all are refused."""
    entries = max([directions, *(_entries(layer, before) for layer, before in layer_inputs(layers, shape))])
    array = f"One example's array of sensitivities for {directions:,} {what}"
    check_size((directions * entries,), array, remedy="Pass covariance='output', or sample.")
    return entries


def forward_and_backward_work(layer: Layer, shape: Shape, outputs: int) -> tuple[int, int]:
    """The multiply-adds of the ordinary forward pass through `layer`, and of the sweep for `outputs` outputs."""
    forward = backward = 0
    for inner, before in layer_inputs([layer], shape):
        structure, after = inner.known_structure(before), inner.output_shape(before)
        products = math.prod(after) * (structure.terms if structure else 1)
        if structure and structure.weight is not None:
            shared = _shared_weights(structure, after)
            backward += outputs * (products * bool(shared) + outputs * (shared + math.prod(before)))
        forward += products
        backward += outputs * products
    return forward, backward


def thinning_savings(layers: Sequence[Layer], shape: Shape, outputs: int) -> list[int]:
    """The multiply-adds that a sweep for `outputs` outputs saves in each layer whose kernel can be thinned."""
    savings = []
    for layer, before in layer_inputs(layers, shape):
        if (structure := layer.known_structure(before)) and (left_out := terms_left_out(structure, before)):
            savings.append(outputs * math.prod(layer.output_shape(before)) * left_out)
    return savings


def _entries(layer: Layer, shape: Shape) -> int:
    structure, after = layer.known_structure(shape), layer.output_shape(shape)
    # All directions share the work on joint noise.
    own = math.prod(after) if structure and structure.has_joint_noise else layer.working_size(shape)
    return max(_shared_weights(structure, after), math.prod(shape), own)


def _shared_weights(structure: Structure | None, output_shape: Shape) -> int:
    """How many weights need a sensitivity of their own."""
    if structure is None or structure.weight is None or not structure.shares_noise(output_shape):
        return 0
    return math.prod(structure.weight.shape)
