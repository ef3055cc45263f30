import numpy as np
import pytest
import torch

from pfplab.backend import Moments, NumpyBackend
from pfplab.layers.adapted import Correction, WindowAveragedConv
from tests.support import random_conv, random_gaussian

GEOMETRIES = [
    ((3, 4, 3, 3), {"padding": 1}),
    ((12, 4, 2, 3), {}),
    ((6, 2, 3, 3), {"stride": 2, "padding": (1, 2), "groups": 2}),
    ((4, 1, 3, 2), {"dilation": (1, 2), "groups": 4}),
]


@pytest.mark.parametrize(("own", "passed"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("shape", "geometry"), GEOMETRIES)
def test_a_window_averaged_convolution_is_pytorchs_with_flat_kernels(shape, geometry, own, passed):
    rng = np.random.default_rng(0)
    conv, x = random_conv(rng, shape, **geometry), random_gaussian(rng, (2, 4, 7, 6))

    def convolve(image, kernel, flat=False):
        kernel = np.broadcast_to(kernel.mean(axis=(2, 3), keepdims=True), shape) if flat else kernel
        return torch.conv2d(torch.tensor(image).double(), torch.tensor(kernel).double(), **geometry).numpy()

    terms = frozenset(["weight"] * own + ["input"] * passed)
    found = WindowAveragedConv(conv, terms).moments(NumpyBackend(), NumpyBackend().read(x))
    weight, bias = conv.weight, conv.bias[:, None, None]
    var = convolve(x.mean**2 + x.var, weight.var, own) + convolve(x.var, weight.mean**2, passed) + bias.var
    np.testing.assert_allclose(found.mean, convolve(x.mean, weight.mean) + bias.mean, atol=1e-6)
    np.testing.assert_allclose(found.var, var, rtol=1e-6)


def test_a_correction_scales_the_variances_of_channels():
    found = Correction([2.0, 0.5]).moments(NumpyBackend(), Moments(np.ones((1, 2, 2)), np.full((1, 2, 2), 3.0)))
    assert (found.mean == 1).all()
    assert found.var.tolist() == [[[6, 6], [1.5, 1.5]]]
