"""Measure the figures of docs/performance.md. It needs the `bench` extra and a quiet machine.

python benchmarks/targets.py [latency] [adapted] [modes] [networks] [threads] [sampler] [scaling] [compiling]
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from cases import adapted_networks, all_cases, load_inputs, load_model

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session
from pfplab.results.timing import time_calls

DIGITS = pfp.datasets.load("mnist", "sample")[0]
ADAPTED_BATCHES = {"lenet5": (1, 100), "paper-lenet5": (1, 100), "resnet20": (1, 16)}
ADAPTED_BATCHES |= dict.fromkeys(
    ["hard/channel_dropout_cnn", "dropout-cnn", "ivon-deep-cnn", "dropout-deep-mlp"], (1, 100)
)


def ratio(name: str, ours: Callable[[], object], theirs: Callable[[], object], seconds: float = 2) -> str:
    times = time_calls({"ours": ours, "theirs": theirs}, seconds=seconds)
    a, b = times["ours"].median, times["theirs"].median
    return f"| {name} | {a * 1e6:,.0f} | {b * 1e6:,.0f} | {a / b:.2f} |"


def latency() -> Iterator[str]:
    for name in ("lenet5", "mlp"):
        net = pfp.load(name)
        onnx = onnx_session(net)
        for mode in ("auto", "output"):
            fast, label = pfp.compile(net, mode, strategy="pass"), f'`{name}`, `"{mode}"`'
            for x in (DIGITS[:1], DIGITS[:100]):
                yield ratio(f"{label}, batch {len(x)}", partial(fast, x), partial(onnx, x))
            yield ratio(f"{label}, batch 1, `predict`", partial(fast.predict, DIGITS[:1]), partial(onnx, DIGITS[:1]))


def adapted() -> Iterator[str]:
    """Microseconds of the adapted network, then times over ONNX Runtime's: adapted, unadapted pass, 64 draws, plain."""
    for name, batches in ADAPTED_BATCHES.items():
        try:
            net, case = load_model(name), all_cases()[name]
            start = time.perf_counter()
            fitted = adapted_networks(net, case)["adapted"]
        except pfp.PfpError as error:
            yield f"Skipped {name}: {error}"
            continue
        yield f"Adapting {name}: {time.perf_counter() - start:.0f} s"
        methods = [pfp.compile(fitted), *(pfp.compile(net, strategy=each) for each in ("pass", "draws"))]
        methods += [pfp.compile_twin(net)]
        onnx = onnx_session(net)
        for batch in batches:
            x, pairs = load_inputs(next(iter(case.inputs)), batch, net.input_shape), []
            for method in methods:  # each in turns with ONNX Runtime alone, or the draws would empty the caches
                times = time_calls({"ours": partial(method, x), "onnx": partial(onnx, x)}, seconds=1.5)
                pairs.append((times["ours"].median, times["onnx"].median))
            cells = " | ".join(f"{ours / theirs:.2f}×" for ours, theirs in pairs)
            yield f"| `{name}`, batch {batch} | {pairs[0][0] * 1e6:,.0f} | {cells} |"


def modes() -> Iterator[str]:
    """The price of the sweep, over the mode "output"."""
    for name, mode in (("lenet5", "auto"), ("mlp", "auto"), ("paper-lenet5", "auto"), ("resnet", "sweep")):
        try:
            net = pfp.load(name)
        except pfp.PfpError as error:  # a checkpoint that cannot be downloaded
            yield f"Skipped {name}: {error}"
            continue
        swept, plain = pfp.compile(net, mode, strategy="pass"), pfp.compile(net, "output")
        for x in (DIGITS[:1], DIGITS[:100]):
            yield ratio(f'`{name}`, `"{mode}"`, batch {len(x)}', partial(swept, x), partial(plain, x))


def networks() -> Iterator[str]:
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> pfp.Gaussian:
        return pfp.Gaussian(rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), 1e-3)

    separable = [layers.Conv2d(weight(24, 3, 3, 3), stride=2, padding=1), layers.ReLU()]
    for inputs, outputs in ((24, 40), (40, 72)):
        separable += [layers.Conv2d(weight(inputs, 1, 3, 3), padding=1, groups=inputs), layers.ReLU()]
        separable += [layers.Conv2d(weight(outputs, inputs, 1, 1)), layers.ReLU()]
    separable += [layers.GlobalAvgPool2d(), layers.Flatten(), layers.Dense(weight(10, 72))]
    signal = [layers.Conv1d(weight(16, 3, 7)), layers.ReLU(), layers.MaxPool1d(2), layers.Conv1d(weight(32, 16, 5))]
    signal += [layers.GroupNorm(4), layers.ReLU(), layers.Reduce("mean", -1), layers.Dense(weight(4, 32))]
    nets = {
        "`resnet`": pfp.load("resnet"),
        "CNN, 5 and 13 channels, 3×3": pfp.models.lenet5(channels=(5, 13), kernel_size=3, widths=(37,)),
        "CNN, 32 and 64 channels, colour": pfp.models.lenet5(channels=(32, 64), kernel_size=3, input_shape=(3, 32, 32)),
        "Depthwise-separable CNN": pfp.Network(separable, (3, 32, 32)),
        "LeNet-5 with GELU": pfp.models.lenet5(activation=layers.GELU()),
        "LeNet-5 with SiLU": pfp.models.lenet5(activation=layers.SiLU()),
        "1-D CNN, 16 and 32 channels": pfp.Network(signal, (3, 256)),
        "LeNet-5 with tanh": pfp.models.lenet5(activation=layers.Tanh()),
        "LeNet-5 with sigmoid": pfp.models.lenet5(activation=layers.Sigmoid()),
    }
    for name, net in nets.items():
        fast, onnx = pfp.compile(net, "output"), onnx_session(net)
        for batch in (1, 37):
            x = rng.random((batch, *net.input_shape), np.float32)
            yield ratio(f"{name}, batch {batch}", partial(fast, x), partial(onnx, x), seconds=0.7)


def threads() -> Iterator[str]:
    one, two = (pfp.compile(pfp.load("lenet5"), threads=count) for count in (1, 2))
    for x in (DIGITS[:1], DIGITS[:100]):
        yield ratio(f"One thread over two, batch {len(x)}", partial(one, x), partial(two, x))
    start = time.process_time()
    time.sleep(1)
    yield f"CPU time in an idle second: {(time.process_time() - start) * 1e3:.1f} ms"


def sampler() -> Iterator[str]:
    """In ten turns, each with new draws, so that making them is part of the time."""
    net, x = pfp.load("lenet5"), DIGITS[:1000]
    sample, onnx, seconds = pfp.compile_sampler(net), onnx_session(net), np.zeros(2)
    for seed in range(10):
        seconds += (
            _seconds(partial(sample, x, 100, seed, progress=False)),
            sum(_seconds(partial(onnx, x)) for _ in range(100)),
        )
    yield f"1,000 draws on 1,000 images: {seconds[0]:.1f} s against {seconds[1]:.1f} s, {seconds[0] / seconds[1]:.2f}×"


def scaling() -> Iterator[str]:
    fast = pfp.compile(pfp.load("lenet5"))
    for count in (10_000, 100_000):
        x = np.resize(DIGITS, (count, *DIGITS.shape[1:]))
        fast(x[:100])
        tracemalloc.start()
        start, out = time.perf_counter(), fast(x)
        seconds, (kept, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        extra = (peak - kept) / 1e3
        yield f"{len(out.mean):,} images: {seconds / count * 1e6:.1f} µs each, {extra:.0f} kB beside the result"


def compiling() -> Iterator[str]:
    code = "import pfplab as p, time; n = p.load('lenet5'); t = time.time(); p.compile(n, strategy={!r})"
    for strategy in ("auto", "pass"):
        command = [sys.executable, "-c", f"{code.format(strategy)}; print(time.time() - t)"]
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "cached"):
                printed = subprocess.check_output(command, env={**os.environ, "PFPLAB_CACHE": cache})
                yield f"Compiling in a new process, strategy={strategy!r}, {state}: {float(printed):.2f} s"


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, adapted, modes, networks, threads, sampler, scaling, compiling)}
    for part in sys.argv[1:] or parts:
        for line in parts[part]():
            print(line, flush=True)
