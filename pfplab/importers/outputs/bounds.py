"""Bounds on a network's outputs for any weights, found by probing, to detect probabilities and positive scales."""

from collections.abc import Callable, Sequence

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.checks import Shape
from pfplab.layers import Layer
from pfplab.layers.base import shapes_through
from pfplab.layers.containers.base import Container
from pfplab.network import Network

_SCALES = (0.1, 3.0, 100.0, 1e6)
# One row each. The entries of a row share an offset, so that an average or a maximum of many reaches far too.
_OFFSETS = np.tile([-5.0, 0.0, 0.0, 5.0], 8)


def output_range(net: Network) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each output, if the last layers with weights may return any values."""
    rng = np.random.default_rng(0)
    low, high = np.full(net.output_shape, np.inf), np.full(net.output_shape, -np.inf)
    for scale in _SCALES:

        def probe(shape: Shape, scale: float = scale) -> np.ndarray:
            return scale * (rng.permutation(_OFFSETS) + rng.standard_normal((*shape[::-1], len(_OFFSETS)))).T

        with np.errstate(all="ignore"):
            values = _run_tail(net.layers, net.input_shape, None, probe)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
    return low, high


def are_nonnegative(net: Network) -> np.ndarray:
    """For each output, whether it varies but is never negative."""
    low, high = output_range(net)
    return (low > -1e-6) & (low < high)


def _run_tail(
    layers: Sequence[Layer], shape: Shape, x: np.ndarray | None, probe: Callable[[Shape], np.ndarray]
) -> np.ndarray:
    """Run the layers after the last one with weights on a `probe`. If none has weights, run all on any `x`."""
    ops, shapes = NumpyBackend(), shapes_through(layers, shape)
    start = max((at + 1 for at, layer in enumerate(layers) if layer.parameters()), default=0)
    values = probe(shapes[start]) if start or x is None else x
    for layer, before in zip(layers[start:], shapes[start:], strict=False):
        if isinstance(layer, Container):
            values = layer.merge(ops, [_run_tail(route, before, values, probe) for route in layer.routes().values()])
        else:
            values = layer.forward(ops, values)
    return values
