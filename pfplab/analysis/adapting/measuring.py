"""Sample the activations at a network's inner layers, for their variances and correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pfplab.backend import Backend, Tensor
from pfplab.checks import Shape
from pfplab.chunks import chunks, rows_at_once
from pfplab.compiler.draws import compile_draws
from pfplab.covariance.adapted import with_stand_ins
from pfplab.layers import Layer
from pfplab.layers.base import ForwardOnly
from pfplab.layers.shapes.reshape import Identity
from pfplab.network import Network, Path, run_forward
from pfplab.network.adaptation import Adaptation
from pfplab.results.progress import progress_bar
from pfplab.sampling.draws import draws_at_once
from pfplab.sampling.noise import Noise

# Each block of draws has its weights laid out anew, which takes about as long as running it. So blocks are large.
_BLOCK_ENTRIES = 1 << 26


@dataclass(frozen=True, eq=False)
class Measured:
    """The draws at one place.

    Attributes
    ----------
    var : ndarray of shape (examples, channels)
        Each entry's variance over the draws, averaged over the channel.
    deviations : ndarray of shape (n, examples, features), or None
        The draws less their mean, where they were asked for.
    """

    var: np.ndarray
    deviations: np.ndarray | None


def measure(
    net: Network, x: np.ndarray, places: dict[Path, Shape], whole: Sequence[Path], n: int, seed: int, progress: bool
) -> dict[Path, Measured]:
    """Sample the inputs of the layers at `places`. The draws are streamed, and kept only at `whole`."""
    edges = np.cumsum([0, *map(math.prod, places.values())])
    columns = {path: slice(start, stop) for path, start, stop in zip(places, edges, edges[1:], strict=False)}
    draws = compile_draws(Network([_Tapped(net.layers, tuple(places), int(edges[-1]))], net.input_shape), 1)
    step = min(draws_at_once(net), rows_at_once(len(x) * edges[-1], _BLOCK_ENTRIES))
    x, block = x.astype(np.float32)[None], np.empty((step, len(x), edges[-1]), np.float32)
    first, sums, squares = (np.zeros(block.shape[1:], np.float32) for _ in range(3))
    kept: dict[Path, list[np.ndarray]] = {path: [] for path in whole}
    with progress_bar("Measuring the layers", n, "draw", progress) as bar:
        for rows in chunks(n, step):
            out = block[: rows.stop - rows.start]
            draws.fill(Noise(seed), lambda _: x, out, fixed=True, first=rows.start)
            if not rows.start:
                first[:] = out[0]
            out -= first  # or float32 would lose a small variance beside a large mean
            for path, parts in kept.items():
                parts.append(out[..., columns[path]].copy())
            for draw in out:
                sums += draw
                squares += np.square(draw, out=draw)
            bar.update(len(out))

    def at(path: Path) -> Measured:
        mean = sums[:, columns[path]] / n
        var = np.maximum(squares[:, columns[path]] - n * mean**2, 0) / (n - 1)
        by_channel = var.reshape(len(var), places[path][0], -1).mean(axis=2, dtype=float)
        return Measured(by_channel, np.concatenate(kept[path]) - mean if path in kept else None)

    return {path: at(path) for path in places}


class _Tap(Identity):
    seen: list[Tensor] = field(default_factory=list)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        self.seen.append(x)
        return x


class _Tapped(ForwardOnly):
    """Runs `layers`, and gives the `size` entries at `places` side by side."""

    layers: tuple[Layer, ...]
    places: tuple[Path, ...]
    size: int

    def output_shape(self, shape: Shape) -> Shape:
        return (self.size,)

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        taps = {path: _Tap() for path in self.places}
        run_forward(ops, with_stand_ins(self.layers, Adaptation(0, taps)), x)
        values = (tap.seen[0] for tap in taps.values())
        return ops.concat([ops.reshape(each, (1, math.prod(each.shape))) for each in values], 1)
