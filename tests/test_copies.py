"""A copy or a pickle means what its original means, and is as immutable."""

import copy
import pickle

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from tests.support import random_dense, small_cnn

X = np.random.default_rng(0).normal(size=(4, 3))
WAYS = {"copy": copy.copy, "deepcopy": copy.deepcopy}
WAYS |= {f"pickle{p}": lambda value, p=p: pickle.loads(pickle.dumps(value, p)) for p in (2, 4, 5)}
ENDINGS = {
    "logits": [],
    "softmax": [layers.Softmax()],
    "constant-noise": [layers.GaussianHead(-1.0, mean=3.0, std=2.0)],
    "aleatoric": [layers.GaussianHead(mean=3.0, std=2.0)],
}
RESULTS = {
    "pass": lambda net: pfp.propagate(net, X),
    "draws": lambda net: pfp.sample(net, X, n=5),
    "some-draws": lambda net: pfp.sample(net, X, n=5)[::2, 1:],
    "mixture": lambda net: pfp.hybrid(net, X, 1, first="sample", n=3),
}


@pytest.fixture(params=WAYS)
def duplicate(request):
    return WAYS[request.param]


def arrays_of(layer):
    values = (vars(v).values() if isinstance(v, pfp.Gaussian) else [v] for v in vars(layer).values())
    return [array for parts in values for array in parts if isinstance(array, np.ndarray)]


def test_a_network_stays_read_only(duplicate):
    tail = [layers.Residual([layers.BatchNorm(np.ones(3))]), layers.GaussianHead(0.0)]
    net, x = pfp.Network([*small_cnn(), *tail], (2, 6, 5)), np.ones((2, 6, 5))
    twin = duplicate(net)
    arrays = [array for _, layer in twin.walk() for array in arrays_of(layer)]
    assert len(arrays) == 20
    assert not any(array.flags.writeable for array in arrays)
    assert repr(twin) == repr(net)
    np.testing.assert_array_equal(pfp.propagate(twin, x).cov, pfp.propagate(net, x).cov)


def test_a_gaussian_is_as_writeable_as_its_original(duplicate):
    free = pfp.Gaussian([1.0], [2.0])
    held = layers.BatchNorm(free).weight
    for original, writeable in ((free, True), (held, False)):
        twin = duplicate(original)
        assert vars(twin) == vars(original)
        assert twin.mean.flags.writeable == twin.var.flags.writeable == writeable


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("result", RESULTS)
def test_a_result_keeps_its_meaning(duplicate, ending, result):
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 3, 5), layers.ReLU(), random_dense(rng, 5, 4), *ENDINGS[ending]], (3,))
    original = RESULTS[result](net)
    twin, expected = duplicate(original), pfp.predict(original)
    assert type(twin) is type(original)
    assert pfp.predict(twin).table.equals(expected.table)
    assert duplicate(expected).table.equals(expected.table)
    if isinstance(original, np.ndarray):
        assert twin.flags.writeable == original.flags.writeable
        assert not np.shares_memory(twin, original)
