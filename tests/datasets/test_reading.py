import numpy as np
import pytest
from PIL import Image

import pfplab as pfp
from pfplab.datasets import ScaleWarning, read
from pfplab.datasets.scale import scale_problem


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["a,b\n1.5,2\n1300,-4\n", "Größen\r\n\r\na;b\r\n1,5;2\r\n;\r\n1.300,0;-4\r\n", "1.5  2\n 1300 -4"]
)
def test_tables(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "t.csv").x.tolist() == [[1.5, 2], [1300, -4]]


@pytest.mark.parametrize(("text", "cause"), [("a;b\n1,234;2", "may be"), ("a,b\n1,NA\n3,4\n5,6", "line 2.*missing")])
def test_doubtful_tables(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(pfp.PfpError, match=cause):
        read(tmp_path / "t.csv")


def test_images(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    Image.fromarray(np.full((2, 2), 13107, np.uint16)).save(tmp_path / "7/2.png")
    Image.new("RGBA", (4, 4), (255, 255, 255, 102)).save(tmp_path / "7/10.png")
    with pytest.raises(pfp.PfpError, match="resize=True"):
        read(tmp_path, (1, 2, 2))
    data = read(tmp_path, (1, 2, 2), resize=True)
    assert data.x[:, 0, 0, 0] == pytest.approx([0.2, 0.4])
    assert data.y.tolist() == [7, 7]


def test_scale():
    net, x = pfp.load("mlp"), pfp.datasets.load("mnist")[0]
    garments = pfp.datasets.load("fashion-mnist")[0]
    assert not any(scale_problem(model, each[None]) for model in (net, pfp.load("resnet")) for each in [*x, *garments])
    for wrong, cause in ((x[:9] * 255, "by 255"), ((x[:9] - 0.1307) / 0.3081, "standardised already")):
        with pytest.warns(ScaleWarning, match=cause):
            pfp.propagate(net, wrong)


def test_a_uci_fold_holds_every_row_once(shared_data, monkeypatch):
    monkeypatch.setenv("PFPLAB_DATA", str(shared_data))
    train, test = (pfp.datasets.load("yacht", split, fold=19)[1] for split in ("train", "test"))
    assert len(test) == 31
    assert sorted([*train, *test]) == sorted(np.loadtxt(shared_data / "uci/yacht/data.txt", np.float32)[:, -1])


def test_rotation_is_anticlockwise():
    x = pfp.datasets.load("mnist")[0][:2]
    np.testing.assert_allclose(pfp.datasets.rotate(x, 90), np.rot90(x, axes=(2, 3)), atol=1e-6)


def test_a_column_of_remarks_is_left_out_with_a_note(tmp_path):
    (tmp_path / "t.csv").write_text("name,a,remarks\nx,1,checked\ny,2,new\n")
    data = read(tmp_path / "t.csv")
    assert (data.x.tolist(), data.names) == ([[1], [2]], ("x", "y"))
    assert "'remarks'" in " ".join(data.notes)


def test_one_column_with_decimal_commas_gets_its_remedy(tmp_path):
    (path := tmp_path / "x.csv").write_text("1,5\n-2,5\n3,25\n")
    with pytest.raises(pfp.PfpError, match="one column with decimal commas"):
        pfp.datasets.read(path, (1,))
    assert pfp.datasets.read(path, (1,), decimal=",").x.tolist() == [[1.5], [-2.5], [3.25]]
