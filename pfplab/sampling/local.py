"""The local reparameterisation: draw a layer's outputs instead of its weights (Kingma, Salimans and Welling, 2015)."""

from functools import partial
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Distribution, Gaussian
from pfplab.errors import InputError, warn_user
from pfplab.layers import Embedding, Layer
from pfplab.layers.base import ForwardOnly, Wrapper
from pfplab.layers.embedding import equal_indices
from pfplab.layers.linear import Linear
from pfplab.layers.recurrent.base import Recurrent, Sums
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network, inputs_by_path


class LocalLinear(Wrapper):
    """A dense or convolution layer whose only random parameter is a standard normal number for each output."""

    noise: Gaussian

    parameter_names = ("noise",)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        ops.enter(self.layer)
        out = self.moments(ops, Moments(x))
        return out.mean + ops.sqrt(out.var) * ops.align(ops.draw(self.noise), out.mean)

    def moments(self, ops: Backend, x: Moments) -> Moments:
        return self.layer.moments(ops, x)


class _LocalEmbedding(LocalLinear):
    """Draws a row of `noise` for each of an example's indices, and none for the rest of the table."""

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        ops.enter(self.layer)
        out, positions = self.moments(ops, Moments(x)), ops.constant(np.arange(self.noise.shape[0]))
        last_use = ops.max(equal_indices(ops, x) * positions, (2,))  # equal indices take the same row
        return out.mean + ops.sqrt(out.var) * ops.lookup(ops.reshape(last_use, x.shape), ops.draw(self.noise))


class _LocalRecurrent(Wrapper, ForwardOnly):
    """A recurrent layer that draws anew at every step. `noise` has a standard normal number for each sum."""

    noise: Gaussian

    parameter_names = ("noise",)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        def drawn(rule: Sums, x: Moments) -> Moments:
            out = rule(x)
            if out.var is None:
                return out
            return Moments(out.mean + ops.sqrt(out.var) * ops.align(ops.draw(self.noise), out.mean))

        ops.enter(self.layer)
        sums = [partial(drawn, rule) for rule in self.layer.rules(ops)]
        return self.layer.unroll(ops, Moments(x), sums, each_step=True).mean

    def _draws_in_a_pass(self, shape: Shape) -> int:
        return 2 * shape[0]


def _has_gaussian_sums(layer: Layer) -> bool:
    """Whether the outputs for a fixed input are Gaussian. A subclass may compute something else."""
    kinds = {type(parameter) for parameter in layer.parameters().values() if isinstance(parameter, Distribution)}
    is_linear = isinstance(layer, Linear | Embedding) or (isinstance(layer, Recurrent) and layer.redraw)
    return is_linear and is_built_in(type(layer)) and bool(kinds) and all(issubclass(kind, Gaussian) for kind in kinds)


def reparameterised(net: Network, local: Any) -> Network:
    """`net` as the sampler runs it for the `local` of `pfplab.sample`."""
    if not isinstance(local, bool | np.bool_) and not (isinstance(local, str) and local == "dense"):
        raise InputError(f"local must be False, True or 'dense', but is {local!r}.")
    if not local:
        return net
    places = inputs_by_path(net).items()
    shapes = {path: layer.output_shape(shape) for path, (layer, shape) in places if _has_gaussian_sums(layer)}
    linear = {path: layer for path, layer in net.walk() if path in shapes and isinstance(layer, Linear)}
    sharing = [path for path, layer in linear.items() if np.prod(shapes[path]) > layer.output_units]
    if local == "dense":
        shapes = {path: shape for path, shape in shapes.items() if len(shape) == 1 or path not in linear}
    elif sharing:
        warn_user(
            f"local=True samples a different model: it gives each position of layer {sharing[0]} weights of its own, "
            "where the network shares them. Pass local='dense' to sample the network itself."
        )
    return net.unadapted.map_layers(lambda path, layer: _local(layer, shapes[path]) if path in shapes else layer)


def _local(layer: Layer, output_shape: Shape) -> Layer:
    if isinstance(layer, Embedding):
        return _LocalEmbedding(layer, Gaussian(np.zeros(output_shape).reshape(-1, output_shape[-1]), 1.0))
    if isinstance(layer, Recurrent):
        return _LocalRecurrent(layer, Gaussian(np.zeros(layer.gates * layer.hidden_size), 1.0))
    return LocalLinear(layer, Gaussian(np.zeros(output_shape), 1.0))
