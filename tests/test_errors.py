import warnings

import pytest

import pfplab as pfp
from pfplab import layers


class Steep(layers.Elementwise):
    """It grows too fast for quadrature."""

    def forward(self, ops, x):
        return ops.exp(x)


class Doubled(layers.ReLU):
    def forward(self, ops, x):
        return 2 * super().forward(ops, x)


@pytest.mark.filterwarnings("ignore:Quadrature")  # making the network warns too
@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Steep(), "Quadrature of Steep"),
        (Doubled(), "inherits its moment rule"),
        (layers.LayerNorm((2,)), "only 2 entries"),
        (layers.Normalize(100.0, 1.0), "standard deviations"),
    ],
)
def test_each_call_warns_at_the_users_line(layer, words):
    net = pfp.Network([layer], (2,))
    x = pfp.Gaussian([1.0, 0.5], 0.01)
    with warnings.catch_warnings(record=True, action="default") as caught:
        pfp.propagate(net, x)
        pfp.propagate(net, x)
    places = {(each.filename, each.lineno) for each in caught if words in str(each.message)}
    assert [file for file, _ in places] == [__file__] * 2
