import numpy as np
import pytest

import pfplab as pfp
from pfplab.layers import Conv2d, Dense, Flatten, MaxPool2d, Normalize, ReLU

MATRIX, KERNEL = np.ones((3, 4)), np.ones((4, 2, 3, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dense(np.ones(3)), r"Dense's weight must have shape \(out, in\), but has shape \(3,\)"),
        (lambda: Dense(np.ones((0, 3))), r"has shape \(0, 3\)"),
        (lambda: Dense(None), "Dense's weight must hold real numbers"),
        (lambda: Dense([[1, np.nan]]), r"Dense's weight holds NaN at index \(0, 1\)"),
        (lambda: Dense(MATRIX, np.ones(4)), r"bias must have shape \(3,\), but has shape \(4,\)"),
        (lambda: Dense(MATRIX, True), r"bias must have shape \(3,\)"),
        (lambda: Dense(pfp.Gaussian([[0]], [[1]], [[[1]]])), "must be independent"),
        (lambda: Conv2d(MATRIX), r"must have shape \(out, in/groups, rows, columns\)"),
        (lambda: Conv2d(KERNEL, stride=0), "stride must be a whole number of at least 1"),
        (lambda: Conv2d(KERNEL, stride=1.5), "stride must be a whole number"),
        (lambda: Conv2d(KERNEL, dilation=(1, 2, 3)), "one whole number or two"),
        (lambda: Conv2d(KERNEL, padding=-1), "padding must be a whole number of at least 0"),
        (lambda: Conv2d(KERNEL, padding="full"), "one of 'same', 'valid'"),
        (lambda: Conv2d(KERNEL, padding="same", stride=2), "needs a stride of 1"),
        (lambda: Conv2d(KERNEL, groups=3), "4 output channels do not split into 3 groups"),
        (lambda: MaxPool2d(0), "kernel_size must be a whole number"),
        (lambda: MaxPool2d(2, padding=2), "at most half"),
        (lambda: MaxPool2d(2, ceil_mode="False"), "ceil_mode must be True or False"),
        (lambda: Normalize(0, [1, 0]), "std must be positive"),
        (lambda: Normalize(MATRIX, 1), "one for each channel"),
        (lambda: Normalize(pfp.Gaussian([0], 1), 1), "must hold real numbers, but is Gaussian"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, message):
    with pytest.raises(pfp.PfpError, match=message):
        make()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (Dense(MATRIX), (5,), r"Layer 1 \(Dense\) cannot take an input of shape \(5,\): it takes shape \(4,\)\."),
        (Dense(MATRIX), (1, 2, 2), r"put Flatten\(\) before it"),
        (Conv2d(KERNEL, groups=2), (2, 5, 5), r"\(Conv2d\).*\(2, 5, 5\): it takes shape \(4, height, width\)"),
        (Conv2d(KERNEL, dilation=2), (2, 4, 9), r"spans \(5, 5\).*\(4, 9\)"),
        (Conv2d(KERNEL, padding=10**9), (2, 4, 4), "the limit is 8 GiB"),
        (MaxPool2d(2), (4, 4), r"\(channels, height, width\)"),
        (MaxPool2d(10**9, padding=10**9 // 2), (1, 4, 4), "the limit is 8 GiB"),
        (Normalize([0, 0, 0], 1), (2, 3, 3), "statistics for 3 channels"),
    ],
)
def test_a_shape_that_does_not_fit_names_the_layer_and_both_shapes(layer, shape, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([ReLU(), layer], shape)


def test_repr_shows_shapes_and_what_differs_from_the_default():
    conv = Conv2d(pfp.Gaussian(KERNEL, 1), np.zeros(4), padding=1, stride=(1, 2))
    assert repr(conv) == "Conv2d(weight=Gaussian[4, 2, 3, 3], bias=array[4], stride=(1, 2), padding=1)"
    assert repr(Flatten()) == "Flatten()"
