import numpy as np
import pytest
import torch

from pfplab import layers
from pfplab.backend import Moments, NumpyBackend
from pfplab.layers.adapted import AveragedWeights, Correction, LargestMeanPool
from tests.support import random_conv, random_dense, random_gaussian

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
    found = AveragedWeights(conv, terms, frozenset()).moments(NumpyBackend(), NumpyBackend().read(x))
    weight, bias = conv.weight, conv.bias[:, None, None]
    var = convolve(x.mean**2 + x.var, weight.var, own) + convolve(x.var, weight.mean**2, passed) + bias.var
    np.testing.assert_allclose(found.mean, convolve(x.mean, weight.mean) + bias.mean, atol=1e-6)
    np.testing.assert_allclose(found.var, var, rtol=1e-6)


@pytest.mark.parametrize("term", ["weight", "input"])
@pytest.mark.parametrize("kind", ["dense", "conv", "averaged conv"])
def test_weights_of_rank_one_are_the_outer_product_of_their_sums(kind, term):
    rng = np.random.default_rng(0)
    layer = random_dense(rng, 6, 5) if kind == "dense" else random_conv(rng, (5, 4, 3, 2))
    x, averaged = random_gaussian(rng, (2, 4, 7, 6)), frozenset([term] * (kind == "averaged conv"))
    weights = {"weight": layer.weight.var.astype(float), "input": layer.weight.mean.astype(float) ** 2}
    by_input = weights[term].sum(axis=(0, *range(2, weights[term].ndim)), keepdims=True)
    outer = weights[term].sum(axis=1, keepdims=True) * by_input / by_input.sum()
    weights[term] = np.broadcast_to(outer.mean(axis=(2, 3), keepdims=True), outer.shape) if averaged else outer
    contract = torch.nn.functional.linear if kind == "dense" else torch.conv2d
    terms = (x.mean**2 + x.var, weights["weight"]), (x.var, weights["input"])
    var = sum(contract(*(torch.tensor(each).double() for each in pair)).numpy() for pair in terms)

    found = AveragedWeights(layer, averaged, frozenset([term])).moments(NumpyBackend(), NumpyBackend().read(x))
    np.testing.assert_allclose(found.mean, layer(x).mean)
    np.testing.assert_allclose(found.var, var + (layer.bias.var if kind == "dense" else layer.bias.var[:, None, None]))


def test_averaged_weights_give_each_output_the_noise_of_a_bias_that_alone_is_random():
    rng = np.random.default_rng(0)
    layer, x = layers.Dense(rng.normal(size=(5, 6)), random_gaussian(rng, (5,))), rng.normal(size=(2, 3, 6))
    found = AveragedWeights(layer, frozenset(), frozenset(["input"])).moments(NumpyBackend(), Moments(x))
    assert np.array_equal(found.var, np.broadcast_to(layer.bias.var, (2, 3, 5)))


def test_pooling_by_the_largest_mean_takes_the_variance_at_pytorchs_index():
    x = random_gaussian(np.random.default_rng(0), (2, 3, 7, 8))
    found = LargestMeanPool(layers.MaxPool2d(3, 2, 1)).moments(NumpyBackend(), NumpyBackend().read(x))
    mean, index = torch.nn.functional.max_pool2d(torch.tensor(x.mean), 3, 2, 1, return_indices=True)
    assert np.array_equal(found.mean, mean)
    assert np.array_equal(found.var, torch.tensor(x.var).flatten(2).gather(2, index.flatten(2)).view_as(mean))


def test_a_correction_scales_the_variances_of_channels():
    found = Correction([2.0, 0.5]).moments(NumpyBackend(), Moments(np.ones((1, 2, 2)), np.full((1, 2, 2), 3.0)))
    assert (found.mean == 1).all()
    assert found.var.tolist() == [[[6, 6], [1.5, 1.5]]]
