"""Upsampling against PyTorch, for the sizes and modes that the table of examples leaves out."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session
from pfplab.backend import NumpyBackend

GRIDS = [
    *((mode, None) for mode in ("nearest", "nearest-exact")),
    *itertools.product(("linear", "bilinear", "bicubic"), (False, True)),
]
RESIZINGS = [*({"size": size} for size in (1, 6, 22, 41)), *({"scale_factor": f} for f in (0.3, 1.05, 1.7, 2, 3.3))]


@pytest.mark.parametrize(("mode", "align_corners"), GRIDS)
def test_rule_and_transpose_are_those_of_pytorchs_matrix(mode, align_corners):
    ops = NumpyBackend()
    for shape, resizing in itertools.product([(1, 14), (1, 26), (1, 5, 7)], RESIZINGS):
        if len(shape) == {"linear": 3, "bilinear": 2, "bicubic": 2}.get(mode):
            continue
        layer, size = layers.Upsample(**resizing, mode=mode, align_corners=bool(align_corners)), np.prod(shape)
        units = torch.eye(size).reshape(size, *shape)
        columns = functional.interpolate(units, **resizing, mode=mode, align_corners=align_corners).numpy()
        out = layer(pfp.Gaussian(units.numpy(), units.numpy()))
        assert_allclose([out.mean, out.var], [columns, columns**2], atol=1e-5)
        dy = np.random.default_rng(0).normal(size=columns[:1].shape)
        pulled = layer.structure(shape).transposed(ops, dy)
        assert_allclose(pulled.ravel(), columns.reshape(size, -1) @ dy.ravel(), atol=1e-4)


@pytest.mark.parametrize(("mode", "align_corners"), GRIDS)
def test_onnx_twin_has_the_same_grid(mode, align_corners):
    x = np.random.default_rng(0).standard_normal((1, 2, 5) if mode == "linear" else (1, 2, 5, 3), np.float32)
    for resizing in ({"size": 7}, {"scale_factor": 2.5}):
        layer = layers.Upsample(**resizing, mode=mode, align_corners=bool(align_corners))
        assert_allclose(onnx_session(pfp.Network([layer], x.shape[1:]))(x), layer(x).mean, atol=1e-5)


def test_memory_is_linear_in_the_length():
    layer = layers.Upsample(scale_factor=2, mode="linear", align_corners=True)
    assert layer.working_size((1, 50_000)) <= 3 * 100_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a size or a scale_factor"),
        ({"size": 4, "align_corners": True}, "needs a mode that interpolates"),
        ({"size": 4, "mode": "linear"}, r"takes shape \(channels, length\)"),
        ({"size": (2, 2, 2)}, "resizes 3 axes"),
        ({"scale_factor": 0.1}, "leaves no entries"),
        ({"scale_factor": 1e300}, "working array"),
    ],
)
def test_what_cannot_be_resized_is_refused(options, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([layers.Upsample(**options)], (2, 3, 3))
