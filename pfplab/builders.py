"""Untrained Bayesian networks, to be fitted with `pfplab.training.train`."""

import math
from collections.abc import Callable

import numpy as np

from pfplab.checks import as_int
from pfplab.gaussian import Gaussian
from pfplab.layers import Conv2d, Dense, Flatten, MaxPool2d, Normalize, ReLU
from pfplab.network import Network

__all__ = ["lenet5", "mlp"]

_MNIST_SHAPE = (1, 28, 28)
_MNIST_STATISTICS = (0.1307, 0.3081)
# Small enough that the signal is not drowned before training starts; the KL term widens it.
_INITIAL_STD = 0.01


def lenet5(*, seed: int = 0) -> Network:
    """LeNet-5 for 28×28 grey images in 0..1: two convolutions with pooling, then dense 400-120-84-10.

    Parameters
    ----------
    seed : int
        Decides the initial means, which are uniform in ±1/√fan-in as in PyTorch.
    """
    parameters = _initialiser(seed)
    layers = [
        Normalize(*_MNIST_STATISTICS),
        Conv2d(*parameters(6, 1, 5, 5), padding=2),
        ReLU(),
        MaxPool2d(2),
        Conv2d(*parameters(16, 6, 5, 5)),
        ReLU(),
        MaxPool2d(2),
        Flatten(),
        Dense(*parameters(120, 400)),
        ReLU(),
        Dense(*parameters(84, 120)),
        ReLU(),
        Dense(*parameters(10, 84)),
    ]
    return Network(layers, _MNIST_SHAPE)


def mlp(*, seed: int = 0) -> Network:
    """A perceptron for 28×28 grey images in 0..1: dense 784-100-100-10.

    Parameters
    ----------
    seed : int
        Decides the initial means, which are uniform in ±1/√fan-in as in PyTorch.
    """
    parameters = _initialiser(seed)
    layers = [
        Normalize(*_MNIST_STATISTICS),
        Flatten(),
        Dense(*parameters(100, 784)),
        ReLU(),
        Dense(*parameters(100, 100)),
        ReLU(),
        Dense(*parameters(10, 100)),
    ]
    return Network(layers, _MNIST_SHAPE)


def _initialiser(seed: int) -> Callable[..., tuple[Gaussian, Gaussian]]:
    """A function from a weight's shape to a new weight and its bias, in float32."""
    rng = np.random.default_rng(as_int(seed, "seed", minimum=0))

    def parameters(*shape: int) -> tuple[Gaussian, Gaussian]:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        weight, bias = (rng.uniform(-bound, bound, size).astype(np.float32) for size in (shape, shape[:1]))
        var = np.float32(_INITIAL_STD**2)
        return Gaussian(weight, var), Gaussian(bias, var)

    return parameters
