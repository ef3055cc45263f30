"""Uncertainty from one pass through a Bayesian neural network: the Probabilistic Forward Pass."""

from importlib import import_module
from typing import Any

from pfplab import datasets, layers, layouts, metrics, models, moments, ranks
from pfplab.analysis import Benchmark, Comparison, ablation, benchmark, check_layer, compare, profile
from pfplab.compiler import Schedule, compile, compile_sampler, compile_twin, tune
from pfplab.errors import PfpError
from pfplab.gaussian import Gaussian
from pfplab.importers import import_checkpoint
from pfplab.models import load
from pfplab.network import Network
from pfplab.prediction import Prediction, predict
from pfplab.propagation import propagate
from pfplab.sampling import sample
from pfplab.storage import save

__version__ = "0.1.0"

__all__ = [
    "Benchmark",
    "Comparison",
    "Gaussian",
    "Network",
    "PfpError",
    "Prediction",
    "Schedule",
    "ablation",
    "benchmark",
    "check_layer",
    "compare",
    "compile",
    "compile_sampler",
    "compile_twin",
    "datasets",
    "import_checkpoint",
    "layers",
    "layouts",
    "load",
    "metrics",
    "models",
    "moments",
    "predict",
    "profile",
    "propagate",
    "ranks",
    "sample",
    "save",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name in ("training", "widgets"):  # they load torch and matplotlib, so they wait for first use, outside __all__
        return import_module(f"pfplab.{name}")
    raise AttributeError(f"module 'pfplab' has no attribute {name!r}")
