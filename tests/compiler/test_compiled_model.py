"""Compiled models as their users meet them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from tests.support import (
    assert_within_tolerance,
    random_gaussian,
    random_network,
    run_compiled,
    run_python,
    sample_compiled,
    small_cnn,
)

NET = small_cnn()
X = random_gaussian(np.random.default_rng(0), (1031, *NET.input_shape))


@pytest.fixture(scope="module")
def model():
    return pfp.compile(NET, threads=1, strategy="pass")


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_match_the_reference(seed):
    net = random_network(seed)
    x = random_gaussian(np.random.default_rng(seed), (3, *net.input_shape))
    x = x if seed % 2 else x.mean
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x))


@pytest.mark.parametrize("seed", range(2))
def test_the_compiled_sampler_gives_the_references_draws(seed):
    net = random_network(seed)
    x = random_gaussian(np.random.default_rng(seed), (3, *net.input_shape))
    for given in (x, x.mean):
        expected = pfp.sample(net, given, n=5, seed=7)
        assert_allclose(sample_compiled(net, given, n=5, seed=7), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 17, 64, 1031])
def test_any_batch_size(model, size):
    for x in (X[:size], X.mean[:size]):
        out = model(x)
        assert out.mean.dtype == out.var.dtype == out.cov.dtype == np.float32
        assert_within_tolerance(out, pfp.propagate(NET, x))


def test_networks_of_one_architecture_keep_their_own_parameters(model):
    other = small_cnn(seed=1)
    assert_within_tolerance(run_compiled(other, X.mean[:2]), pfp.propagate(other, X.mean[:2]))
    assert_within_tolerance(model(X.mean[:2]), pfp.propagate(NET, X.mean[:2]))


def test_a_result_is_never_overwritten(model):
    results = [model(x) for x in X.mean[:20]]
    for x, result in zip(X.mean, results, strict=False):
        assert_within_tolerance(result, pfp.propagate(NET, x))


def test_calls_from_several_threads(model):
    batches = [(X if size % 3 else X.mean)[size : 2 * size] for size in range(1, 41)] * 5
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, batches))
    for x, result in zip(batches, results, strict=True):
        expected = model(x)
        assert np.array_equal(result.mean, expected.mean)
        assert np.array_equal(result.cov, expected.cov)


def test_an_overflow_of_float32_is_an_error(model):
    with pytest.raises(pfp.PfpError, match="float32"):
        model(X.mean[:2] * np.float32(1e25))


# A process remembers the code that it has loaded, so each use of the cache needs a fresh one.
USE_THE_CACHE = """
import pfplab as pfp
net = pfp.Network([pfp.layers.Dense(pfp.Gaussian([[1, 2]], 0.5))], (2,))
out = pfp.compile(net, threads=1)([3, 4])
print(out.mean.item(), out.var.item())
"""


def flip_a_byte(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 0xFF]) + content[middle + 1 :]


def cache_files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.stat().st_size}


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PFPLAB_CACHE", str(folder))
        assert run_python(USE_THE_CACHE) == "11.0 12.5"
    assert cache_files(folder)
    return folder


@pytest.fixture
def cache(filled_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(filled_cache, tmp_path / "cache")


def test_a_sound_cache_entry_is_used_as_it_is(cache):
    inodes = {file: file.stat().st_ino for file in cache_files(cache)}
    assert run_python(USE_THE_CACHE) == "11.0 12.5"
    assert {file: file.stat().st_ino for file in cache_files(cache)} == inodes


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(flip_a_byte, id="flipped-byte"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated", marks=pytest.mark.long),
        pytest.param(lambda content: b"", id="empty", marks=pytest.mark.long),
    ],
)
def test_a_damaged_cache_entry_is_rebuilt(cache, damage):
    damaged = {file: damage(content) for file, content in cache_files(cache).items()}
    for file, content in damaged.items():
        file.write_bytes(content)
    assert run_python(USE_THE_CACHE) == "11.0 12.5"
    assert cache_files(cache).items() - damaged.items()
