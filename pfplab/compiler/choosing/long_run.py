"""A long Monte-Carlo run, the reference that a method is measured against."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pfplab.compiler.draws import DrawnWeights
from pfplab.compiler.lowering import lower_draws_for_any_noise
from pfplab.compiler.options import Options
from pfplab.compiler.runtime.kernel import Pass, as_operand
from pfplab.distributions import Distribution
from pfplab.fidelity.pixels import PixelSample
from pfplab.layers.base import Wrapper
from pfplab.network import Network
from pfplab.results.progress import progress_bar
from pfplab.strategies.fixed import DRAWS, FixedDraws

# Up to this many multiply-adds, NumPy is done before the compiler would be.
_NUMPY_WORK = 2e8

#: Turns a set of fixed draws into a function that stands in for calling it.
Runner = Callable[[FixedDraws], Callable[[np.ndarray], np.ndarray]]


def run_draws(draws: FixedDraws, x: np.ndarray, pixels: PixelSample) -> np.ndarray:
    """``draws(x)`` at the `pixels`, in the quicker of NumPy and compiled code."""
    return pixels.draws(_runner(draws, len(x))(draws), x, draws.n)


def long_run(net: Network, x: np.ndarray, pixels: PixelSample, n: int, seed: int, progress: bool = False) -> np.ndarray:
    """At least `n` draws of the body `net`: several sets of fixed draws, none of which has the `seed` itself."""
    runs, parts, runner = -(-n // DRAWS), [], None
    with progress_bar("Sampling", runs * DRAWS, "draw", progress) as bar:
        for run in range(runs):
            draws = FixedDraws(net, DRAWS, seed + 1 + run)
            if runner is None or draws.is_compact:
                runner = _runner(draws, runs * len(x))
            parts.append(pixels.draws(runner(draws), x, DRAWS))
            bar.update(DRAWS)
    return np.concatenate(parts)


def _runner(first: FixedDraws, examples: int) -> Runner:
    """The quickest way for so many `examples` in all, for the sets that differ from `first` only in their noise."""
    (once, each), net, options = first.work, first.sampled, Options()
    if examples * first.n * (once + each) <= _NUMPY_WORK:
        return lambda draws: draws
    if first.front or once > each or not _is_mostly_drawn(net):
        program, weights_of = lower_draws_for_any_noise(first, options)
        return lambda draws: partial(_example_by_example, Pass(program, weights_of(draws.noise), 1))
    # The draws share little, so it is better that the examples share the loads of each draw's weights.
    return partial(_draw_by_draw, DrawnWeights(net, 1))


def _is_mostly_drawn(net: Network) -> bool:
    """Whether most of a network's weights are drawn. A wrapper's inner layer keeps its weights as they are."""
    layers = [layer for _, layer in net.walk()]
    own = [parameter for layer in layers for parameter in layer.parameters().values()]
    inner = [
        parameter for layer in layers if isinstance(layer, Wrapper) for parameter in layer.layer.parameters().values()
    ]
    drawn = sum(math.prod(parameter.shape) for parameter in own if isinstance(parameter, Distribution))
    return 2 * drawn > sum(math.prod(parameter.shape) for parameter in own + inner)


def _example_by_example(compiled: Pass, x: np.ndarray) -> np.ndarray:
    return compiled.run(as_operand(x, compiled.program.dtype))[0].swapaxes(0, 1)


def _draw_by_draw(compiled: DrawnWeights, draws: FixedDraws) -> Callable[[np.ndarray], np.ndarray]:
    def run(x: np.ndarray) -> np.ndarray:
        out = np.empty((draws.n, len(x), *draws.net.output_shape), np.float32)
        compiled.fill(draws.noise, lambda _: x[None], out, fixed=True)
        return out

    return run
