"""The activations' errors against quadrature of their forward passes."""

import itertools

import numpy as np

import pfplab as pfp
from pfplab import layers
from pfplab.backend import NumpyBackend

ACTIVATIONS = (
    layers.ReLU(),
    layers.LeakyReLU(),
    layers.Sign(),
    layers.GELU(),
    layers.Sigmoid(),
    layers.Tanh(),
    layers.Sigmoid(rule="published"),
    *(layers.SiLU(), layers.TanhGELU(), layers.ELU(), layers.SELU(), layers.Softplus(), layers.Mish()),
    *(layers.Hardswish(), layers.Hardsigmoid(), layers.ReLU6(), layers.Hardtanh()),
)


def grid(means: int, variances: int) -> pfp.Gaussian:
    """A column of inputs with means in ±10 and variances from 1e-6 to 50."""
    spreads = np.r_[1e-6, 1e-4, np.geomspace(1e-2, 50, variances - 2)]
    return pfp.Gaussian(*(values.reshape(-1, 1) for values in np.meshgrid(np.linspace(-10, 10, means), spreads)))


def quadrature(layer: layers.Layer, x: pfp.Gaussian) -> pfp.Gaussian:
    """The moments for a column of inputs, by Gauss-Legendre quadrature between the places where a kink may lie."""
    nodes, weights = np.polynomial.legendre.leggauss(100)
    ends = [np.clip((place - x.mean) / x.std, -9, 9) for place in (-np.inf, -3, -1, 0, 1, 3, 6, np.inf)]
    sides = [((start + stop) / 2, (stop - start) / 2) for start, stop in itertools.pairwise(ends)]
    z = np.hstack([middle + radius * nodes for middle, radius in sides])
    mass = np.hstack([radius * weights for _, radius in sides]) * np.exp(-z * z / 2)
    mass /= mass.sum(axis=1, keepdims=True)
    y = layer.forward(NumpyBackend(), x.mean + x.std * z)
    mean = (mass * y).sum(axis=1, keepdims=True)
    return pfp.Gaussian(mean, (mass * (y - mean) ** 2).sum(axis=1, keepdims=True))


def main() -> None:
    x = grid(201, 60)
    print(f"{'worst error of':37}{'mean':>9}{'variance':>10}{'relative, where the variance is over 1e-4':>43}")
    for layer in ACTIVATIONS:
        net, true = pfp.Network([layer], (1,)), quadrature(layer, x)
        results = {repr(layer): pfp.propagate(net, x)}
        if type(layer).moment_rule is layers.Elementwise.moment_rule:
            results["    compiled in float32"] = pfp.compile(net, "diagonal")(x)
        for name, found in results.items():
            mean, var, sizeable = np.abs(found.mean - true.mean), np.abs(found.var - true.var), true.var > 1e-4
            print(f"{name:37}{mean.max():9.1e}{var.max():10.1e}{(var[sizeable] / true.var[sizeable]).max():43.1e}")
