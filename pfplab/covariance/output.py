"""Independent activations, and the covariance that a final matrix creates between its outputs."""

from collections.abc import Callable, Sequence

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import Shape
from pfplab.covariance import diagonal, full
from pfplab.covariance.structures import structure_at, warn_of_lost_covariance
from pfplab.covariance.sweep import correlated_inputs
from pfplab.errors import warn_user
from pfplab.layers import Layer
from pfplab.layers.subclassing import is_built_in
from pfplab.layers.traits import CorrelatedMatrix, Matrix
from pfplab.network import Network

takes_covariance = False


def run(ops: Backend, layers: Sequence[Layer], x: Moments) -> Moments:
    """The diagonal pass, with `cov` if it ends in a matrix on vectors."""
    if correlated_inputs(layers[:-1], tuple(x.mean.shape[1:])):
        warn_user(
            "covariance='output' keeps the correlations of a layer's weights only if that layer is the last. "
            "Without them the mutual information can be many times too large. Use the default, 'auto'."
        )
    x = diagonal.run(ops, layers[:-1], x)
    if layers and isinstance(structure_at(layers[-1], x), CorrelatedMatrix):
        return full.run(ops, layers[-1:], x)  # which works out the noise once, for the variances too
    out = diagonal.run(ops, layers[-1:], x)
    if layers and len(out.mean.shape) == 2 and out.var is not None:
        if covariance := _covariance_rule(layers[-1], tuple(x.mean.shape[1:])):
            return Moments(out.mean, out.var, covariance(ops, x, out.var))
        if hasattr(layers[-1], "covariance"):
            warn_of_lost_covariance(layers[-1], None)
    return out


def has_covariance(net: Network) -> bool:
    return bool(net.layers) and len(net.output_shape) == 1 and bool(_covariance_rule(net.layers[-1], net.shapes[-2]))


def working_size(net: Network) -> int:
    if not has_covariance(net):
        return 1
    return net.output_shape[0] * max(net.shapes[-2][-1], net.output_shape[0])


def _covariance_rule(layer: Layer, shape: Shape) -> Callable[..., Tensor] | None:
    """A subclass's own method `covariance`, or else that of the layer's matrix."""
    own, structure = getattr(layer, "covariance", None), layer.known_structure(shape)
    if callable(own) and not is_built_in(own):
        return own
    return structure.covariance if isinstance(structure, Matrix) else None
