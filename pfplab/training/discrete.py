"""Training of discrete parameters: their logits, and a sampled pass that has gradients for them."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pfplab.backend import Moments, Tensor
from pfplab.distributions import Discrete
from pfplab.layers import Layer
from pfplab.layers.activations.hermite import Curve
from pfplab.training.backend import TorchBackend

# Just enough to keep the softmax from saturating, where a weight could never change again.
_PENALTY = 1e-5


class DiscreteFactor(torch.nn.Module):
    """One `Discrete` parameter: `logits`, whose first axis is that of the values. A probability of zero stays zero."""

    def __init__(self, parameter: Discrete, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self._given_values = parameter.values
        probs = np.moveaxis(parameter.probs, -1, 0)  # a softmax along a short last axis is several times slower
        values = np.moveaxis(np.broadcast_to(parameter.values, parameter.probs.shape), -1, 0)
        logits = np.ma.log(probs.astype(np.float64))
        self.logits = torch.nn.Parameter(torch.tensor((logits - logits.mean(0)).filled(0), dtype=dtype).contiguous())
        self.barred = torch.nn.Buffer(torch.tensor(probs == 0).contiguous())
        self.values = torch.nn.Buffer(torch.tensor(values, dtype=dtype).contiguous())

    def probs(self) -> Tensor:
        return self.logits.masked_fill(self.barred, -math.inf).softmax(0)

    def moments(self) -> Moments:
        probs = self.probs()
        mean = (probs * self.values).sum(0)
        return Moments(mean, (probs * (self.values - mean).square()).sum(0))

    def kl(self, prior_std: float, prior: str) -> Tensor:
        """In place of a divergence, a small penalty on the logits."""
        return _PENALTY * self.logits.square().sum()

    @torch.no_grad()
    def is_finite(self) -> bool:
        return math.isfinite(self.logits.square().sum())

    def value(self) -> Discrete:
        """The parameter as it stands now."""
        return Discrete(self._given_values, self.probs().movedim(0, -1).numpy(force=True))


def run_local(ops: TorchBackend, layers: Sequence[Layer], x: Moments) -> Moments:
    """Local reparameterisation (Shayer et al., 2018): the rules give each activation's input, which is then drawn.

    A drawn discrete weight has no gradient, but a sum over many of them is nearly normal, and so has one.
    """
    for layer in layers:
        ops.enter(layer)
        structure = layer.known_structure(tuple(x.mean.shape[1:]))
        if structure and structure.merge:
            x = structure.merge(ops, *(run_local(ops, route, x) for route in structure.routes))
        elif isinstance(structure, Curve) and x.var is not None:
            out = layer.forward(ops, ops.drawn(x))
            if structure.jump:  # a step is flat wherever a draw lands, so its expectation lends the gradient
                expected = layer.moments(ops, x).mean
                out = out + (expected - expected.detach())
            x = Moments(out)
        else:
            x = layer.moments(ops, x)
    return x
