"""A fixed set of draws that serves every input, of a whole network or of its last layers."""

import math
from functools import cached_property, partial

import numpy as np

from pfplab.backend import Backend, Moments, NumpyBackend, Tensor
from pfplab.checks import check_size
from pfplab.chunks import FITS_MEMORY, chunks_within
from pfplab.covariance import diagonal
from pfplab.covariance.adapted import split_at_start
from pfplab.covariance.work import operations
from pfplab.layers import Layer
from pfplab.network import Network
from pfplab.network.adaptation import Adaptation
from pfplab.network.randomness import is_random
from pfplab.network.rewrites import dropout_last
from pfplab.sampling.draws import fill_draws
from pfplab.sampling.local import LocalLinear, reparameterised
from pfplab.sampling.noise import INPUT_SITE, Noise
from pfplab.strategies.compact import within_budget

#: The usual number of draws. Sobol draws are worth about twice as many independent ones.
DRAWS = 64


class FixedDraws:
    """`n` draws of the body `net`: those of ``sample(method="sobol", local="dense")``, unless they are too large.

    A `hybrid` propagates the layers before its `start`, with its corrections, and draws from the Gaussian there.

    Attributes
    ----------
    front : tuple of Layer
        What is propagated.
    sampled : Network
        The rest, in the form in which it is drawn.
    is_compact : bool
        Whether that form holds a draw of its own, and so depends on the seed.
    """

    def __init__(self, net: Network, n: int, seed: int, hybrid: Adaptation | None = None) -> None:
        self.net, self.n, self.noise = net, n, Noise(seed, "sobol")
        self.front: tuple[Layer, ...] = ()
        rest, self._factors = dropout_last(net.layers), None
        if hybrid:
            (self.front, rest), self._factors = split_at_start(net, hybrid), hybrid.factors
        whole = reparameterised(Network(rest, Network(self.front, net.input_shape).output_shape), "dense")
        self.sampled = within_budget(whole, n, seed)
        self.is_compact = self.sampled is not whole

    @cached_property
    def work(self) -> tuple[int, int]:
        """Roughly the multiply-adds for one example: those that are done once, and those for each draw."""
        layers, shape = self.sampled.layers, self.sampled.input_shape
        front = Network(self.front, self.net.input_shape)
        first = next((i for i, layer in enumerate(layers) if is_random(Network([layer], self.sampled.shapes[i]))), 0)
        if is_random(front):
            first = 0
        elif layers and isinstance(layers[first], LocalLinear):  # its moments come before its noise
            first += 1
        fixed = operations(Network(layers[:first], shape))
        entries = sum(map(math.prod, self.sampled.shapes[first:]))
        return operations(front, "diagonal") + fixed, operations(self.sampled) - fixed + entries

    def normal(self, noise: Noise, draws: range) -> np.ndarray:
        """Standard normal numbers for the input of `sampled`, with a hybrid's fitted correlation."""
        if (factors := self._factors) is None:
            return noise.normal(INPUT_SITE, draws, self.sampled.input_shape)
        shared, own = np.hsplit(noise.normal(INPUT_SITE, draws, (sum(factors.shape),)), [factors.shape[1]])
        return shared @ factors.T + own * np.sqrt(np.maximum(1 - np.square(factors).sum(axis=1), 0))

    def entering(self, ops: Backend, x: Moments) -> Moments:
        """The moments of the input of `sampled`."""
        return diagonal.run(ops, self.front, x) if self.front else x

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The draws for a checked batch, as (n, batch, ...), in float64 NumPy."""
        check_size(shape := (self.n, len(x), *self.net.output_shape), "The array of draws")
        ops, out, normal = NumpyBackend(), np.empty(shape), partial(self.normal, self.noise)
        for rows in chunks_within(len(x), max(map(math.prod, self.net.shapes)), FITS_MEMORY // 16):
            with np.errstate(over="ignore", invalid="ignore", under="ignore"):
                start = self.entering(ops, Moments(ops.constant(x[rows])))

            def inputs(draws: range, start: Moments = start) -> np.ndarray:
                return start.mean[None] if start.var is None else drawn(ops, start, normal(draws)[:, None])

            fill_draws(self.sampled, self.noise, inputs, out[:, rows])
        return out


def drawn(ops: Backend, x: Moments, normal: Tensor) -> Tensor:
    """The values of the Gaussian `x` at these standard normal numbers."""
    if x.cov is None:
        return x.mean + ops.sqrt(x.var) * normal
    return x.mean + ops.sum(ops.cholesky(x.cov) * normal, (2,))
