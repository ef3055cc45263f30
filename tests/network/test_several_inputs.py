"""A network of several inputs takes a tuple of them, or their one table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.network import as_inputs
from pfplab.network.synthetic import synthetic_inputs

NET = pfp.Network([layers.ReLU()], [(2, 2), (), (2,)])
TABLE = np.arange(21.0).reshape(3, 7)
PARTS = TABLE[:, :4].reshape(3, 2, 2), TABLE[:, 4].astype(int), torch.tensor(TABLE[:, 5:]).long()


@pytest.mark.parametrize("x", [PARTS, list(PARTS), tuple(part.tolist() for part in PARTS), TABLE, TABLE.tolist()])
def test_the_inputs_lie_side_by_side(x):
    assert_array_equal(as_inputs(x, NET), TABLE)


def test_one_example_and_none():
    assert_array_equal(as_inputs(tuple(part[1] for part in PARTS), NET), TABLE[1:2])
    assert as_inputs(tuple(part[:0] for part in PARTS), NET).shape == (0, 7)


def test_the_columns_of_each_input_are_matched_by_name():
    net = pfp.Network([], [(2,), ()]).with_names(features=["a", "b", "c"])
    frame = pd.DataFrame(TABLE[:, :3], columns=["a", "b", "c"], index=["x", "y", "z"])
    assert_array_equal(as_inputs((frame[["b", "a"]], frame["c"]), net), TABLE[:, :3])


def test_named_columns_are_not_read_in_another_order():
    net = pfp.Network([], [(), ()]).with_names(features=["a", "b"])
    frame = pd.DataFrame(TABLE[:, 1::-1], columns=["b", "a"])
    assert_array_equal(as_inputs((frame[["a"]], frame["b"]), net), TABLE[:, :2])
    assert_array_equal(as_inputs(next(frame.itertuples(index=False)), net), TABLE[:1, :2])
    with pytest.raises(pfp.PfpError, match=r"x\[0\] does not fit. It is the column 'b', but the network takes 'a'"):
        as_inputs((frame["b"], frame["a"]), net)


def test_any_input_may_be_a_gaussian():
    cov = np.broadcast_to([[2.0, 1.0], [1.0, 3.0]], (3, 2, 2))
    last = pfp.Gaussian(TABLE[:, 5:], np.einsum("bii->bi", cov), cov)
    x = as_inputs((pfp.Gaussian(PARTS[0], 0.5), PARTS[1], last), NET)
    assert_array_equal(x.var, [[0.5] * 4 + [0, 2, 3]] * 3)
    assert_array_equal(x.cov[0] - np.diag(x.var[0]), np.pad([[0, 1], [1, 0]], (5, 0)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (PARTS[:2], r"takes 3 inputs, of shapes \[\(2, 2\), \(\), \(2,\)\], but got 2"),
        (PARTS[::-1], r"x\[0\] does not fit.*\(batch, 2, 2\)"),
        ((*PARTS[:2], PARTS[2][:2]), r"same number of examples, but hold \[3, 3, 2\]"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(x, message):
    with pytest.raises(pfp.PfpError, match=message):
        as_inputs(x, NET)


def test_a_list_that_could_be_read_either_way_is_refused():
    with pytest.raises(pfp.PfpError, match="Give a tuple"):
        as_inputs([np.ones(2), np.ones(2)], pfp.Network([], [(), ()]))


def test_an_image_beside_a_table_is_tried_on_synthetic_images():
    kinds = synthetic_inputs(pfp.Network([], [(1, 16, 16), (3,), ()]), 4)
    assert kinds.keys() == synthetic_inputs(pfp.Network([], (1, 16, 16)), 4).keys()
    for x in kinds.values():
        images = x[:, :256].reshape(4, 16, 16)
        assert np.corrcoef(images[:, 1:].ravel(), images[:, :-1].ravel())[0, 1] > 0.3


def test_the_parts_stay_through_changes_and_files(tmp_path):
    pfp.save(NET.with_layers([layers.Tanh()]).rescale(2), tmp_path / "net")
    assert pfp.load(tmp_path / "net").input_parts == ((2, 2), (), (2,))
    assert NET.with_layers(NET.layers, (7,)).input_parts is None


def test_pytorch_gives_gradients_for_an_input():
    first = torch.tensor(PARTS[0] + 1, requires_grad=True)
    (out := pfp.to_torch(NET)((first, *PARTS[1:])).mean).sum().backward()
    assert_array_equal(out.detach()[:, 4:], TABLE[:, 4:])
    assert_array_equal(first.grad, 1)


def test_a_file_of_version_7_keeps_its_inputs():
    net = pfp.load(Path(__file__).parents[1] / "stored" / "network-v7.safetensors")
    out = pfp.propagate(net, ([4.0, 5.0], 2))
    assert_array_equal([out.mean, out.var], [[[4, 5, 3]], [[0, 0, 0.3]]])
