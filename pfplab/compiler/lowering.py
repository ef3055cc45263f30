"""From a network to a program."""

import numpy as np

from pfplab.backend import Moments
from pfplab.compiler.options import Options
from pfplab.compiler.program import Program, assemble
from pfplab.compiler.tracer import Tracer
from pfplab.network import Network
from pfplab.propagation import has_covariance, run_moments


def lower_moments(
    ops: Tracer, net: Network, covariance: str, uncertain: bool, options: Options
) -> tuple[Program, np.ndarray]:
    """The probabilistic pass and its weights. An `uncertain` input has variances as a second port."""
    inputs = [ops.input(name, net.input_shape) for name in (("x", "x_var") if uncertain else ("x",))]
    out = run_moments(ops, net.layers, Moments(*inputs), covariance, lambda position: _charge(ops, net, position))
    outputs = {"mean": out.mean, "var": ops.constant(np.zeros(out.mean.shape)) if out.var is None else out.var}
    if has_covariance(net, covariance):
        size = out.mean.shape[1]
        outputs["cov"] = ops.constant(np.zeros((1, size, size))) if out.cov is None else out.cov
    return assemble(inputs, outputs, options)


def lower_forward(ops: Tracer, net: Network, options: Options) -> tuple[Program, np.ndarray]:
    """The ordinary pass, with a row of weights for each draw that `ops` makes."""
    x = out = ops.input("x", net.input_shape)
    for position, layer in enumerate(net.layers):
        _charge(ops, net, position)
        out = layer.forward(ops, out)
    return assemble([x], {"out": out}, options)


def _charge(ops: Tracer, net: Network, position: int) -> None:
    ops.label = f"{position} {type(net.layers[position]).__name__}"
