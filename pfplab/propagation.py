"""The Probabilistic Forward Pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, NumpyBackend
from pfplab.checks import check_size
from pfplab.chunks import chunks
from pfplab.covariance import mode_for
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.layers import Layer
from pfplab.network import Network, as_inputs, as_network, chunk_rows
from pfplab.network.scale import warn_about_scale
from pfplab.prediction.head import Head
from pfplab.sampling.skew import default_scale_share


def propagate(net: Network, x: Any, covariance: str = "auto") -> Gaussian:
    """Carry a mean and a variance through `net` once, in float64 NumPy.

    Parameters
    ----------
    net : Network
    x : array_like or Gaussian
        A batch or one example. "diagonal" and "output" take a Gaussian's entries as independent, and the other
        modes start from its `cov` if it has one.
    covariance : {"auto", "diagonal", "output", "sweep", "full", "shared"}
        "diagonal" is the published method, which takes all activations as independent. "output" adds the
        covariance that a final dense layer creates. "sweep" follows each layer's noise to the outputs, in a pass
        backwards, and "auto" sweeps only as far as this network needs. "full" carries covariance forwards through
        dense layers and their activations, and "shared" also that which convolution kernels create.
        Only "auto" uses the repairs of `pfplab.adapt`, and gives the logits of a dropout classifier a random scale.

    Returns
    -------
    Gaussian
        Of shape ``(batch, *net.output_shape)``, also for one example.
    """
    batch = as_inputs(x, as_network(net))
    net, head = net.body, head_of_pass(net, covariance, isinstance(batch, Gaussian))
    mode = mode_for(covariance, net, isinstance(batch, Gaussian), getattr(batch, "cov", None) is not None)
    warn_about_scale(net, batch)
    shape = (batch.shape[0], *net.output_shape)
    check_size(shape, "The result")
    cov = None
    if mode.has_covariance(net):
        check_size((*shape, shape[-1]), "The covariance", remedy="Pass covariance='diagonal', or fewer examples.")
        cov = np.zeros((*shape, shape[-1]))
    step = chunk_rows(net, max(mode.working_size(net), np.size(getattr(batch[:1], "cov", 0))))
    mean, var, ops = np.empty(shape), np.zeros(shape), NumpyBackend()
    for rows in chunks(shape[0], step):
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            out = mode.run(ops, net.layers, _read(ops, batch[rows]))
        mean[rows] = out.mean
        if out.var is not None:
            var[rows] = out.var
        if cov is not None and out.cov is not None:
            cov[rows] = out.cov
    if not (np.isfinite(mean).all() and np.isfinite(var).all()):
        raise InputError("The pass overflowed float64. Check the scale of the input and of the parameters.")
    return head.gaussian(mean, var, cov)


def head_of_pass(net: Network, covariance: str, uncertain: bool = False) -> Head:
    """The head of `net`, with the random scale that "auto" gives a classifier's logits for plain inputs."""
    head = net.head
    if covariance != "auto" or uncertain or not head.takes_scale:
        return head
    logits = Network(head.layers, net.input_shape)
    return replace(head, scale_share=net.adaptation.scale_share if net.adaptation else default_scale_share(logits))


def run_moments(ops: Backend, layers: Sequence[Layer], x: Moments, covariance: str = "diagonal") -> Moments:
    """The pass on any backend."""
    net = Network(layers, x.mean.shape[1:])
    return mode_for(covariance, net, x.var is not None, x.cov is not None).run(ops, layers, x)


def _read(ops: Backend, x: np.ndarray | Gaussian) -> Moments:
    moments, cov = ops.read(x), getattr(x, "cov", None)
    return moments if cov is None else Moments(moments.mean, moments.var, ops.constant(cov))
