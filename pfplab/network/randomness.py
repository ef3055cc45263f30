"""What is random in a network."""

from pfplab.distributions.base import varies
from pfplab.layers import Dropout
from pfplab.layers.subclassing import is_built_in
from pfplab.network.structure import Network, inputs_by_path


def is_random(net: Network) -> bool:
    """Whether any parameter has a variance, or any dropout is on."""
    return has_dropout(net) or any(varies(each) for _, layer in net.walk() for each in layer.parameters().values())


def is_certain(net: Network) -> bool:
    """Whether `net` has a task, and surely no model uncertainty. A user's layer may have noise of its own."""
    return not is_random(net) and all(is_built_in(type(layer)) for _, layer in net.walk()) and bool(net.head.name)


def has_dropout(net: Network) -> bool:
    """Whether any dropout is on."""
    return any(isinstance(layer, Dropout) and 0 < layer.p < 1 for _, layer in net.walk())


def has_dropout_on_images(net: Network) -> bool:
    """Whether a dropout that drops anything gets inputs of shape (channels, height, width)."""
    inputs = inputs_by_path(net).values()
    return any(isinstance(layer, Dropout) and layer.p > 0 and len(shape) == 3 for layer, shape in inputs)
