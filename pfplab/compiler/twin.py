"""The deterministic twin, compiled with the same schedules as the probabilistic pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab.checks import as_int
from pfplab.compiler.kernel import Pass
from pfplab.compiler.lowering import lower_forward
from pfplab.compiler.options import Options
from pfplab.compiler.tracer import Tracer
from pfplab.gaussian import Gaussian
from pfplab.network import Network, as_network


def compile_twin(net: Network, threads: int = 1) -> Callable[[Any], np.ndarray]:
    """Compile the ordinary pass of `net`, in float32: every parameter at its mean, and no dropout.

    Parameters
    ----------
    net : Network
    threads : int
        The most threads that share a batch.
    """
    compiled = Pass(*lower_forward(Tracer(), as_network(net), Options()), as_int(threads, "threads"))
    return lambda x: compiled.run(x.mean if isinstance(x, Gaussian) else x)[0]
