import unicodedata

import numpy as np
import pytest
from PIL import Image

import pfplab as pfp
from pfplab.datasets import read
from tests.support import random_dense

DECOMPOSED = unicodedata.normalize("NFD", "café")


def classifier(count, names=None):
    return pfp.Network([random_dense(np.random.default_rng(0), 1, count)], (1,)).with_names(classes=names)


def stored(folder, kind, labels):
    """The arguments of `read` for one input each with these labels."""
    x = np.arange(len(labels))[:, None] + 0.5
    np.savez(path := folder / "x.npz", x=x, **({"y": labels} if kind == "npz" else {}))
    match kind:
        case "npy":
            np.save(folder / "y.npy", labels)
        case "idx":
            (folder / "y.idx").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, len(labels), *map(int, labels)]))
        case "csv":
            (folder / "y.csv").write_text("\n".join(map(str, labels)), "utf-8")
        case "column":
            (path := folder / "x.csv").write_text("x,y\n" + "\n".join(f"0.5,{label}" for label in labels), "utf-8")
            return {"path": path, "target": "y"}
        case "folders":
            for position, label in enumerate(labels):
                (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
                Image.new("L", (1, 1), position).save(folder / "images" / str(label) / f"{position}.png")
            return {"path": folder / "images"}
    return {"path": path, "labels": None if kind == "npz" else folder / f"y.{kind}"}


def labels_of(data):
    return data.y[np.argsort(data.x.ravel(), kind="stable")].tolist()


@pytest.mark.parametrize("dtype", [int, np.float32, str])
@pytest.mark.parametrize("kind", ["npy", "npz", "idx", "csv", "column", "folders"])
def test_numbers_are_matched_to_classes_that_are_named_by_numbers(tmp_path, kind, dtype):
    source = stored(tmp_path, kind, np.array([2, 1, 2]).astype(dtype))
    assert labels_of(read(**source, classes=[1, 2, 3])) == [1, 0, 1]
    assert labels_of(read(**source, shape=classifier(3, [2.0, 7.0, 1.0]))) == [0, 2, 0]
    assert labels_of(read(**source, shape=classifier(3, ["cat", "dog", "eel"]))) == [2, 1, 2]
    for classes in (["1", "3", "5"], ["cat", "dog"]):
        with pytest.raises(pfp.PfpError, match="not among the classes: '2"):
            read(**source, classes=classes)


@pytest.mark.parametrize(
    ("kind", "labels", "classes"),
    [
        ("column", ["1", "-1"], ["-1", "1"]),
        ("column", ["3+", "1"], ["1", "3+"]),
        ("column", ["1.10", "1.1"], ["1.1", "1.10"]),
        ("npy", np.float32([0.3, 0.1]), ["0.1", "0.3"]),
        ("npy", [False, True], ["True", "False"]),
        ("npy", [True, False], ["no", "yes"]),
        ("npy", [1, 0], ["0", "other"]),
    ],
)
def test_other_spellings_of_two_classes(tmp_path, kind, labels, classes):
    assert read(**stored(tmp_path, kind, labels), shape=classifier(2, classes)).y.tolist() == [1, 0]


@pytest.mark.parametrize("kind", ["npy", "csv", "column", "folders"])
def test_accents_have_one_spelling_and_case_is_asked_about(tmp_path, kind):
    source = stored(tmp_path, kind, ["café", DECOMPOSED, "tea"])
    assert (read(**source).classes, labels_of(read(**source))) == (("café", "tea"), [0, 0, 1])
    assert labels_of(read(**source, classes=["tea", DECOMPOSED])) == [1, 1, 0]
    (tmp_path / "more").mkdir()
    source = stored(tmp_path / "more", kind, ["café", DECOMPOSED, "CAFÉ"])
    with pytest.raises(pfp.PfpError, match="'CAFÉ' and 'café', which differ only in case"):
        read(**source)
    assert labels_of(read(**source, classes=["CAFÉ", "café"])) == [1, 1, 0]


def test_numbered_folders_follow_the_names_of_the_classes(tmp_path):
    source, as_text = stored(tmp_path, "folders", range(11)), sorted(map(str, range(11)))
    assert labels_of(read(**source, shape=classifier(11, as_text))) == [0, 1, *range(3, 11), 2]
    assert labels_of(read(**source, classes=range(11))) == list(range(11))
    for net in (None, classifier(11)):
        with pytest.raises(pfp.PfpError, match=r"numeric \(0, 1, 2, .*torchvision.*\(0, 1, 10, 2, "):
            read(**source, shape=net)
    assert read(**source, labels=False).y is None


def test_numbered_folders_are_refused_only_where_the_orders_differ(tmp_path):
    source = stored(tmp_path, "folders", [1, 3])
    data = read(**source, shape=classifier(10))
    assert data.y.tolist() == [1, 3] and "labels 1, 3, where torchvision's" in data.notes[-1]
    with pytest.raises(pfp.PfpError, match="two orders"):
        read(**source, shape=classifier(12))
    (tmp_path / "padded").mkdir()
    source = stored(tmp_path / "padded", "folders", [f"{k:02}" for k in range(11)])
    assert labels_of(read(**source, shape=classifier(11))) == list(range(11))


def test_classes_may_rename_those_of_a_network_but_not_reorder_them(tmp_path):
    source = stored(tmp_path, "npy", ["Hund", "Katze"])
    assert read(**source, shape=classifier(2, ["cat", "dog"]), classes=["Katze", "Hund"]).y.tolist() == [1, 0]
    with pytest.raises(pfp.PfpError, match="contradicts"):
        read(**source, shape=classifier(2, ["Katze", "Hund"]), classes=["Hund", "Katze"])
    source = stored(tmp_path, "npy", [0, 1])
    assert read(**source, shape=classifier(2, [1, 2]), classes=[0, 1]).y.tolist() == [0, 1]
