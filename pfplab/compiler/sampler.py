"""Monte-Carlo sampling with the same schedules as the probabilistic pass: a fair opponent."""

from typing import Any

import numpy as np

from pfplab.checks import as_choice, as_int, check_size
from pfplab.compiler.draws import compile_draws
from pfplab.compiler.kernel import as_operand
from pfplab.gaussian import Gaussian
from pfplab.local import reparameterised
from pfplab.network import Network, as_batch, as_network
from pfplab.noise import INPUT_SITE, METHODS, Noise
from pfplab.probabilities import SoftmaxDraws, without_softmax


def compile_sampler(
    net: Network, threads: int = 1, *, method: str = "independent", local: bool | str = False
) -> "CompiledSampler":
    """Compile `pfplab.sample` for this CPU, in float32. With the same seed the two give the same draws.

    Parameters
    ----------
    net : Network
    threads : int
        The most threads that share the passes.
    method, local
        As for `pfplab.sample`. With ``local=True`` a convolution is a different model.
    """
    return CompiledSampler(as_network(net), as_int(threads, "threads"), as_choice(method, METHODS, "method"), local)


class CompiledSampler:
    """What `compile_sampler` returns. Call it as `pfplab.sample`, from any thread.

    It keeps the weights that it drew last, up to 512 MiB. A second call with the same `n` and
    `seed` then costs the passes alone, as it would on a device that stores its draws.

    Attributes
    ----------
    net : Network
    threads : int
    method : str
    local : bool or str
    """

    def __init__(self, net: Network, threads: int, method: str = "independent", local: bool | str = False) -> None:
        self.net, self.threads, self.method, self.local = net, threads, method, local
        self._logits, self._shape = without_softmax(net), net.output_shape
        self._draws = compile_draws(reparameterised(self._logits, local), threads)

    def __call__(self, x: Any, n: int = 1000, seed: int = 0, *, progress: bool = True) -> np.ndarray:
        """Draws of shape ``(n, batch, *net.output_shape)``."""
        n, noise, batch = as_int(n, "n"), Noise(seed, self.method), as_batch(x, self.net.input_shape)
        shape = (n, batch.shape[0], *self._shape)
        check_size(shape, "The array of draws", 4)
        out = np.empty(shape, np.float32)
        if not out.size:
            return out
        if isinstance(batch, Gaussian):
            self._draws.fill(noise, lambda draws: noise.values(INPUT_SITE, draws, batch), out, progress)
        else:
            inputs = as_operand(batch, out.dtype)[None]
            self._draws.fill(noise, lambda _: inputs, out, progress, fixed=True)
        return out if self._logits is self.net else SoftmaxDraws.of(out)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSampler, (self.net, self.threads, self.method, self.local)

    def __repr__(self) -> str:
        settings = f"threads={self.threads}, method={self.method!r}, local={self.local!r}"
        return f"CompiledSampler({self.net.input_shape} -> {self._shape}, {settings})"
