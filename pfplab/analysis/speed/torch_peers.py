"""A network in PyTorch and Pyro, with PyTorch's own operators, as their users would run it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pfplab import layers
from pfplab.backend import Parameter, Tensor, Window
from pfplab.gaussian import Gaussian
from pfplab.layers.containers import Container
from pfplab.network import Network
from pfplab.training.backend import TorchBackend

#: Gives a random parameter its value, from its mean and its standard deviation.
Pick = Callable[[Tensor, Tensor], Tensor]

_PLAIN: dict[type, Callable[[Tensor], Tensor]] = {
    layers.ReLU: torch.relu,
    layers.GELU: functional.gelu,
    layers.Sigmoid: torch.sigmoid,
    layers.Tanh: torch.tanh,
    layers.Sign: torch.sign,
}


@contextlib.contextmanager
def settings(threads: int) -> Iterator[None]:
    """Inference on `threads` threads with a fixed seed. The caller's own settings come back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        torch.set_num_threads(before)


def deterministic(net: Network) -> Callable[..., np.ndarray]:
    """The ordinary pass with mean weights."""
    model = _Model(net, drops=False)
    return lambda x: model(torch.tensor(x), lambda mean, _: mean).numpy()


def sampled(net: Network) -> Callable[..., np.ndarray]:
    """A loop that draws all weights anew for each pass."""
    model = _Model(net, drops=True)

    def call(x: np.ndarray, n: int) -> np.ndarray:
        batch = torch.tensor(x)
        return torch.stack([model(batch, _normal) for _ in range(n)]).numpy()

    return call


def predictive(net: Network) -> Callable[..., np.ndarray]:
    """Pyro's ``Predictive``, with a standard normal prior and the network's posterior as the guide."""
    import pyro
    from pyro.distributions import Normal
    from pyro.infer import Predictive

    network = _Model(net, drops=True)
    posterior, priors = [], []

    def record(mean: Tensor, std: Tensor) -> Tensor:
        posterior.append(Normal(mean, std, validate_args=False).to_event())
        priors.append(Normal(0.0, 1.0, validate_args=False).expand(mean.shape).to_event())
        return mean

    def guide(_: Tensor) -> None:
        for site, distribution in enumerate(posterior):
            pyro.sample(f"w{site}", distribution)

    def model(x: Tensor) -> Tensor:
        weights = iter([pyro.sample(f"w{site}", prior) for site, prior in enumerate(priors)])
        return network(x, lambda *_: next(weights))

    def call(x: np.ndarray, n: int) -> np.ndarray:
        draws = Predictive(model, guide=guide, num_samples=n, return_sites=["_RETURN"])(torch.tensor(x))
        return draws["_RETURN"].numpy()

    network(torch.zeros(1, *net.input_shape, dtype=torch.float32), record)
    return call


PEERS = {"torch": deterministic, "torch-sampling": sampled, "pyro": predictive}


def _normal(mean: Tensor, std: Tensor) -> Tensor:
    return torch.addcmul(mean, std, torch.randn_like(mean))


class _Model(TorchBackend):
    """Converts the parameters once. A layer with no operator of its own in PyTorch runs its `forward` on this."""

    def __init__(self, net: Network, drops: bool) -> None:
        super().__init__(generator=torch.default_generator if drops else None)
        self._net, self._fixed, self._random = net, {}, {}
        for value in (value for _, layer in net.walk() for value in vars(layer).values()):
            if isinstance(value, Gaussian):
                self._random[id(value)] = super().constant(value.mean), super().constant(value.std)
            elif isinstance(value, np.ndarray):
                self._fixed[id(value)] = super().constant(value)

    def __call__(self, x: Tensor, pick: Pick) -> Tensor:
        self._pick = pick
        return self._chain(self._net.layers, x)

    def constant(self, array: np.ndarray) -> Tensor:
        return self._fixed[id(array)] if id(array) in self._fixed else super().constant(array)

    def draw(self, parameter: Parameter) -> Tensor:
        if not isinstance(parameter, Gaussian):
            return self.constant(parameter)
        moments = self._random.get(id(parameter)) or (self.constant(parameter.mean), self.constant(parameter.std))
        return self._pick(*moments)

    def _chain(self, chain: Iterable[layers.Layer], x: Tensor) -> Tensor:
        for layer in chain:
            x = self._layer(layer, x)
        return x

    def _layer(self, layer: layers.Layer, x: Tensor) -> Tensor:
        if type(layer) in _PLAIN:
            return _PLAIN[type(layer)](x)
        match layer:
            case Container():
                return layer.merge(self, [self._chain(route, x) for route in layer.routes().values()])
            case layers.Dense():
                return functional.linear(x, *self._weights(layer))
            case layers.Conv2d():
                x, geometry = _padded(x, layer.window, 0.0)
                return functional.conv2d(x, *self._weights(layer), groups=layer.groups, **geometry)
            case layers.MaxPool2d():
                window = layer.window(x.shape[1:])
                x, geometry = _padded(x, window, -torch.inf)
                return functional.max_pool2d(x, window.kernel, **geometry)
            case layers.AvgPool2d() if (window := layer.window(x.shape[1:])).padded(x.shape) == x.shape[-2:]:
                return functional.avg_pool2d(x, window.kernel, window.stride)
            case layers.BatchNorm():
                statistics = self.constant(layer.running_mean), self.constant(layer.running_var)
                return functional.batch_norm(x, *statistics, *self._weights(layer), eps=layer.eps)
            case layers.LeakyReLU():
                return functional.leaky_relu(x, layer.negative_slope)
        return layer.forward(self, x)

    def _weights(self, layer: Any) -> tuple[Tensor, Tensor]:
        weight, bias = (None if value is None else self.draw(value) for value in (layer.weight, layer.bias))
        return weight, bias


def _padded(x: Tensor, window: Window, fill: float) -> tuple[Tensor, dict[str, Any]]:
    """The input and the arguments for an operator, which pads by itself where the padding is even and narrow."""
    (top, bottom), (left, right) = window.padding
    geometry = {"stride": window.stride, "dilation": window.dilation}
    if (top, left) == (bottom, right) and 2 * top <= window.kernel[0] and 2 * left <= window.kernel[1]:
        return x, {**geometry, "padding": (top, left)}
    return functional.pad(x, (left, right, top, bottom), value=fill), geometry
