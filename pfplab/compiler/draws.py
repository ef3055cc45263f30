"""Two ways to run many draws of a network in compiled code."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pfplab.backend import Tensor
from pfplab.checks import Shape
from pfplab.chunks import FITS_MEMORY, chunks, rows_at_once
from pfplab.compiler.lowering import lower_sampler
from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import assemble
from pfplab.compiler.runtime.kernel import Kernel, Pass, as_operand
from pfplab.compiler.trace.tracer import Tracer
from pfplab.layers.base import has_distributions
from pfplab.network import Network, run_forward
from pfplab.sampling.draws import Inputs, draw_ranges, draws_at_once
from pfplab.sampling.local import LocalLinear
from pfplab.sampling.noise import Noise
from pfplab.sampling.sites import NoiseSites, Site

_OPTIONS = Options()
_KEPT_BYTES = 1 << 29
_MOST_DRAWS_AT_ONCE = 1024


def compile_draws(net: Network, threads: int) -> "CompiledDraws":
    """`DrawnNoise` if all randomness is local, since that is quicker, and otherwise `DrawnWeights`."""
    random = [layer for _, layer in net.walk() if has_distributions(layer)]
    local = random and all(isinstance(layer, LocalLinear) for layer in random)
    return DrawnNoise(net, threads) if local else DrawnWeights(net, threads)


class CompiledDraws(ABC):
    """The compiled form of `pfplab.sampling.draws.fill_draws`.

    It keeps the random numbers that it drew last, if they fit 512 MiB. They serve that run and any shorter one.
    """

    def __init__(self, net: Network) -> None:
        self.net, self.step = net, min(draws_at_once(net), _MOST_DRAWS_AT_ONCE)
        self._kept: dict[tuple[int, str, int], list[np.ndarray]] = {}

    def fill(
        self, noise: Noise, inputs: Inputs, out: np.ndarray, progress: bool = False, fixed: bool = False, first: int = 0
    ) -> None:
        """Write the draws from `first` on into `out`, which is contiguous. A `fixed` input serves all draws."""
        n, entries = len(out), 0 if fixed else out.shape[1] * math.prod(self.net.input_shape)
        kept, drew = {}, False
        for draws in draw_ranges(n, min(self.step, rows_at_once(entries, 4 * FITS_MEMORY)), progress, first):
            key = noise.seed, noise.method, draws.start
            drawn = [array[: len(draws)] for array in self._kept.get(key, ())]
            if not drawn or len(drawn[0]) < len(draws):
                drawn, drew = self._draw(noise, draws), True
            if n * sum(array[0].nbytes for array in drawn) <= _KEPT_BYTES:
                kept[key] = drawn
            self._run(drawn, inputs(draws), out[draws.start - first : draws.stop - first])
        if drew:
            self._kept = kept

    @abstractmethod
    def _draw(self, noise: Noise, draws: range) -> list[np.ndarray]:
        """Arrays with a row for each draw."""

    @abstractmethod
    def _run(self, drawn: list[np.ndarray], x: np.ndarray, out: np.ndarray) -> None: ...


class DrawnWeights(CompiledDraws):
    """Each draw has its own weights, and runs over the whole batch."""

    def __init__(self, net: Network, threads: int) -> None:
        super().__init__(net)
        program, self._weights_of = lower_sampler(net, _OPTIONS)
        self._kernel = Kernel(program, threads)
        # Each draw's row also holds what is not drawn, such as the table of an embedding that is drawn locally.
        self.step = min(self.step, rows_at_once(program.weight_bytes, _KEPT_BYTES // 4))

    def _draw(self, noise: Noise, draws: range) -> list[np.ndarray]:
        weights = self._weights_of(noise, draws)
        return [weights if len(weights) == len(draws) else weights.repeat(len(draws), axis=0)]

    def _run(self, drawn: list[np.ndarray], x: np.ndarray, out: np.ndarray) -> None:
        self._kernel.repeat(drawn[0], as_operand(x, _OPTIONS.dtype), out)


class DrawnNoise(CompiledDraws):
    """All draws have the same weights and take their noise as inputs, so they are the rows of one batch."""

    def __init__(self, net: Network, threads: int) -> None:
        super().__init__(net)
        ops = _NoiseTracer(_OPTIONS.dtype)
        x = ops.input("x", net.input_shape)
        out = run_forward(ops, net.layers, x)
        self._sites = ops.sites
        self._pass = Pass(*assemble([x, *ops.ports], {"out": out}, _OPTIONS), threads)

    def _draw(self, noise: Noise, draws: range) -> list[np.ndarray]:
        return [as_operand(site(noise, draws), _OPTIONS.dtype) for site in self._sites]

    def _run(self, drawn: list[np.ndarray], x: np.ndarray, out: np.ndarray) -> None:
        count, size = out.shape[:2]
        step = min(size, max(1, self.step // count))
        noise = drawn if step == 1 else [np.concatenate([array] * step) for array in drawn]
        by_example = np.broadcast_to(x, (count, *x.shape[1:])).swapaxes(0, 1)
        for examples in chunks(size, step):
            rows = as_operand(by_example[examples], _OPTIONS.dtype).reshape(-1, *x.shape[2:])
            (result,) = self._pass.run_operands([rows, *(array[: len(rows)] for array in noise)])
            out[:, examples] = result.reshape(-1, count, *out.shape[2:]).swapaxes(0, 1)


class _NoiseTracer(NoiseSites, Tracer):
    """Makes an input of each `LocalLinear`'s noise and of each dropout mask, and notes how to draw it."""

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self.ports: list[Tensor] = []
        self.sites: list[Site] = []

    def align(self, parameter: Tensor, x: Tensor, axis: int = 1) -> Tensor:
        return parameter if any(parameter is port for port in self.ports) else super().align(parameter, x, axis)

    def _random(self, shape: Shape, site: Site) -> Tensor:
        self.sites.append(site)
        self.ports.append(self.input(f"noise{len(self.ports)}", shape))
        return self.ports[-1]
