"""``covariance="shared"``: carry the noise that positions and branches have in common."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.covariance.factors import Factored, Slots, each_factor, with_slots
from pfplab.covariance.kernels import convolve
from pfplab.layers import (
    AvgPool2d,
    BatchNorm,
    Conv2d,
    Dense,
    Dropout,
    Elementwise,
    Flatten,
    GlobalAvgPool2d,
    Layer,
    MaxPool2d,
    Normalize,
    Permute,
    Reduce,
    Reshape,
)
from pfplab.layers.base import total
from pfplab.layers.containers import Container

_AVERAGES = (AvgPool2d, GlobalAvgPool2d)


def carry(ops, layers, x, slots, depth=0):
    waiting = list(layers)
    while waiting:
        layer = waiting.pop(0)
        ops.enter(layer)
        if type(layer) is Conv2d:
            x = convolve(ops, layer, [], x, slots)
        elif isinstance(layer, Container):
            outs = [carry(ops, r, x, slots) for r in layer.routes().values()]
            k = max(o.factors.shape[1] for o in outs)
            x = Factored(layer.merge(ops,[o.mean for o in outs]), layer.merge(ops,[o.rest for o in outs],2), sum(with_slots(ops,o.factors,k) for o in outs))
        elif isinstance(layer, Elementwise):
            from scipy.special import ndtr
            m = x.marginal(ops); o = layer.moments(ops, m); s = ndtr(m.mean/np.sqrt(m.var))
            x = x.scaled(s, o.mean, np.maximum(o.var-s*s*m.var,0))
        elif type(layer) is MaxPool2d:
            m = layer.moments(ops,x.marginal(ops)); x = Factored(m.mean,m.var)
        else:
            o = layer.moments(ops, Moments(x.mean, x.rest))
            f = None if x.factors is None else each_factor(ops, lambda p: layer.forward(ops,p)-layer.forward(ops,0*p[:1]), x.factors)
            x = Factored(o.mean, o.var, f)
    return x
