"""A network as a flat list of steps, so that the pass can start again after any of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pfplab.backend import Moments, NumpyBackend
from pfplab.checks import Shape
from pfplab.chunks import chunks
from pfplab.layers import Layer
from pfplab.layers.base import check_rule_result
from pfplab.layers.containers.base import Container
from pfplab.network import Network, Path, chunk_rows
from pfplab.sampling.draws import SamplingBackend, draws_at_once
from pfplab.sampling.noise import Noise


@dataclass(frozen=True)
class LayerStep:
    """A layer, or the merge that ends a container.

    `sources` number the values that it reads: 0 is the network's input, and k the result of the k-th step.
    """

    path: Path
    layer: Layer
    sources: tuple[int, ...]
    input_shape: Shape

    def rule(self, inputs: Sequence[Moments]) -> Moments:
        """The step's part of the pass."""
        ops, layer = NumpyBackend(), self.layer
        out = layer.merge_moments(ops, *inputs) if isinstance(layer, Container) else layer.moments(ops, *inputs)
        check_rule_result(str(self), out.mean, variance_of(out))
        return out

    def sample(self, feeds: Sequence[Sequence[np.ndarray]], noise: Noise) -> list[np.ndarray]:
        """The forward pass of each set of inputs, with the same weights. Arrays have shape (draws, examples, ...)."""
        n, examples = feeds[0][0].shape[:2]
        shape = self.layer.output_shape(self.input_shape)
        if isinstance(self.layer, Container):
            flat = ([x.reshape(n * examples, *x.shape[2:]) for x in feed] for feed in feeds)
            return [self.layer.merge(NumpyBackend(), parts).reshape(n, examples, *shape) for parts in flat]
        net, outputs = Network([self.layer], self.input_shape), [np.empty((n, examples, *shape)) for _ in feeds]
        count = max(1, min(chunk_rows(net) // examples, draws_at_once(net)))
        for rows in chunks(n, count):
            ops = SamplingBackend(noise, range(n)[rows])
            for (x,), out in zip(feeds, outputs, strict=True):
                out[rows] = ops.run(net, x[rows]).reshape(-1, examples, *shape)
        return outputs

    def __str__(self) -> str:
        return f"{type(self.layer).__name__} at {self.path}"


def steps_of(net: Network) -> list[LayerStep]:
    """The steps in the order in which they run: a container comes after its contents."""
    steps: list[LayerStep] = []

    def follow(layers: Iterable[Layer], prefix: Path, source: int, shape: Shape) -> int:
        for position, layer in enumerate(layers):
            path, sources = (*prefix, position), [source]
            if isinstance(layer, Container):
                sources = [follow(route, (*path, name), source, shape) for name, route in layer.routes().items()]
            steps.append(LayerStep(path, layer, tuple(sources), shape))
            source, shape = len(steps), layer.output_shape(shape)
        return source

    follow(net.layers, (), 0, net.input_shape)
    return steps


def finish(steps: Sequence[LayerStep], known: Sequence[Moments]) -> list[Moments]:
    """Continue the pass from the `known` values, and return all values."""
    values = list(known)
    for step in steps[len(known) - 1 :]:
        values.append(step.rule([values[source] for source in step.sources]))
    return values


def variance_of(x: Moments) -> np.ndarray:
    """The variance, with zeros where nothing is random."""
    return np.zeros(x.mean.shape) if x.var is None else np.broadcast_to(x.var, x.mean.shape)
