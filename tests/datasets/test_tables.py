import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab.datasets import read
from tests.support import random_dense

FRAME = pd.DataFrame(np.random.default_rng(0).random((5, 5)).round(3), columns=["a", "b", "café", "u", "v"])
FLOATS = "0.5,0.25,0.75 0.1,0.9,0.3 0.7,0.2,0.4 0.6,0.8,0.1 0.3,0.5,0.2"


def regressor(features, targets=("u", "v")):
    layers = [random_dense(np.random.default_rng(0), len(features), len(targets)), pfp.layers.GaussianHead(0.0)]
    return pfp.Network(layers, (len(features),)).with_names(features=features, targets=targets)


@pytest.fixture
def csv(tmp_path):
    def write(content, name="t.csv"):
        text = content.replace(" ", "\n") if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def test_columns_are_found_by_name_and_the_others_are_noted(csv):
    frame = FRAME.assign(id=range(5), remark="", u=[1, None, 2, 3, 4])[["u", "café", "remark", "b", "id", "a"]]
    data = read(csv(frame.rename(columns=lambda c: unicodedata.normalize("NFD", c))), regressor(["a", "b", "café"]))
    assert_allclose(data.x, FRAME[["a", "b", "café"]], rtol=1e-6)
    assert (data.columns, data.names, data.y) == (("a", "b", "café"), tuple("01234"), None)
    assert "the columns 'u', 'remark'" in " ".join(data.notes)


def test_a_feature_may_be_called_id_or_have_spaces_around_its_name(csv):
    assert read(csv("id,b 1,2 3,4"), regressor([" b", "id"])).x.tolist() == [[2, 1], [4, 3]]


def test_without_a_header_the_columns_keep_their_order(csv):
    data = read(csv("5,2 3,4"), regressor(["b", "a"]))
    assert data.x.tolist() == [[5, 2], [3, 4]] and "no header" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,c 1,2", {}, "lacks the network's column 'b'"),
        ("c,d 1,2", {}, "lacks the network's columns 'a', 'b'"),
        ("A,b 1,2", {}, "lacks the network's column 'a'. It has 'A'"),
        ("a,b,a 1,2,3", {}, "several columns named 'a'"),
        ("a,b 1,x 2,y", {}, "line 2, column 'b'"),
        ("b,a r1,1,2 r2,3,4", {}, "names 2 columns, but the table has 3"),
        ("a,b,c 1,2,3", {"ignore": ["a"]}, "inputs include 'a'"),
        ("a,b,u,w 1,2,3,4", {"target": "u,w"}, "lacks the network's column 'v'"),
    ],
)
def test_columns_that_do_not_match_are_refused(csv, text, options, cause):
    with pytest.raises(pfp.PfpError, match=cause):
        read(csv(text), regressor(["a", "b"]), **options)


def test_targets_come_in_the_networks_order(csv):
    net, path = regressor(["a", "b"]), csv(FRAME)
    for options in ({"target": "v,u"}, {"target": "5,4"}, {"labels": csv(FRAME[["v", "u"]], "y.csv")}):
        data = read(path, net, **options)
        assert_allclose(data.y, FRAME[["u", "v"]])
        assert data.target_columns == ("u", "v")
    with pytest.raises(pfp.PfpError, match="should have 2"):
        read(path, net, labels=csv(FRAME[["a", "u", "v"]], "y.csv"))


@pytest.mark.parametrize(
    ("header", "row", "ignore"),
    [
        ("0,1,2", "{}", []),
        ("0,1,2,label", "{},1", ["label"]),
        ("0,1,2,label", "{},cat", []),
        ("y,0,1,2", "7,{}", ["y"]),
        ("sample,400,450,500", "s,{}", []),
        ("id,400.5,431,502", "3,{}", []),
        (",0,1,2", "4,{}", []),
        (",400,450,500", "s,{}", []),
        ("age,height,2020", "{}", []),
    ],
)
def test_a_header_with_numbers_is_no_example(csv, header, row, ignore):
    data = read(csv(" ".join([header, *map(row.format, FLOATS.split())])), ignore=ignore)
    assert_allclose(data.x, np.loadtxt(FLOATS.split(), delimiter=","), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "0,1 0.5,0.2 0.1,0.9 0.3,0.3",
        "0,1 1,0 0,1 1,1",
        "0,1,2 5,1,4 2,2,7 3,9,1",
        "0 0.5 0.1 0.3",
        "1,2,3 0.5,0.2,0.4 0.1,0.9,0.2 0.3,0.3,0.8",
        "400,412,500 5,1,4 2,2,7 3,9,1",
        "2019,2020,2021 1500,2500,1700 3000,1000,1200 900,2100,2900",
        "plant,400,450,500 a,0.5,0.2,0.4 b,0.1,0.9,0.2 c,0.3,0.3,0.8",
    ],
)
def test_a_first_row_in_doubt_is_settled_by_the_user_or_the_network(csv, text):
    with pytest.raises(pfp.PfpError, match=r"line 1: .* may name the columns or be an example"):
        read(path := csv(text))
    assert (len(read(path, header=True).x), len(read(path, header=False).x)) == (3, 4)
    names = [name for name in text.split()[0].split(",") if name != "plant"]
    assert_allclose(read(path, regressor(names)).x, pd.read_csv(path)[names], rtol=1e-6)


def test_numbers_as_names_may_come_in_another_order_unless_they_could_be_an_example(csv):
    assert read(csv("1,0 0.5,3 0.25,4"), regressor(["0", "1"])).x.tolist() == [[3, 0.5], [4, 0.25]]
    with pytest.raises(pfp.PfpError, match="may name the columns"):
        read(csv("1,0 0,0 1,1"), regressor(["0", "1"]))


def test_a_row_of_units_may_hold_a_dash(csv):
    assert read(csv("b,a -,cm 1,2 3,4 5,7"), regressor(["a", "b"])).x.tolist() == [[2, 1], [4, 3], [7, 5]]


@pytest.mark.parametrize("text", ["1.5,abc,3 1,2,4 5,6,2", "target,1.5,3 other,1.2,4 other,5.1,6"])
def test_a_word_does_not_cost_a_file_its_first_row(csv, text):
    with pytest.raises(pfp.PfpError, match="line 1"):
        read(csv(text))


@pytest.mark.parametrize(
    "text",
    [FLOATS, "1,2,3 4,5,6 7,8,9 2,1,1", "0,0 0.5,0.1 0.2,0.3 0.4,0.9", "0 1 1 0", "cat,5,3 dog,1,4 cat,2,2 dog,7,1"],
)
def test_a_file_without_a_header_keeps_its_first_row(csv, text):
    assert len(read(csv(text)).x) == len(text.split())


def test_a_long_count_is_a_header_above_whole_numbers_and_may_recur(csv):
    pixels = pd.DataFrame(np.random.default_rng(0).integers(256, size=(60, 16)))
    assert read(csv(pixels.to_csv(index=False) * 2)).x.tolist() == 2 * pixels.to_numpy().tolist()


def test_the_number_of_inputs_settles_the_header_of_their_targets(csv):
    path = csv("x 1 2 3")
    assert read(path, labels=csv("0 0.5 0.1 0.3", "y.csv")).y.tolist() == [0.5, 0.1, 0.3]
    assert read(path, labels=csv("0 0.5 0.1", "y.csv")).y.tolist() == [0, 0.5, 0.1]
    assert read(path, labels=csv(",0 0,1 1,0 2,1", "y.csv")).y.tolist() == [1, 0, 1]


def test_a_file_that_lacks_a_class_is_refused_for_a_network_without_names(tmp_path):
    (tmp_path / "some.csv").write_text("a,kind\n1,lo\n2,mid\n")
    with pytest.raises(pfp.PfpError, match="name 2 classes, but the network has 3"):
        read(tmp_path / "some.csv", pfp.Network([pfp.layers.Dense(np.ones((3, 1)))], (1,)), target="kind")


def test_the_only_label_that_does_not_repeat_may_be_a_heading(tmp_path):
    (tmp_path / "spectra.csv").write_text("400,410,430,species\n" + "401,415,428,a\n399,409,433,b\n" * 2)
    with pytest.raises(pfp.PfpError, match="may name the columns or be an example"):
        read(tmp_path / "spectra.csv", target="-1")
