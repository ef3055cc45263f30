"""The compiled Probabilistic Forward Pass."""

from functools import cached_property
from typing import Any

import numpy as np

from pfplab.checks import as_choice, as_int
from pfplab.compiler.kernel import Kernel, as_operand
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.target import host
from pfplab.compiler.tracer import Tracer
from pfplab.gaussian import Gaussian, unchecked
from pfplab.network import Network, as_batch, as_network
from pfplab.propagation import COVARIANCES


def compile(net: Network, covariance: str = "output", threads: int = 1) -> "CompiledModel":
    """Compile the pass of `pfplab.propagate` for this CPU, in float32.

    The code is cached on disk, and serves any batch size and any weights of the same shapes.

    Parameters
    ----------
    net : Network
    covariance : str
        As for `pfplab.propagate`.
    threads : int
        The most threads that share a batch.
    """
    return CompiledModel(as_network(net), as_choice(covariance, COVARIANCES, "covariance"), as_int(threads, "threads"))


class CompiledModel:
    """What `compile` returns. Call it as `pfplab.propagate`, from any thread; each result is new.

    Attributes
    ----------
    net : Network
    covariance : str
    threads : int
    """

    def __init__(self, net: Network, covariance: str, threads: int) -> None:
        self.net, self.covariance, self.threads = net, covariance, threads
        self._dtype = np.dtype("float32")
        self._shape = net.input_shape
        self._certain = self._compile(uncertain=False)

    def __call__(self, x: Any) -> Gaussian:
        """The output's Gaussian, for a batch or one example. The first Gaussian input compiles a second kernel."""
        if not self._is_ready(x):
            batch = as_batch(x, self._shape)
            if isinstance(batch, Gaussian):
                kernel, weights, _ = self._uncertain
                return unchecked(
                    *kernel.run(weights, *(as_operand(a, self._dtype.name) for a in (batch.mean, batch.var)))
                )
            x = as_operand(batch, self._dtype.name)
        kernel, weights, _ = self._certain
        return unchecked(*kernel.run(weights, x))

    def _is_ready(self, x: Any) -> bool:
        """Whether `x` can go to the kernel as it is. The kernel itself looks for NaN and infinity."""
        return type(x) is np.ndarray and x.dtype == self._dtype and x.shape[1:] == self._shape and x.flags.carray

    @cached_property
    def _uncertain(self) -> tuple[Kernel, int, np.ndarray]:
        return self._compile(uncertain=True)

    def _compile(self, uncertain: bool) -> tuple[Kernel, int, np.ndarray]:
        program, weights = lower_moments(Tracer(self._dtype.name), self.net, self.covariance, uncertain, host())
        return Kernel(program, self.threads), weights.ctypes.data, weights

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModel, (self.net, self.covariance, self.threads)  # a copy compiles for its own CPU

    def __repr__(self) -> str:
        shapes = f"{self.net.input_shape} -> {self.net.output_shape}"
        return f"CompiledModel({shapes}, covariance={self.covariance!r}, threads={self.threads}, cpu={host().mcpu!r})"
