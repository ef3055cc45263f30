import numpy as np
import pytest
from PIL import Image

import pfplab as pfp
from pfplab.datasets import ScaleWarning, read
from pfplab.network.scale import scale_problem


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["a,b\n1.5,2\n1300,-4\n", "Größen\r\n\r\na;b\r\n1,5;2\r\n;\r\n1.300,0;-4\r\n", "1.5  2\n 1300 -4"]
)
def test_tables(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "t.csv").x.tolist() == [[1.5, 2], [1300, -4]]


@pytest.mark.parametrize("label", ["½", "Größe", "1’000 €", "ÄÖÜ", "猫"])
@pytest.mark.parametrize("ending", ["", "\r\n", "\r\n\x1a"])
def test_short_tables_keep_their_text_in_every_encoding(tmp_path, label, ending):
    text = f"-0.67;-7.17;{label}{ending}"
    contents = [(mark + text).encode(name) for mark in ("", "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be")]
    for content in contents + ([] if label == "猫" else [text.encode("cp1252")]):
        (tmp_path / "t.csv").write_bytes(content)
        assert read(tmp_path / "t.csv", target="-1").classes == (label,)


@pytest.mark.parametrize("content", ["1,Müller\n2,Düse\n".encode("cp850"), bytes(range(1, 256)), b"\xff\xfe1\0,\x002"])
def test_another_encoding_is_refused_and_not_guessed(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(pfp.PfpError, match="as CSV in UTF-8"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(("text", "cause"), [("a;b\n1,234;2", "may be"), ("a,b\n1,NA\n3,4\n5,6", "line 2.*missing")])
def test_doubtful_tables(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(pfp.PfpError, match=cause):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "rows",
    [
        "good,9,8 average,5,4 poor,1,2 average,6,5 good,8,8",
        "poor,1,1 average,2,2 good,3,3",
        "good,9,9 poor,1,1 average,5,5",
        "average,5,4 good,9,9 good,8,7",
        "poor,1,2 good,9,8 average,4,7",
        "good,3,3 poor,1,1 average,2,2 good,4,3 poor,1,2 average,3,1 average,2,3",
        "partial,0,0,1 none,0,0,2 total,0,0,9",
    ],
)
def test_a_label_such_as_average_is_a_class(tmp_path, rows):
    cells = [row.split(",") for row in rows.split()]
    (tmp_path / "t.csv").write_text(rows.replace(" ", "\n"))
    data = read(tmp_path / "t.csv", target="1")
    assert [data.classes[label] for label in data.y] == [row[0] for row in cells]
    assert data.x.tolist() == [[float(cell) for cell in row[1:]] for row in cells]
    assert any("is read as an example" in note for note in data.notes) == (rows.count("average") < 2)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a;1;2 b;2;7 c;4;1 Total;7;10", 5),
        ("a;1;2 b;2;7 c;4;1 Average;2.33;3.33", 5),
        ("a;1,5;2 b;2;7 c;4;1 mean;2,5;3,3", 5),
        ("good;1;2 average;2;7 poor;4;1 average;3;3 Total;10;13", 6),
        ("a;1;2 b;2;7 c;4;1 Total;7;10 Average;2.3;3.3", 5),
        ("Total;7;10 a;1;2 b;2;7 c;4;1", 2),
        ("a;1;2 b;2;7 Subtotal;3;9 c;4;1 d;1;1 Subtotal;5;2 e;1;1", 4),
        ("1;1;2 2;2;7 3;4;1 Total;70;100", 5),
    ],
)
def test_a_row_that_summarises_others_is_refused(tmp_path, rows, line):
    (tmp_path / "t.csv").write_text("id;p;q\n" + rows.replace(" ", "\n"))
    with pytest.raises(pfp.PfpError, match=f"line {line}: .* row of totals"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.tif", np.int32, 255),
        ("a.tif", np.int32, 65535),
        ("a.tif", np.float32, 255),
        ("a.tif", np.uint16, 1023),
        ("a.png", np.uint16, 255),
        ("a.png", np.uint16, 4095),
        ("a.png", np.uint16, 65535),
    ],
)
def test_deep_images_give_the_picture_and_name_its_scale(tmp_path, name, dtype, white):
    digit = pfp.datasets.load("mnist")[0][0, 0]
    for prefix, brightness in (("bright", 1), ("dim", 0.2)):
        Image.fromarray(np.round(brightness * white * digit).astype(dtype)).save(tmp_path / f"{prefix}-{name}")
    data = read(tmp_path)
    np.testing.assert_allclose(data.x[:, 0], [digit, 0.2 * digit], atol=0.51 / white)
    assert data.x.dtype == np.float32 and len(data.notes) == 1 and f"Divided by {white}," in data.notes[0]


@pytest.mark.parametrize("white", [255, 256, 1000, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P5"])
def test_a_pgm_is_scaled_by_the_white_that_it_states(tmp_path, magic, white):
    pixels = np.array([0, 3, 200], "u1" if white == 255 else ">u2")
    content = pixels.tobytes() if magic == "P5" else b"0 3 200\n"
    (tmp_path / "a.pgm").write_bytes(f"{magic} 3 1 {white}\n".encode() + content)
    data = read(tmp_path / "a.pgm")
    np.testing.assert_allclose(data.x.ravel(), pixels / white, atol=0.51 / 65535)
    assert not any("Divided" in note for note in data.notes)


def test_an_image_of_doubtful_scale_is_noted_or_refused(tmp_path):
    for name, value in (("full.png", 65535), ("twelve-bits.png", 4095)):
        Image.fromarray(np.full((2, 2), value, np.uint16)).save(tmp_path / name)
    assert "no pixel above 1/16 of white: twelve-bits.png." in read(tmp_path).notes[1]
    Image.fromarray(np.float32([[0, 0.75]])).save(tmp_path / "a.tif")
    assert read(tmp_path / "a.tif").x.ravel().tolist() == [0, 0.75] and not read(tmp_path / "a.tif").notes
    for pixels in (np.float32([[0, 1.5]]), np.float32([[0, np.nan]]), np.int32([[-1, 9]]), np.int32([[0, 70000]])):
        Image.fromarray(pixels).save(tmp_path / "a.tif")
        with pytest.raises(pfp.PfpError, match="black and white are unknown"):
            read(tmp_path / "a.tif")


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


@pytest.mark.parametrize(("ink", "paper"), [("#212121", "white"), ("black", "white"), ("#e0e0e0", "black")])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_stands_out_from_a_transparent_background(tmp_path, ink, paper, mode):
    drawing = Image.new("RGBA", (3, 1), ink)
    drawing.putalpha(Image.fromarray(np.uint8([[0, 128, 255]])))
    drawing.convert(mode).save(tmp_path / "a.png")
    expected = Image.alpha_composite(Image.new("RGBA", (3, 1), paper), drawing).convert("L")
    np.testing.assert_allclose(255 * read(tmp_path / "a.png").x[0, 0], expected, atol=0.51)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("u2", 4095), ("f4", 1)])
def test_a_deep_tiff_with_white_at_zero_equals_its_8_bit_file(tmp_path, dtype, white):
    pixels = np.uint8([[0, 51, 204]])
    Image.fromarray(pixels).save(tmp_path / "8.tif", tiffinfo={262: 0})  # Pillow inverts these as it writes
    Image.fromarray(((255 - pixels) / 255 * white).round(3).astype(dtype)).save(tmp_path / "16.tif", tiffinfo={262: 0})
    np.testing.assert_allclose(read(tmp_path).x[:, 0], [pixels / 255] * 2, atol=1e-6)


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
