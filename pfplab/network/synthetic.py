"""Inputs on which to try a network where there is no data. The same network always gets the same ones."""

import numpy as np

from pfplab.checks import Shape
from pfplab.layers import Dense, Flatten, Normalize, Permute
from pfplab.layers.recurrent.base import Recurrent
from pfplab.network.indices import indices_of
from pfplab.network.structure import Network, layer_inputs

#: The kinds of input that are off the usual scale, with their deviations.
EXTREME_KINDS = {"faint noise": 1 / 3, "strong noise": 3.0}


def smooth_noise(random: np.random.RandomState, count: int, shape: Shape) -> np.ndarray:
    """Standardised noise. In an image or a signal it is smooth, as real ones are."""
    if len(shape) == 2:
        return smooth_noise(random, count, (shape[0], 1, shape[1]))[:, :, 0]
    x = random.randn(count, *shape)
    if len(shape) != 3:
        return x
    frequency = np.hypot(np.fft.fftfreq(shape[1])[:, None], np.fft.fftfreq(shape[2]))
    x = np.fft.ifft2(np.fft.fft2(x) / np.maximum(frequency, 1 / max(shape[1:]))).real
    return x / np.sqrt(np.mean(x * x))


def smooth_inputs(random: np.random.RandomState, count: int, net: Network) -> np.ndarray:
    """`smooth_noise` in each input of `net`."""
    return _joined(net, [smooth_noise(random, count, shape) for shape in _shapes(net)])


def has_steps(net: Network) -> bool:
    """Whether some weights act at each step of a sequence, along which `smooth_noise` is not smooth."""
    inputs = layer_inputs(net.layers, net.input_shape)
    return any(isinstance(layer, Dense | Recurrent) and len(shape) > 1 for layer, shape in inputs)


def synthetic_inputs(net: Network, count: int) -> dict[str, np.ndarray]:
    """`count` inputs of each of several kinds, by name.

    They have these values after a first `Normalize`. If that has the statistics of pixels in 0..1, they stay in 0..1.
    The indices of embeddings are random and valid.
    """
    kinds = _real_inputs(net, count)
    if has_steps(net) and 2 in map(len, _shapes(net)):
        # Its steps may be on either axis. Where neighbours are alike, the noise of their shared weights adds up.
        random, first = np.random.RandomState(1), net.layers[0]
        x = _joined(net, [_smooth_along_steps(random, count, shape) for shape in _shapes(net)])
        kinds["noise that is smooth along the first axis"] = first._undo(x) if isinstance(first, Normalize) else x
    return {name: indices_of(net).filled(x, seed) for seed, (name, x) in enumerate(kinds.items())}


def _real_inputs(net: Network, count: int) -> dict[str, np.ndarray]:
    if net.layers and isinstance(first := net.layers[0], Permute):  # an image is smooth in the order after it
        permuted = _real_inputs(Network(net.layers[1:], net.shapes[1]), count)
        return {name: x.transpose(np.argsort(first.dims)) for name, x in permuted.items()}
    random = np.random.RandomState(0)  # its stream is frozen
    usual, sparse, *others = (smooth_inputs(random, count, net) for _ in range(2 + len(EXTREME_KINDS)))
    kinds = {"standard noise": usual, "sparse noise": np.clip(2 * sparse - 1, 0, 1)}
    kinds |= {name: std * x for (name, std), x in zip(EXTREME_KINDS.items(), others, strict=True)}
    pictures = {}
    if max(map(len, _shapes(net))) > 1:
        by_input = [_pictures(random, count, shape) for shape in _shapes(net)]
        pictures = {name: _joined(net, [each[name] for each in by_input]) for name in by_input[0]}
    position = next((i for i, layer in enumerate(net.layers) if not isinstance(layer, Flatten)), None)
    if position is None or not isinstance(first := net.layers[position], Normalize):
        return kinds | pictures

    def raw(x: np.ndarray) -> np.ndarray:
        return first._undo(x.reshape(len(x), *net.shapes[position])).reshape(x.shape)

    if len(net.input_shape) == 3 and all(((each > 0) & (each < 1)).all() for each in (first.mean, first.std)):
        return {name: raw(x).clip(0, 1) for name, x in kinds.items()} | pictures
    return {name: raw(x) for name, x in (kinds | pictures).items()}


def _shapes(net: Network) -> tuple[Shape, ...]:
    return net.input_parts or (net.input_shape,)


def _joined(net: Network, batches: list[np.ndarray]) -> np.ndarray:
    """One batch for `net`, from one for each of its inputs."""
    return np.hstack([batch.reshape(len(batch), -1) for batch in batches]).reshape(-1, *net.input_shape)


def _smooth_along_steps(random: np.random.RandomState, count: int, shape: Shape) -> np.ndarray:
    if len(shape) != 2:
        return smooth_noise(random, count, shape)
    return smooth_noise(random, count, shape[::-1]).swapaxes(1, 2)


def _pictures(random: np.random.RandomState, count: int, shape: Shape) -> dict[str, np.ndarray]:
    """Pixels in 0..1. A plain background makes neighbours equal, which is the hardest case for max-pooling."""
    scene, outline, texture = (smooth_noise(random, count, shape) for _ in range(3))
    squared_radius = sum(np.meshgrid(*(np.linspace(-1, 1, size) ** 2 for size in shape[1:]), indexing="ij"))
    objects = np.clip(1.65 - 4 * squared_radius + outline, 0, 1) * np.clip(0.65 + 0.2 * texture, 0, 1)
    return {"pictures of noise": np.clip(0.3 + 0.4 * scene, 0, 1), "blobs on a plain background": objects}
