"""The Probabilistic Forward Pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, NumpyBackend
from pfplab.checks import as_choice, check_size
from pfplab.errors import InputError
from pfplab.gaussian import Gaussian, unchecked
from pfplab.layers import Dense, Layer
from pfplab.network import Network, as_batch, as_network, chunk_rows
from pfplab.probabilities import SoftmaxGaussian, without_softmax

COVARIANCES = ("diagonal", "output")


def propagate(net: Network, x: Any, covariance: str = "output") -> Gaussian:
    """Carry a mean and a variance through `net` once, in float64 NumPy.

    Parameters
    ----------
    net : Network
    x : array_like or Gaussian
        A batch or one example. A Gaussian's entries count as independent, as all activations do.
    covariance : {"output", "diagonal"}
        "diagonal" is the published method. "output" adds the covariance that a final dense layer
        creates between its outputs.

    Returns
    -------
    Gaussian
        Of shape ``(batch, *net.output_shape)``, also for one example.
    """
    given, net = net, without_softmax(as_network(net))
    as_choice(covariance, COVARIANCES, "covariance")
    batch = as_batch(x, net.input_shape)
    shape = (batch.shape[0], *net.output_shape)
    check_size(shape, "The result")
    cov, step = None, chunk_rows(net)
    if has_covariance(net, covariance):
        outputs, inputs = shape[-1], net.shapes[-2][-1]
        check_size((*shape, outputs), "The covariance", remedy="Pass covariance='diagonal', or fewer examples.")
        cov, step = np.zeros((*shape, outputs)), chunk_rows(net, outputs * max(inputs, outputs))
    mean, var, ops = np.empty(shape), np.zeros(shape), NumpyBackend()
    for start in range(0, shape[0], step):
        rows = slice(start, start + step)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            out = run_moments(ops, net.layers, ops.read(batch[rows]), covariance)
        mean[rows] = out.mean
        if out.var is not None:
            var[rows] = out.var
        if cov is not None and out.cov is not None:
            cov[rows] = out.cov
    if not (np.isfinite(mean).all() and np.isfinite(var).all()):
        raise InputError("The pass overflowed float64. Check the scale of the input and of the parameters.")
    return (unchecked if net is given else SoftmaxGaussian)(mean, var, cov)


def has_covariance(net: Network, covariance: str) -> bool:
    """Whether the pass gives a covariance between the outputs."""
    return covariance != "diagonal" and bool(net.layers) and _gives_covariance(net.layers[-1], len(net.output_shape))


def run_moments(ops: Backend, layers: Sequence[Layer], x: Moments, covariance: str = "diagonal") -> Moments:
    """The pass on any backend."""
    last_input = x
    for layer in layers:
        ops.enter(layer)
        last_input, x = x, layer.moments(ops, x)
    if covariance == "diagonal" or x.var is None or not layers:
        return x
    last: Any = layers[-1]
    if not _gives_covariance(last, len(x.mean.shape) - 1):
        return x
    return Moments(x.mean, x.var, last.covariance(ops, last_input, x.var))


def _gives_covariance(layer: Layer, rank: int) -> bool:
    return isinstance(layer, Dense) and rank == 1
