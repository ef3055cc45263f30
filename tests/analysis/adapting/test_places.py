import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.adapting.places import places_of, shortcuts_before
from pfplab.backend import Moments
from pfplab.layers import traits
from tests.support import random_dense, random_gaussian


class NoisyDense(layers.Dense):
    def moments(self, ops, x):
        out = super().moments(ops, x)
        return Moments(out.mean, out.var + 1)

    def structure(self, shape):
        return traits.Matrix(self.weight, self.bias)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(layers.Dense, {"own-rank", "passed-rank"}), (NoisyDense, set())],
)
def test_weights_are_averaged_only_where_they_explain_all_of_a_layers_noise(kind, expected):
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 2, 12), kind(random_gaussian(rng, (3, 12)))], (2,))
    assert {shortcut.kind for shortcut in shortcuts_before(places_of(net), 2)} == expected
