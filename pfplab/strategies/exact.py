"""The networks whose outputs are exactly the Gaussian of the default pass."""

from pfplab.checks import Shape
from pfplab.covariance.auto import reach_of
from pfplab.distributions import Discrete
from pfplab.distributions.base import varies
from pfplab.layers import Layer
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network
from pfplab.network.randomness import is_random


def is_exact(net: Network) -> bool:
    """Whether nothing is random, or only the Gaussian weights of one layer, with fixed linear layers after it."""
    if not all(is_built_in(type(layer)) for _, layer in net.walk()):  # a user's layer may have noise of its own
        return False
    shapes = net.shapes
    random = [i for i, layer in enumerate(net.layers) if is_random(Network([layer], shapes[i]))]
    if len(random) != 1:
        return not random
    (at,) = random
    is_discrete = any(isinstance(each, Discrete) and varies(each) for each in net[at].parameters().values())
    structure = net[at].known_structure(shapes[at])
    if is_discrete or structure is None or structure.weight is None:
        return False
    after = net.layers[at + 1 :]
    if not all(map(_is_linear, after, shapes[at + 1 :])):
        return False
    is_last_matrix = not after and len(shapes[at]) == 1  # its covariance needs no sweep
    return is_last_matrix or reach_of(net, False).start <= at


def _is_linear(layer: Layer, shape: Shape) -> bool:
    structure = layer.known_structure(shape)
    return structure is not None and not (structure.nonlinear or structure.routes)
