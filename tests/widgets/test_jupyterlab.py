"""The explorer as a user meets it: in the real JupyterLab, in a real browser."""

import io
import os

import numpy as np
import pytest
from PIL import Image

from scripts import drive_lab


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("L"))


@pytest.mark.skipif(not (drive_lab.find_chromium() or os.environ.get("CI")), reason="needs chromium on PATH")
def test_dragging_a_slider_of_the_explorer_changes_the_plot():
    with drive_lab.running_cell(drive_lab.EXPLORER) as output:
        upright = drive_lab.wait_for_picture(output)
        angle = drive_lab.drag_slider(output, "Rotation", to=0.75)
        rotated = drive_lab.wait_for_picture(output, unlike=upright)
    assert float(angle) == pytest.approx(90, abs=10)
    # The picture also prints timings, which differ at every drawing but cover far fewer pixels.
    assert np.mean(pixels(upright) != pixels(rotated)) > 0.03
