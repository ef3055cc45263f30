"""Independent activations, and the covariance that a final matrix creates between its outputs.

That is the sweep of the last layer alone, for which one step of `full` is the closed form.
"""

from collections.abc import Sequence

from pfplab.backend import Backend, Moments
from pfplab.covariance import diagonal, full
from pfplab.covariance.structures import is_matrix, warn_of_lost_covariance
from pfplab.covariance.sweep_cost import correlated_inputs
from pfplab.errors import warn_user
from pfplab.layers import Layer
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
    is_vector = bool(layers) and len(shape := tuple(x.mean.shape[1:])) == 1
    if is_vector and is_matrix(layers[-1].known_structure(shape)):
        return full.run(ops, layers[-1:], x)
    out = diagonal.run(ops, layers[-1:], x)
    if is_vector and out.var is not None and is_matrix(layers[-1].structure(shape)):  # as its base class has
        warn_of_lost_covariance(layers[-1], None)
    return out


def has_covariance(net: Network) -> bool:
    if not net.layers or len(shape := net.shapes[-2]) != 1:
        return False
    return is_matrix(net.layers[-1].known_structure(shape))


def working_size(net: Network) -> int:
    if not has_covariance(net):
        return 1
    return net.output_shape[0] * max(net.shapes[-2][-1], net.output_shape[0])
