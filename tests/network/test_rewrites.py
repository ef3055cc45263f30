import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.network.rewrites import dropout_last
from tests.support import assert_matches_draws, random_dense

POOL, RELU = layers.MaxPool2d(2), layers.ReLU()
X = np.random.default_rng(0).normal(size=(3, 2, 4, 4))


class Doubled(layers.ReLU):
    def forward(self, ops, x):
        return ops.maximum(2 * x - 1, 0.0)


@pytest.mark.parametrize(
    ("chain", "order"),
    [
        ([layers.Dropout2d(0.5), POOL, RELU], [1, 2, 0]),
        ([layers.Dropout2d(0.5), layers.Dropout(0.2), layers.LeakyReLU(), POOL], [2, 0, 1, 3]),
        ([layers.Dropout(0.5), POOL, RELU], [0, 1, 2]),  # each entry of a window has its own mask
        ([layers.Dropout2d(0.5), layers.Tanh(), POOL], [0, 1, 2]),
        ([layers.Dropout2d(0.5), Doubled()], [0, 1]),
    ],
)
def test_dropout_moves_behind_what_it_commutes_with_and_every_draw_stays(chain, order):
    assert dropout_last(chain) == tuple(chain[i] for i in order)
    (nested,) = dropout_last([whole := layers.Concat([chain, chain])])
    draws = (pfp.sample(pfp.Network([layer], X.shape[1:]), X, n=20) for layer in (nested, whole))
    assert_allclose(*draws, atol=1e-14)
    assert (nested is whole) == (order == sorted(order))


def test_the_default_is_exact_for_channel_dropout_before_pooling_and_named_modes_keep_the_order():
    dense = random_dense(np.random.default_rng(0), 8, 3, "deterministic", "deterministic")
    net = pfp.Network([layers.Dropout2d(0.3), POOL, RELU, layers.Flatten(), dense], X.shape[1:])
    assert_matches_draws(pfp.propagate(net, X), pfp.sample(net, X, n=50_000))
    assert not np.allclose(pfp.propagate(net, X, "sweep").mean, pfp.propagate(net, X).mean, atol=0.05)
