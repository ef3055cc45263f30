import gc
import weakref

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.compiler import draws, lowering
from pfplab.compiler.options import Options
from pfplab.compiler.trace.sampling import SamplingTracer
from pfplab.sampling.noise import Noise
from tests.support import random_dense

RNG = np.random.default_rng(0)
NET = pfp.Network([random_dense(RNG, 4, 6), layers.ReLU(), random_dense(RNG, 6, 3)], (4,))
X = RNG.normal(size=(2, 4))


@pytest.mark.parametrize("local", [False, "dense"])
@pytest.mark.parametrize("method", ["independent", "antithetic", "sobol"])
def test_kept_draws_serve_shorter_runs_of_the_same_seed(monkeypatch, method, local):
    monkeypatch.setattr(draws, "_MOST_DRAWS_AT_ONCE", 4)
    sampler, drawn = pfp.compile_sampler(NET, method=method, local=local), []
    real = sampler._draws._draw
    monkeypatch.setattr(sampler._draws, "_draw", lambda noise, part: drawn.extend(part) or real(noise, part))
    runs = [(10, 0, range(10)), (3, 0, []), (9, 0, []), (10, 0, []), (13, 0, range(8, 13)), (3, 1, range(3))]
    for n, seed, new in runs:
        drawn.clear()
        expected = pfp.sample(NET, X, n, seed, method=method, local=local)
        np.testing.assert_allclose(sampler(X, n, seed), expected, atol=1e-4 * np.abs(expected).max())
        assert drawn == list(new)


def test_the_traced_weights_do_not_wait_for_the_garbage_collector(monkeypatch):
    alive = weakref.WeakSet()
    monkeypatch.setattr(lowering, "SamplingTracer", lambda *args: alive.add(ops := SamplingTracer(*args)) or ops)
    gc.disable()
    try:
        _, weights_of = lowering.lower_sampler(NET, Options())
        assert not alive
        assert len(weights_of(Noise(0), range(3))) == 3
    finally:
        gc.enable()
