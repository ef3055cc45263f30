"""The compiled deterministic twin against PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from tests.support import random_gaussian, small_cnn

NET = small_cnn()
X = random_gaussian(np.random.default_rng(0), (17, *NET.input_shape))


def in_torch(x):
    conv, hidden, last = (
        [torch.tensor(p.mean).double() for p in (NET.layers[i].weight, NET.layers[i].bias)] for i in (1, 5, 7)
    )
    h = functional.conv2d((torch.tensor(x).double() - 0.1) / 0.8, *conv, padding=1).relu()
    h = functional.linear(functional.max_pool2d(h, 2).flatten(1), *hidden).relu()
    return functional.linear(h, *last)


@pytest.mark.parametrize("size", [1, 17])
def test_the_twin_is_the_network_at_its_means(size):
    twin = pfp.compile_twin(NET)
    for x in (X.mean[:size], X[:size]):
        assert_allclose(twin(x), in_torch(X.mean[:size]), atol=1e-5)


def test_the_twin_has_no_dropout_and_keeps_a_softmax():
    net = pfp.Network([*NET.layers[:7], layers.Dropout(0.5), NET.layers[7], layers.Softmax()], NET.input_shape)
    assert_allclose(pfp.compile_twin(net)(X.mean), in_torch(X.mean).softmax(1), atol=1e-5)


def test_the_twin_refuses_nan():
    with pytest.raises(pfp.PfpError, match="NaN"):
        pfp.compile_twin(NET)(np.full_like(X.mean[:1], np.nan))
