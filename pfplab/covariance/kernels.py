"""The noise that a convolution shares between its positions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pfplab.backend import Backend, Moments, Tensor, Window
from pfplab.backend.tensors import total
from pfplab.backend.transposes import each_direction
from pfplab.covariance.factors import Factored, Slots
from pfplab.layers import Layer
from pfplab.layers.traits import Convolution, Weights


def convolve(
    ops: Backend, layer: Layer, conv: Convolution, pools: Sequence[Layer], x: Factored, slots: Slots
) -> Factored:
    """A convolution, and the average `pools` that follow it directly.

    With xⱼ(p) the patch of means at position p, x̄ its average over the positions, and V the variances
    of one channel's weights, the channel gets the factor::

        f(p) = Σⱼ Vⱼ·x̄ⱼ·xⱼ(p) / √(Σⱼ Vⱼ·x̄ⱼ²)

    That is all the noise which the kernel leaves in the channel's average. The rest of Σⱼ Vⱼ·xⱼ(p)² counts
    as independent. A bias is a weight on a patch of ones. Pooling the patches first makes `pools` exact.
    """

    def pooled(values: Tensor) -> Tensor:
        for pool in pools:
            values = pool.forward(ops, values)
        return values

    weight, bias_var = conv.read(ops), conv.bias_variance(ops)
    out = Moments(layer.moments(ops, Moments(x.mean)).mean, independent_variance(ops, conv, x))
    ones = ops.constant(np.ones((1, 1, *out.mean.shape[2:])))
    for pool in pools:
        out = pool.moments(ops, out)
    factors = x.factors
    if factors is not None:
        factors = each_direction(ops, lambda part: pooled(conv.contract(ops, part, weight.mean)), factors)

    sums = []
    if weight.var is not None:
        kernel = ops.reshape(weight.var, (weight.var.shape[0], math.prod(weight.var.shape[1:]), 1, 1))
        patches = pooled(conv.from_image(_patches(ops, conv.as_image(x.mean), conv.window)))
        pointwise = replace(conv, window=Window((1, 1)))
        sums.append([pointwise.contract(ops, part, kernel) for part in _products(ops, patches)])
    if bias_var is not None:
        sums.append([part * ops.align(bias_var, out.mean) + 0 * out.mean for part in _products(ops, pooled(ones))])
    if not sums:
        return Factored(out.mean, out.var, factors)
    own, with_average = (total(*terms) for terms in zip(*sums, strict=True))
    of_average = total(*(_average(ops, cross) for _, cross in sums))
    new = _projected(ops, own, with_average, of_average)
    return Factored(out.mean, total(out.var, ops.maximum(own - new * new, 0.0)), slots.add(ops, factors, new))


def _projected(ops: Backend, own: Tensor, cross: Tensor, of_average: Tensor) -> Tensor:
    """cross/√of_average, held to Cauchy-Schwarz where the average is nothing but rounding."""
    limit = ops.sqrt(own)
    factor = ops.where(of_average > 0, cross, 0.0) / ops.sqrt(ops.where(of_average > 0, of_average, 1.0))
    return ops.maximum(ops.minimum(factor, limit), 0 - limit)


def independent_variance(ops: Backend, weights: Weights, x: Factored) -> Tensor | None:
    """The input's independent noise through the mean weights, and all its noise times that of the weights."""
    weight, rest, var = weights.read(ops), x.independent(), x.marginal(ops).var
    return total(
        None if rest is None else weights.contract(ops, rest, weight.mean * weight.mean),
        None if var is None or weight.var is None else weights.contract(ops, var, weight.var),
    )


def _patches(ops: Backend, x: Tensor, window: Window) -> Tensor:
    """Unfold (batch, in, H, W) to (batch, in · rows · columns, H', W')."""
    cells = ops.transpose(ops.windows(x, window, 0.0), (0, 1, 4, 5, 2, 3))
    return ops.reshape(cells, (x.shape[0], math.prod(cells.shape[1:4]), *cells.shape[4:]))


def _products(ops: Backend, patches: Tensor) -> tuple[Tensor, Tensor]:
    return patches * patches, patches * _average(ops, patches)


def _average(ops: Backend, x: Tensor) -> Tensor:
    positions = tuple(range(2, len(x.shape)))
    return ops.reshape(ops.sum(x, positions) / math.prod(x.shape[2:]), (*x.shape[:2], *[1] * len(positions)))
