"""Exact rewrites: orders of the layers that compute the same, draw for draw, and suit the pass better."""

from collections.abc import Sequence

from pfplab.layers import Dropout, Dropout1d, Dropout2d, Layer, LeakyReLU, MaxPool1d, MaxPool2d, ReLU

# A factor that is not negative passes straight through these. Subclasses may compute something else.
_COMMUTING: dict[type, tuple[type, ...]] = {
    Dropout: (ReLU, LeakyReLU),
    Dropout1d: (ReLU, LeakyReLU, MaxPool1d),
    Dropout2d: (ReLU, LeakyReLU, MaxPool2d),
}


def dropout_last(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """`layers` with each dropout behind the activations and max-pooling that follow it and commute with it.

    Their rules take each input for an independent Gaussian. After dropout it has two values, and after channel dropout
    a whole window has the same one. Layers that need no change stay the same objects.
    """
    result: list[Layer] = []
    for layer in layers:
        moved = {name: dropout_last(branch) for name, branch in layer.branches().items()}
        layer = layer if moved == layer.branches() else layer.with_branches(moved)
        position = len(result)
        while position and type(layer) in _COMMUTING.get(type(result[position - 1]), ()):
            position -= 1
        result.insert(position, layer)
    return tuple(result)
