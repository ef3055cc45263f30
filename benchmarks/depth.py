"""The CPU time of compiling ever deeper perceptrons, and LSTMs on 200 steps, each with an empty cache."""

import os
import tempfile
import time
from typing import Any

import numpy as np

import pfplab as pfp
from pfplab import layers

STEPS, FEATURES, CLASSES = 200, 8, 10


def lstm(hidden: int) -> pfp.Network:
    """A classifier of sequences, with PyTorch's initial weights as the means."""
    rng = np.random.default_rng(0)

    def parameter(*shape: int) -> pfp.Gaussian:
        return pfp.Gaussian(rng.uniform(-1, 1, shape) / hidden**0.5, 1e-3 / hidden)

    gates = 4 * hidden
    recurrent = layers.LSTM(parameter(gates, FEATURES), parameter(gates, hidden), parameter(gates), parameter(gates))
    head = layers.Dense(parameter(CLASSES, hidden), parameter(CLASSES))
    return pfp.Network([recurrent, layers.Slice(np.s_[:, -1]), head], (STEPS, FEATURES))


def seconds(net: pfp.Network, **options: Any) -> str:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PFPLAB_CACHE"] = cache
        start = time.process_time()
        pfp.compile(net, **options)
        return f"{time.process_time() - start:.1f} s"


if __name__ == "__main__":
    seconds(pfp.models.mlp(widths=(8,), input_shape=(20,), normalize=None), strategy="pass")  # imports TVM
    for depth in (30, 150, 300):
        net = pfp.models.mlp(widths=(32,) * depth, input_shape=(20,), normalize=None)
        print(f"{depth} layers: {seconds(net, strategy='pass')}")
    for hidden in (32, 128):
        for name, options in {"draws": {"strategy": "draws"}, "sweep": {"covariance": "sweep"}, "default": {}}.items():
            print(f"LSTM of {hidden} units, {name}: {seconds(lstm(hidden), **options)}", flush=True)
