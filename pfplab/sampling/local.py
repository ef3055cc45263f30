"""The local reparameterisation: draw a layer's outputs instead of its weights (Kingma, Salimans and Welling, 2015)."""

from typing import Any, cast

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.distributions import Distribution, Gaussian
from pfplab.errors import InputError, warn_user
from pfplab.layers import Embedding, Layer
from pfplab.layers.base import Wrapper
from pfplab.layers.embedding import equal_indices
from pfplab.layers.linear import Linear
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network, Path, inputs_by_path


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


def _has_gaussian_sums(layer: Layer) -> bool:
    """Whether the outputs for a fixed input are Gaussian. A subclass may compute something else."""
    kinds = {type(parameter) for parameter in layer.parameters().values() if isinstance(parameter, Distribution)}
    is_linear = isinstance(layer, Linear | Embedding) and is_built_in(type(layer))
    return is_linear and bool(kinds) and all(issubclass(kind, Gaussian) for kind in kinds)


def reparameterised(net: Network, local: Any) -> Network:
    """`net` as the sampler runs it for the `local` of `pfplab.sample`."""
    if not isinstance(local, bool | np.bool_) and not (isinstance(local, str) and local == "dense"):
        raise InputError(f"local must be False, True or 'dense', but is {local!r}.")
    if not local:
        return net
    shapes = {
        path: layer.output_shape(shape)
        for path, (layer, shape) in inputs_by_path(net).items()
        if _has_gaussian_sums(layer)
    }
    tables = {path: shapes.pop(path) for path in list(shapes) if isinstance(net[path], Embedding)}
    sharing = [path for path, shape in shapes.items() if np.prod(shape) > cast(Linear, net[path]).output_units]
    if local == "dense":
        shapes = {path: shape for path, shape in shapes.items() if len(shape) == 1}
    elif sharing:
        warn_user(
            f"local=True samples a different model: it gives each position of layer {sharing[0]} weights of its own, "
            "where the network shares them. Pass local='dense' to sample the network itself."
        )

    def change(path: Path, layer: Layer) -> Layer:
        if shape := tables.get(path):
            return _LocalEmbedding(layer, Gaussian(np.zeros(shape).reshape(-1, shape[-1]), 1.0))
        return LocalLinear(layer, Gaussian(np.zeros(shapes[path]), 1.0)) if path in shapes else layer

    return net.unadapted.map_layers(change)
