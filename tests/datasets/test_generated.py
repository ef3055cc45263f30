import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import pfplab as pfp
from tests.support import assert_is_average


def test_noise_has_the_asked_deviation_and_one_pattern():
    x = np.full(20_000, 0.5)
    noise = pfp.datasets.add_noise(x, 0.2, seed=1) - x
    assert_is_average(0.0, noise)
    assert_is_average(0.04, noise**2)
    assert_allclose(pfp.datasets.add_noise(x, 0.4, seed=1) - x, 2 * noise, atol=1e-7)
    clipped = pfp.datasets.add_noise(x, 1, clip=(0, 1))
    assert (clipped.min(), clipped.max()) == (0, 1)


def test_a_blend_mixes_two_classes_and_labels_them_by_their_share():
    y = np.arange(6000) % 3
    x, labels = pfp.datasets.blend(np.eye(3)[y], y, weight=0.3)
    assert_allclose(np.sort(x), np.broadcast_to([0, 0.3, 0.7], x.shape))
    assert_array_equal(x.argmax(axis=1), y)
    assert (x[np.arange(len(y)), labels] > 0).all()
    assert_is_average(0.3, (labels != y) * 1.0)


def test_the_sine_has_a_gap_in_its_training_inputs():
    train = np.sort(pfp.datasets.load("sine", "train")[0][:, 0])
    assert np.diff(train).max() > 0.1 * np.ptp(train)


@pytest.mark.parametrize(("suffix", "divisor"), [("npy", 1), ("idx", 255)])
def test_arrays_of_bytes_are_read_with_their_labels(tmp_path, suffix, divisor):
    pixels, labels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) * 10, np.array([1, 0], np.uint8)
    for name, array in (("x", pixels), ("y", labels)):
        with (tmp_path / f"{name}.{suffix}").open("wb") as file:
            if suffix == "npy":
                np.save(file, array)
            else:
                file.write(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())
    data = pfp.datasets.read(tmp_path / f"x.{suffix}", (1, 3, 4), labels=tmp_path / f"y.{suffix}")
    assert_allclose(data.x, pixels[:, None] / divisor, rtol=1e-6)
    assert_array_equal(data.y, labels)


def test_a_photo_is_turned_as_its_camera_says(tmp_path):
    upright, exif = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20, Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.png", exif=exif)
    assert_allclose(pfp.datasets.read(tmp_path / "photo.png", (1, 3, 4)).x[0, 0], upright / 255, rtol=1e-6)
