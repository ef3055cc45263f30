import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.adapting.rounding import bears_large_tiles


def network(activation, var, kernel=3):
    """Its first layer is certain and has no bias, so it gives exactly zero on a black background."""
    rng = np.random.default_rng(0)
    conv, weight = layers.Conv2d(rng.normal(size=(4, 1, kernel, kernel))), rng.normal(size=(3, 4 * (9 - kernel) ** 2))
    return pfp.Network([conv, activation, layers.Flatten(), layers.Dense(pfp.Gaussian(weight, var))], (1, 8, 8))


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (network(layers.ReLU(), 1e-2), True),
        (network(layers.ReLU(), 1e-8), False),
        (network(layers.Sign(), 1e-2), False),
        (network(layers.ReLU(), 1e-2, kernel=1), False),
    ],
    ids=["wide posterior", "narrow posterior", "step function", "no kernel to tile"],
)
def test_large_tiles_need_noise_that_hides_their_rounding(net, expected):
    x = np.random.default_rng(1).random((5, 1, 8, 8))
    x[..., 4:] = 0
    assert bears_large_tiles(net, x) is expected
