"""The long run traces a network once for all its sets of draws, which must still be those of NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.compiler.choosing import check, long_run
from pfplab.fidelity.pixels import PixelSample
from pfplab.strategies import compact
from pfplab.strategies.fixed import DRAWS, FixedDraws
from tests.support import assert_within_tolerance, random_conv, random_dense, random_gaussian

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("classes", "most_entries"),
    [(2, 10**6), (40, 10**6), (2, 40 * DRAWS)],
    ids=["mostly drawn", "mostly shared", "compact"],
)
def test_each_set_of_draws_is_that_of_its_seed(classes, most_entries, monkeypatch):
    monkeypatch.setattr(long_run, "_NUMPY_WORK", 0)
    monkeypatch.setattr(compact, "MOST_ENTRIES", most_entries)
    chain = [random_conv(RNG, (4, 2, 3, 3)), layers.ReLU(), layers.Flatten(), random_dense(RNG, 4, classes)]
    net, x = pfp.Network(chain, (2, 3, 3)), RNG.normal(size=(3, 2, 3, 3))
    expected = np.concatenate([FixedDraws(net, DRAWS, seed)(x) for seed in (6, 7)])
    assert_allclose(long_run.long_run(net, x, PixelSample(net.head), 2 * DRAWS, seed=5), expected, atol=1e-4)


def test_a_long_sequence_is_checked_with_the_same_pass(monkeypatch):
    monkeypatch.setattr(check, "_FEW_STEPS", 2)
    layer = layers.RNN(random_gaussian(RNG, (3, 2)), random_gaussian(RNG, (3, 3)))
    net = check.with_default_fit(pfp.Network([layer, layers.Slice(np.s_[:, -1]), random_dense(RNG, 3, 2)], (3, 2)))
    x = RNG.normal(size=(4, 3, 2))
    assert_within_tolerance(check._quickest_pass(net)(x), pfp.propagate(net, x))
