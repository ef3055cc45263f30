"""A long Monte-Carlo run, the reference that a method is measured against."""

import numpy as np

from pfplab.compiler.lowering import lower_draws
from pfplab.compiler.options import Options
from pfplab.compiler.runtime.kernel import Pass, as_operand
from pfplab.fidelity.pixels import PixelSample
from pfplab.network import Network
from pfplab.results.progress import progress_bar
from pfplab.strategies.fixed import DRAWS, FixedDraws

# Up to this many multiply-adds, NumPy is done before the compiler would be.
_NUMPY_WORK = 2e8


def run_draws(draws: FixedDraws, x: np.ndarray, pixels: PixelSample, runs: int = 1) -> np.ndarray:
    """``draws(x)`` at the `pixels`, in the quicker of NumPy and compiled code if there will be so many `runs`."""
    if runs * len(x) * draws.n * sum(draws.work) <= _NUMPY_WORK:
        return pixels.draws(draws, x, draws.n)
    options = Options()
    compiled = Pass(*lower_draws(draws, options), 1)
    return pixels.draws(lambda some: compiled.run(as_operand(some, options.dtype))[0].swapaxes(0, 1), x, draws.n)


def long_run(net: Network, x: np.ndarray, pixels: PixelSample, n: int, seed: int, progress: bool = False) -> np.ndarray:
    """At least `n` draws of the body `net`: several sets of fixed draws, none of which has the `seed` itself."""
    runs, parts = -(-n // DRAWS), []
    with progress_bar("Sampling", runs * DRAWS, "draw", progress) as bar:
        for run in range(runs):
            parts.append(run_draws(FixedDraws(net, DRAWS, seed + 1 + run), x, pixels, runs))
            bar.update(DRAWS)
    return np.concatenate(parts)
