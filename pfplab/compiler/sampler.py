"""Monte-Carlo sampling with the same schedules as the probabilistic pass: a fair opponent."""

from typing import Any

import numpy as np

from pfplab.checks import as_int, check_size
from pfplab.compiler.kernel import Kernel, as_operand
from pfplab.compiler.lowering import lower_forward
from pfplab.compiler.options import Options
from pfplab.compiler.tracer import SamplingTracer
from pfplab.gaussian import Gaussian
from pfplab.network import Network, as_batch, as_network
from pfplab.noise import INPUT_SITE, Noise
from pfplab.probabilities import SoftmaxDraws, without_softmax
from pfplab.sampling import draw_ranges, draws_at_once

_KEPT_BYTES = 1 << 29
_MOST_DRAWS_AT_ONCE = 1000


def compile_sampler(net: Network, threads: int = 1) -> "CompiledSampler":
    """Compile `pfplab.sample` for this CPU, in float32. With the same seed the two give the same draws.

    Parameters
    ----------
    net : Network
    threads : int
        The most threads that share the passes.
    """
    return CompiledSampler(as_network(net), as_int(threads, "threads"))


class CompiledSampler:
    """What `compile_sampler` returns. Call it as `pfplab.sample`, from any thread.

    It keeps the weights that it drew last, up to 512 MiB. A second call with the same `n` and
    `seed` then costs the passes alone, as it would on a device that stores its draws.

    Attributes
    ----------
    net : Network
    threads : int
    """

    def __init__(self, net: Network, threads: int) -> None:
        self.net, self.threads = net, threads
        self._options = Options()
        self._dtype = self._options.dtype
        self._logits = without_softmax(net)
        program, _ = lower_forward(SamplingTracer(self._dtype, Noise(0), range(1)), self._logits, self._options)
        self._kernel = Kernel(program, threads)
        self._step = min(draws_at_once(net), _MOST_DRAWS_AT_ONCE)
        self._shape = net.output_shape
        self._kept: dict[tuple[int, range], np.ndarray] = {}

    def __call__(self, x: Any, n: int = 1000, seed: int = 0, *, progress: bool = True) -> np.ndarray:
        """Draws of shape ``(n, batch, *net.output_shape)``."""
        n, noise, batch = as_int(n, "n"), Noise(seed), as_batch(x, self.net.input_shape)
        shape = (n, batch.shape[0], *self._shape)
        check_size(shape, "The array of draws", 4)
        out = np.empty(shape, self._dtype)
        if not out.size:
            return out
        step = min(self._step, max(1, (1 << 24) // batch.mean.size)) if isinstance(batch, Gaussian) else self._step
        if not isinstance(batch, Gaussian):
            inputs = as_operand(batch, self._dtype)[None]
        kept = {}
        for draws in draw_ranges(n, step, progress):
            weights = self._kept.get((noise.seed, draws))
            if weights is None:
                weights = self._draw(noise, draws)
            if n * weights.shape[1] <= _KEPT_BYTES:
                kept[noise.seed, draws] = weights
            if isinstance(batch, Gaussian):
                inputs = as_operand(noise.values(INPUT_SITE, draws, batch), self._dtype)
            self._kernel.repeat(weights, inputs, out[draws.start : draws.stop])
        self._kept = kept
        return out if self._logits is self.net else SoftmaxDraws.of(out)

    def _draw(self, noise: Noise, draws: range) -> np.ndarray:
        _, weights = lower_forward(SamplingTracer(self._dtype, noise, draws), self._logits, self._options)
        return weights if len(weights) == len(draws) else weights.repeat(len(draws), axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSampler, (self.net, self.threads)

    def __repr__(self) -> str:
        return f"CompiledSampler({self.net.input_shape} -> {self._shape}, threads={self.threads})"
