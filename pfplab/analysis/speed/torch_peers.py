"""A network in PyTorch and Pyro, with PyTorch's own operators, as their users would run it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pfplab import layers
from pfplab.backend import Parameter, Tensor, Window
from pfplab.checks import Shape
from pfplab.distributions import Distribution, Gaussian
from pfplab.errors import InputError
from pfplab.layers.containers.base import Container
from pfplab.layers.recurrent.base import Recurrent
from pfplab.layers.subclassing import RULE_METHODS, overridden
from pfplab.network import Network, indices_of
from pfplab.training.backend import TorchBackend
from pfplab.training.devices import CPU

#: Gives a random parameter its value, from its mean and its standard deviation.
Pick = Callable[[Tensor, Tensor], Tensor]
Operator = Callable[[Tensor], Tensor]

_PLAIN: dict[type, Operator] = {
    layers.Flatten: lambda x: x.reshape(len(x), -1),
    layers.ReLU: torch.relu,
    layers.GELU: functional.gelu,
    layers.Sigmoid: torch.sigmoid,
    layers.Tanh: torch.tanh,
    layers.Sign: torch.sign,
    layers.SiLU: functional.silu,
    layers.SELU: functional.selu,
    layers.Mish: functional.mish,
    layers.Hardsigmoid: functional.hardsigmoid,
    layers.Hardswish: functional.hardswish,
    layers.ReLU6: functional.relu6,
    layers.TanhGELU: functools.partial(functional.gelu, approximate="tanh"),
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
    model = _Model(_all_gaussian(net), drops=True)

    def call(x: np.ndarray, n: int) -> np.ndarray:
        batch = torch.tensor(x)
        return torch.stack([model(batch, _normal) for _ in range(n)]).numpy()

    return call


def predictive(net: Network) -> Callable[..., np.ndarray]:
    """Pyro's ``Predictive``, with a standard normal prior and the network's posterior as the guide."""
    import pyro
    from pyro.distributions import Normal
    from pyro.infer import Predictive

    network = _Model(_all_gaussian(net), drops=True)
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

    network(torch.tensor(indices_of(net).filled(np.zeros((1, *net.input_shape), np.float32))), record)
    return call


PEERS = {"torch": deterministic, "torch-sampling": sampled, "pyro": predictive}


def _all_gaussian(net: Network) -> Network:
    for path, layer in net.walk():
        for name, parameter in layer.parameters().items():
            if not isinstance(parameter, Gaussian | np.ndarray):
                raise InputError(
                    f"The methods 'torch-sampling' and 'pyro' draw Gaussian parameters only, but the {name} of layer "
                    f"{path} is {type(parameter).__name__}. Time the method 'sampling' instead."
                )
    return net


def _normal(mean: Tensor, std: Tensor) -> Tensor:
    return torch.addcmul(mean, std, torch.randn_like(mean))


class _Model(TorchBackend):
    """Converts the parameters once. A layer with no operator of its own in PyTorch runs its `forward` on this."""

    def __init__(self, net: Network, drops: bool, device: torch.device = CPU) -> None:
        super().__init__(generator=torch.default_generator if drops else None, device=device)
        self._fixed, self._random = {}, {}
        for value in (value for _, layer in net.walk() for value in vars(layer).values()):
            if isinstance(value, Distribution):
                self._random[id(value)] = super().constant(value.mean), super().constant(value.std)
            elif isinstance(value, np.ndarray):
                self._fixed[id(value)] = super().constant(value)
        self._net = net  # keeps the arrays alive, since their ids are the keys above
        self._run = self._chain(net.layers, net.input_shape)

    def __call__(self, x: Tensor, pick: Pick) -> Tensor:
        self._pick = pick
        return self._run(x)

    def constant(self, array: np.ndarray) -> Tensor:
        return self._fixed[id(array)] if id(array) in self._fixed else super().constant(array)

    def draw(self, parameter: Parameter) -> Tensor:
        if not isinstance(parameter, Distribution):
            return self.constant(parameter)
        moments = self._random.get(id(parameter)) or (self.constant(parameter.mean), self.constant(parameter.std))
        return self._pick(*moments)

    def _chain(self, chain: Iterable[layers.Layer], shape: Shape) -> Operator:
        steps = []
        for layer in chain:
            steps.append(self._step(layer, shape))
            shape = layer.output_shape(shape)

        def run(x: Tensor) -> Tensor:
            for step in steps:
                x = step(x)
            return x

        return run

    def _step(self, layer: layers.Layer, shape: Shape) -> Operator:
        match layer:
            case _ if overridden(type(layer)) - RULE_METHODS:  # PyTorch's operator would be that of its base class
                pass
            case Container():
                routes = [self._chain(route, shape) for route in layer.routes().values()]
                return lambda x: layer.merge(self, [route(x) for route in routes])
            case layers.Normalize():
                mean, std = (self.constant(a).reshape(-1, *[1] * (len(shape) - 1)) for a in (layer.mean, layer.std))
                return lambda x: (x - mean) / std
            case layers.Scale():
                factor = self.constant(layer.factor).reshape(-1, *[1] * (len(shape) - 1))
                return lambda x: x * factor
            case layers.Dense():
                return lambda x: functional.linear(x, *self._weights(layer))
            case layers.Embedding():
                return lambda x: functional.embedding(x.long(), self.draw(layer.weight))
            case layers.Conv2d():
                pad, geometry = _padding(layer.window, 0.0)
                return lambda x: functional.conv2d(pad(x), *self._weights(layer), groups=layer.groups, **geometry)
            case layers.Conv1d():
                options = layer.stride, layer.padding, layer.dilation, layer.groups
                return lambda x: functional.conv1d(x, *self._weights(layer), *options)
            case layers.ConvTranspose1d() | layers.ConvTranspose2d():
                transposed = functional.conv_transpose1d if len(shape) == 2 else functional.conv_transpose2d
                arguments = layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation
                return lambda x: transposed(x, *self._weights(layer), *arguments)
            case layers.Upsample():
                size, factor = (n[0] if n and len(n) == 1 else n for n in (layer.size, layer.scale_factor))
                return lambda x: functional.interpolate(x, size, factor, layer.mode, layer.align_corners or None)
            case layers.MaxPool1d() | layers.AvgPool1d():
                on_images = self._step(layer.on_images, (shape[0], 1, shape[1]))
                return lambda x: on_images(x[:, :, None])[:, :, 0]
            case layers.LayerNorm():
                return lambda x: functional.layer_norm(x, layer.normalized_shape, *self._weights(layer), layer.eps)
            case layers.GroupNorm():
                return lambda x: torch.group_norm(x, layer.num_groups, *self._weights(layer), layer.eps)
            case layers.PReLU():
                return lambda x: functional.prelu(x, self.draw(layer.weight))
            case layers.ELU():
                return lambda x: functional.elu(x, layer.alpha)
            case layers.Softplus():
                return lambda x: functional.softplus(x, layer.beta, layer.threshold)
            case layers.Hardtanh():
                return lambda x: functional.hardtanh(x, layer.min_val, layer.max_val)
            case layers.MaxPool2d():
                pad, geometry = _padding(window := layer.window(shape), -torch.inf)
                return lambda x: functional.max_pool2d(pad(x), window.kernel, **geometry)
            case layers.AvgPool2d() if (window := layer.window(shape)).padded(shape) == shape[-2:]:
                return lambda x: functional.avg_pool2d(x, window.kernel, window.stride)
            case layers.BatchNorm():
                statistics = self.constant(layer.running_mean), self.constant(layer.running_var)
                return lambda x: functional.batch_norm(x, *statistics, *self._weights(layer), eps=layer.eps)
            case Recurrent() if not (layer.redraw or getattr(layer, "with_cell", False)):
                return functools.partial(self._recurrent, layer)
            case layers.AttentionSoftmax():
                bias = 0 if layer.mask is None else self.constant(np.where(layer.mask, 0, -np.inf))
                return lambda x: torch.softmax(x + bias, -1)
            case layers.LeakyReLU():
                return lambda x: functional.leaky_relu(x, layer.negative_slope)
        return _PLAIN.get(type(layer)) or functools.partial(layer.forward, self)

    def _recurrent(self, layer: Recurrent, x: Tensor) -> Tensor:
        zeros, no_bias = x.new_zeros(1, len(x), layer.hidden_size), x.new_zeros(layer.weight_ih.shape[0])
        given = (getattr(layer, name) for name in layer.parameter_names)
        weights = [no_bias if parameter is None else self.draw(parameter) for parameter in given]
        name = f"rnn_{layer.nonlinearity}" if isinstance(layer, layers.RNN) else "lstm" if layer.states == 2 else "gru"
        ordered = (lambda each: each.flip(1)) if layer.reverse else (lambda each: each)
        start = (zeros, zeros) if layer.states == 2 else zeros
        return ordered(getattr(torch, name)(ordered(x), start, weights, True, 1, 0.0, False, False, True)[0])

    def _weights(self, layer: Any) -> tuple[Tensor, Tensor]:
        weight, bias = layer.weight, layer.bias
        return None if weight is None else self.draw(weight), None if bias is None else self.draw(bias)


def _padding(window: Window, fill: float) -> tuple[Operator, dict[str, Any]]:
    """What comes before an operator, and its arguments. It pads by itself where the padding is even and narrow."""
    (top, bottom), (left, right) = window.padding
    geometry = {"stride": window.stride, "dilation": window.dilation}
    if (top, left) == (bottom, right) and 2 * top <= window.kernel[0] and 2 * left <= window.kernel[1]:
        return lambda x: x, {**geometry, "padding": (top, left)}
    return lambda x: functional.pad(x, (left, right, top, bottom), value=fill), geometry
