"""The noise that a convolution shares between its positions, as one factor for each channel."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.backend import Backend, Tensor, Window
from pfplab.backend.tensors import total
from pfplab.layers.traits.linearisation import Factors, Map


def kernel_factors(ops: Backend, conv: Any, x: Tensor, out: Tensor, pool: Map) -> Factors:
    """The factor of the `Convolution` `conv`, whose input and output have the means `x` and `out`, after `pool`.

    With xⱼ(p) the patch of means at position p, x̄ its average over the positions, and V the variances
    of one channel's weights, the channel gets the factor::

        f(p) = Σⱼ Vⱼ·x̄ⱼ·xⱼ(p) / √(Σⱼ Vⱼ·x̄ⱼ²)

    That is all the noise which the kernel leaves in the channel's average. The rest of Σⱼ Vⱼ·xⱼ(p)² counts
    as independent. A bias is a weight on a patch of ones. The patches are pooled first, which is exact.
    """
    weight_var, bias_var, sums = conv.read(ops).var, conv.read_bias(ops).var, []
    if weight_var is not None:
        kernel = ops.reshape(weight_var, (weight_var.shape[0], math.prod(weight_var.shape[1:]), 1, 1))
        patches = pool(conv.from_image(_patches(ops, conv.as_image(x), conv.window)))
        pointwise = replace(conv, window=Window((1, 1)))
        sums.append([pointwise.contract(ops, part, kernel) for part in _products(ops, patches)])
    if bias_var is not None:
        ones, zeros = pool(ops.constant(np.ones((1, 1, *out.shape[2:])))), 0 * pool(out)
        sums.append([part * ops.align(bias_var, zeros) + zeros for part in _products(ops, ones)])
    if not sums:
        return Factors([])
    var, with_average = (total(*terms) for terms in zip(*sums, strict=True))
    of_average = total(*(_average(ops, cross) for _, cross in sums))
    factor = _projected(ops, var, with_average, of_average)
    return Factors([factor], ops.maximum(var - factor * factor, 0.0))


def _projected(ops: Backend, var: Tensor, cross: Tensor, of_average: Tensor) -> Tensor:
    """cross/√of_average, held to Cauchy-Schwarz where the average is nothing but rounding."""
    limit = ops.sqrt(var)
    factor = ops.where(of_average > 0, cross, 0.0) / ops.sqrt(ops.where(of_average > 0, of_average, 1.0))
    return ops.maximum(ops.minimum(factor, limit), 0 - limit)


def _patches(ops: Backend, x: Tensor, window: Window) -> Tensor:
    """Unfold (batch, in, H, W) to (batch, in · rows · columns, H', W')."""
    cells = ops.transpose(ops.windows(x, window, 0.0), (0, 1, 4, 5, 2, 3))
    return ops.reshape(cells, (x.shape[0], math.prod(cells.shape[1:4]), *cells.shape[4:]))


def _products(ops: Backend, patches: Tensor) -> tuple[Tensor, Tensor]:
    return patches * patches, patches * _average(ops, patches)


def _average(ops: Backend, x: Tensor) -> Tensor:
    positions = tuple(range(2, len(x.shape)))
    return ops.reshape(ops.sum(x, positions) / math.prod(x.shape[2:]), (*x.shape[:2], *[1] * len(positions)))
