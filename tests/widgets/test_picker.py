import numpy as np
import pytest

import pfplab as pfp
from pfplab.layers import Dense, Flatten

RNG = np.random.default_rng(0)
WEIGHT = pfp.Gaussian(RNG.normal(size=(3, 12)), 0.2)
IMAGES = {"many": RNG.random((9, 3, 2, 2)), "few": RNG.random((2, 3, 2, 2))}
NET = pfp.Network([Flatten(), Dense(WEIGHT)], (3, 2, 2))


def assert_shows(widget, image):
    picture, _, bars = widget.figure.axes
    np.testing.assert_allclose(picture.images[0].get_array(), image.transpose(1, 2, 0))
    for drawn, logits in zip(bars.containers, [pfp.propagate(NET, image), pfp.sample(NET, image, 50, 7)], strict=True):
        np.testing.assert_allclose(drawn.datavalues, pfp.predict(logits).probs[0], atol=1e-4)


def test_the_picture_follows_the_controls():
    widget = pfp.widgets.pick_image(NET, IMAGES, n=50, seed=7)
    widget.controls["index"].value = 8
    assert_shows(widget, IMAGES["many"][8])
    widget.controls["data"].value = "few"  # which has no image 8
    assert widget.controls["index"].max == 1
    assert_shows(widget, IMAGES["few"][1])


def test_one_image_needs_no_name_or_batch_axis():
    assert_shows(pfp.widgets.pick_image(NET, IMAGES["few"][0], n=50, seed=7), IMAGES["few"][0])


@pytest.mark.parametrize(
    ("net", "images", "message"),
    [
        (NET, {}, "empty"),
        (NET, [], "at least one image"),
        (NET, np.zeros((4, 5)), "shape"),
        (pfp.Network([Dense(WEIGHT)], (12,)), np.zeros((4, 12)), "from images to logits"),
    ],
)
def test_bad_input_is_refused(net, images, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.widgets.pick_image(net, images)
