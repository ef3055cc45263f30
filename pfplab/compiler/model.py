"""The compiled Probabilistic Forward Pass."""

from functools import cached_property
from typing import Any

import numpy as np

from pfplab.checks import as_choice, as_int
from pfplab.compiler.kernel import Kernel, as_operand
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.options import DTYPES, Options
from pfplab.compiler.tracer import Tracer
from pfplab.gaussian import Gaussian, unchecked
from pfplab.layouts import channels_last
from pfplab.network import Network, as_batch, as_network
from pfplab.probabilities import SoftmaxGaussian, without_softmax
from pfplab.propagation import COVARIANCES


def compile(
    net: Network, covariance: str = "output", threads: int = 1, *, dtype: Any = "float32", layout: str = "NCHW"
) -> "CompiledModel":
    """Compile the pass of `pfplab.propagate` for this CPU.

    The code is cached on disk, and serves any batch size and any weights of the same shapes.

    Parameters
    ----------
    net : Network
    covariance : str
        As for `pfplab.propagate`.
    threads : int
        The most threads that share a batch.
    dtype : {"float32", "float64", "float16"}
        "float16" stores the weights of dense and convolution layers in it, and computes in float32.
    layout : {"NCHW", "NHWC"}
        The order of the input's axes.
    """
    net = channels_last(net) if as_choice(layout, ("NCHW", "NHWC"), "layout") == "NHWC" else as_network(net)
    options = Options(as_choice(getattr(dtype, "__name__", str(dtype)), DTYPES, "dtype"))
    return CompiledModel(net, as_choice(covariance, COVARIANCES, "covariance"), as_int(threads, "threads"), options)


class CompiledModel:
    """What `compile` returns. Call it as `pfplab.propagate`, from any thread; each result is new.

    Attributes
    ----------
    net : Network
    covariance : str
    threads : int
    """

    def __init__(self, net: Network, covariance: str, threads: int, options: Options) -> None:
        self.net, self.covariance, self.threads = net, covariance, threads
        self._options, self._dtype = options, np.dtype(options.dtype)
        self._shape, self._logits = net.input_shape, without_softmax(net)
        self._result = unchecked if self._logits is net else SoftmaxGaussian
        self._certain = self._compile(uncertain=False)

    def __call__(self, x: Any) -> Gaussian:
        """The output's Gaussian, for a batch or one example. The first Gaussian input compiles a second kernel."""
        if not self._is_ready(x):
            batch = as_batch(x, self._shape)
            if isinstance(batch, Gaussian):
                kernel, weights, _ = self._uncertain
                return self._result(
                    *kernel.run(weights, *(as_operand(a, self._dtype.name) for a in (batch.mean, batch.var)))
                )
            x = as_operand(batch, self._dtype.name)
        kernel, weights, _ = self._certain
        return self._result(*kernel.run(weights, x))

    def _is_ready(self, x: Any) -> bool:
        """Whether `x` can go to the kernel as it is. The kernel itself looks for NaN and infinity."""
        return type(x) is np.ndarray and x.dtype == self._dtype and x.shape[1:] == self._shape and x.flags.carray

    @cached_property
    def _uncertain(self) -> tuple[Kernel, int, np.ndarray]:
        return self._compile(uncertain=True)

    def _compile(self, uncertain: bool) -> tuple[Kernel, int, np.ndarray]:
        program, weights = lower_moments(
            Tracer(self._dtype.name), self._logits, self.covariance, uncertain, self._options
        )
        return Kernel(program, self.threads), weights.ctypes.data, weights

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModel, (self.net, self.covariance, self.threads, self._options)

    def __repr__(self) -> str:
        shapes = f"{self.net.input_shape} -> {self.net.output_shape}"
        settings = f"covariance={self.covariance!r}, threads={self.threads}, dtype={self._options.precision!r}"
        return f"CompiledModel({shapes}, {settings})"
