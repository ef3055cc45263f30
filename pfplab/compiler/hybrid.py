"""The compiled counterpart of `pfplab.hybrid`."""

from typing import Any

import numpy as np

from pfplab.checks import as_flag, as_int
from pfplab.compiler.draws import compile_draws
from pfplab.compiler.model import compile
from pfplab.network import Network
from pfplab.prediction import predict
from pfplab.sampling.mixture import Mixture
from pfplab.strategies.hybrids import Hybrid


def compile_hybrid(
    net: Network,
    split: int,
    *,
    first: str = "propagate",
    covariance: str = "auto",
    n: int = 512,
    seed: int = 0,
    method: str = "sobol",
    local: bool | str = "dense",
    threads: int = 1,
    tuned: bool = True,
) -> "CompiledHybrid":
    """Compile `pfplab.hybrid` for this CPU, in float32. With the same arguments the two give the same draws.

    Parameters
    ----------
    net, split, first, covariance, n, seed, method, local
        As for `pfplab.hybrid`.
    threads : int
        The most threads that share the passes.
    tuned : bool
        As for `pfplab.compile`. It applies to the propagated part.
    """
    plan = Hybrid(net, split, first, covariance, n, seed, method, local)
    return CompiledHybrid(plan, as_int(threads, "threads"), as_flag(tuned, "tuned"))


class CompiledHybrid:
    """What `compile_hybrid` returns. Call it with a batch or one example, from any thread.

    It keeps its random numbers, up to 512 MiB, so later calls cost the passes alone.

    Attributes
    ----------
    net : Network
    threads : int
    """

    def __init__(self, plan: Hybrid, threads: int, tuned: bool = True) -> None:
        self.net, self.threads, self._plan, self._use_tuned = plan.net, threads, plan, tuned
        self._pass = compile(plan.propagated, plan.covariance, threads, tuned=tuned, strategy="pass")
        self._draws = compile_draws(plan.sampled, threads)

    def __call__(self, x: Any) -> np.ndarray | Mixture:
        """Draws, or a mixture, as from `pfplab.hybrid`."""
        return self._plan.run(x, self._pass, self._draws.fill, np.float32)

    def predict(self, x: Any) -> Any:
        """``pfplab.predict(self(x))``."""
        return predict(self(x))

    @property
    def tuned(self) -> bool:
        """Whether any kernel of its propagated part has a schedule that `pfplab.tune` adopted."""
        return self._pass.tuned

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledHybrid, (self._plan, self.threads, self._use_tuned)

    def __repr__(self) -> str:
        plan = self._plan
        settings = f"first={plan.first!r}, covariance={plan.covariance!r}, n={plan.n}, method={plan.noise.method!r}"
        return f"CompiledHybrid(split={plan.split}, {settings}, threads={self.threads})"
