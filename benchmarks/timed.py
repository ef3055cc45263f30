"""The networks and methods of targets.py. Each is built once and timed once, however many tables show it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from cases import adapt_once, adapting_inputs, all_cases, load_inputs, load_model

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.inputs import relative_error, require_match
from pfplab.analysis.speed.runtimes import onnx_session, openvino_session
from pfplab.backend import NumpyBackend
from pfplab.network import run_forward
from pfplab.results.timing import time_calls

ONNX_RUNTIME = "ONNX Runtime"


def random_weight(*shape: int) -> pfp.Gaussian:
    return pfp.Gaussian(np.random.default_rng(shape).normal(0, np.prod(shape[1:]) ** -0.5, shape), 1e-3)


def separable_cnn() -> pfp.Network:
    chain = [layers.Conv2d(random_weight(24, 3, 3, 3), stride=2, padding=1), layers.ReLU()]
    for inputs, outputs in ((24, 40), (40, 72)):
        chain += [layers.Conv2d(random_weight(inputs, 1, 3, 3), padding=1, groups=inputs), layers.ReLU()]
        chain += [layers.Conv2d(random_weight(outputs, inputs, 1, 1)), layers.ReLU()]
    chain += [layers.GlobalAvgPool2d(), layers.Flatten(), layers.Dense(random_weight(10, 72))]
    return pfp.Network(chain, (3, 32, 32))


def signal_cnn() -> pfp.Network:
    chain = [layers.Conv1d(random_weight(16, 3, 7)), layers.ReLU(), layers.MaxPool1d(2)]
    chain += [layers.Conv1d(random_weight(32, 16, 5)), layers.GroupNorm(4), layers.ReLU()]
    return pfp.Network([*chain, layers.Reduce("mean", -1), layers.Dense(random_weight(4, 32))], (3, 256))


def unet() -> pfp.Network:
    from segmentation import INPUT_SHAPE, UNet

    return pfp.from_torch(UNet(4).eval(), INPUT_SHAPE, dropout=True, task="segmentation")


def lenet_with(activation: str) -> pfp.Network:
    return pfp.models.lenet5(activation=getattr(layers, activation)())


#: Networks with random weights, for methods whose time depends on shapes alone.
UNTRAINED: dict[str, Callable[[], pfp.Network]] = {
    "CNN, 5 and 13 channels, 3×3": partial(pfp.models.lenet5, channels=(5, 13), kernel_size=3, widths=(37,)),
    "CNN, 32 and 64 channels, colour": partial(
        pfp.models.lenet5, channels=(32, 64), kernel_size=3, input_shape=(3, 32, 32)
    ),
    "Depthwise-separable CNN": separable_cnn,
    "1-D CNN, 16 and 32 channels, with group norm": signal_cnn,
    "U-Net with dropout": unet,
    **{f"LeNet-5 with {name}": partial(lenet_with, name) for name in ("GELU", "Tanh", "SiLU", "Mish", "Hardswish")},
}


@cache
def network(name: str) -> pfp.Network:
    return UNTRAINED[name]() if name in UNTRAINED else load_model(name)


def inputs(name: str, batch: int) -> np.ndarray:
    shape = network(name).input_shape
    if name in UNTRAINED:
        return np.random.default_rng(0).random((batch, *shape), np.float32)
    return load_inputs(next(iter(all_cases()[name].inputs)), batch, shape)


@cache
def adapted(name: str) -> tuple[pfp.Network, float]:
    """The fit that accuracy.py scores, and the seconds of CPU time that it took."""
    return adapt_once(network(name), adapting_inputs(network(name), all_cases()[name])[0])


@cache
def method(name: str, kind: str) -> Any:
    net = network(name)
    match kind:
        case "pass" | "draws":
            return pfp.compile(net, strategy=kind)
        case "output":
            return pfp.compile(net, "output")
        case "predict":
            return pfp.compile(net).predict
        case "adapted":
            return pfp.compile(adapted(name)[0])
        case "plain":
            return pfp.compile_twin(net.body)
    session, x = {ONNX_RUNTIME: onnx_session, "OpenVINO": openvino_session}[kind](net.body), inputs(name, 1)
    require_match(kind, relative_error(session(x), run_forward(NumpyBackend(), net.body.layers, x.astype(float))))
    return session


class Ratio(NamedTuple):
    """The median seconds of a call and of its baseline, taken in turns."""

    ours: float
    baseline: float

    @property
    def value(self) -> float:
        return self.ours / self.baseline

    def __str__(self) -> str:
        return times(self.value)


def times(factor: float) -> str:
    return f"{factor:.{2 if factor < 3 else 1 if factor < 9.95 else 0}f}×"


class Stopwatch:
    """Spends `seconds` on each ratio, and remembers those over ONNX Runtime."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._over_onnx: dict[tuple[str, str, int, int], Ratio] = {}

    def ratios(self, baseline: Callable[[], object], *calls: Callable[[], object]) -> list[Ratio]:
        numbered = {str(number): call for number, call in enumerate((baseline, *calls))}
        seconds, rounds = self.seconds * len(calls), 5 if self.seconds else 1
        theirs, *ours = time_calls(numbered, seconds=seconds, rounds=rounds).values()
        return [Ratio(each.median, theirs.median) for each in ours]

    def over_onnx(self, name: str, kind: str, batch: int = 1, onnx_batch: int | None = None) -> Ratio:
        """In turns with ONNX Runtime alone, since a method such as draws would empty the caches for the others."""
        return self.together(name, [kind], batch, onnx_batch)[0]

    def together(self, name: str, kinds: Sequence[str], batch: int, onnx_batch: int | None = None) -> list[Ratio]:
        """In the same turns, so that these methods can also be compared with each other."""
        keys = [(name, kind, batch, onnx_batch or batch) for kind in kinds]
        if not all(key in self._over_onnx for key in keys):
            onnx = partial(method(name, ONNX_RUNTIME), inputs(name, onnx_batch or batch))
            found = self.ratios(onnx, *(partial(method(name, kind), inputs(name, batch)) for kind in kinds))
            self._over_onnx.update(zip(keys, found, strict=True))
        return [self._over_onnx[key] for key in keys]
