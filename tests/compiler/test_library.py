"""Where machine code comes from: the cache, a C compiler, or TVM's own loader."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab.compiler import library
from tests.support import assert_within_tolerance, random_dense, run_python, small_cnn


def test_new_weights_load_from_the_cache_without_tvm(tmp_path):
    pfp.compile(small_cnn(seed=0))
    other = small_cnn(seed=1)
    pfp.save(other, tmp_path / "other.safetensors")
    printed = run_python(f"""
import sys, numpy as np, pfplab as pfp
net = pfp.load({str(tmp_path / "other.safetensors")!r})
print(*pfp.compile(net)(np.ones(net.input_shape)).mean[0], "tvm" in sys.modules)
""")
    *means, loaded_tvm = printed.split()
    assert loaded_tvm == "False"
    assert_allclose(np.array(means, float), pfp.propagate(other, np.ones(other.input_shape)).mean[0], atol=1e-5)


def test_everything_runs_without_a_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert library._linker() is None
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 4, 5), pfp.layers.ReLU(), random_dense(rng, 5, 2)], (4,))
    fast, x = pfp.compile(net), rng.normal(size=(17, 4)).astype(np.float32)
    for batch in (x[:1], x):
        with pytest.raises(pfp.PfpError, match="NaN"):
            fast(batch * np.nan)
        assert_within_tolerance(fast(batch), pfp.propagate(net, batch))
    assert_within_tolerance(pfp.compile(net)(x), pfp.propagate(net, x))  # now from the cache
    assert_allclose(fast.predict(x[:1]).probs, pfp.predict(pfp.propagate(net, x[:1])).probs, atol=1e-4)
    assert_allclose(pfp.compile_sampler(net)(x, n=3), pfp.sample(net, x, n=3), atol=1e-5)
