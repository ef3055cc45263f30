"""Read a file that the browser sent."""

import tempfile
from pathlib import Path, PurePath

import numpy as np

from pfplab import datasets
from pfplab.errors import InputError, PfpError
from pfplab.files import pictures
from pfplab.widgets.explorer.inputs import Inputs, find_columns

#: A photo is kept at this size, or at twice the network's, so that it can be cropped and is still quick to fit.
_LONGEST_SIDE = 448
_ARRAYS = "NumPy (.npy, .npz), CSV and idx files"


def longest_side(inputs: Inputs) -> int:
    return max(_LONGEST_SIDE, 2 * max(inputs.picture_shape or (0,)))


def read_upload(name: str, content: bytes, inputs: Inputs) -> tuple[np.ndarray, bool, tuple[str, ...]]:
    """The file's examples, whether they are one photo that has yet to be fitted, and notes on how they were read."""
    suffix = PurePath(name).suffix.lower()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload" + (suffix if suffix[1:].isalnum() else ""))
        path.write_bytes(content)
        try:
            if suffix in pictures.SUFFIXES and inputs.takes_photos:
                return _read_photo(path, longest_side(inputs))[None], True, ()
            x, notes = _read_examples(path, inputs)
            return x, False, notes
        except PfpError as error:
            cause = str(error).replace(str(path), name)
    if content[4:8] == b"ftyp":  # the start of HEIC and AVIF, which `read` takes for an idx file
        cause = f"{name} is in a format that this browser cannot open, such as HEIC. Save it as JPEG."
    accepted = f"pictures ({' '.join(pictures.SUFFIXES)}), and " * inputs.takes_photos + _ARRAYS
    raise InputError(
        f"{cause} The explorer takes {accepted} of examples of shape {inputs.shape}. "
        "For a file that needs options, give explore the result of pfp.datasets.read."
    )


def _read_examples(path: Path, inputs: Inputs) -> tuple[np.ndarray, tuple[str, ...]]:
    if inputs.net.feature_names:
        data = datasets.read(path, inputs.net, labels=False, resize=True)
        return data.x, data.notes
    if inputs.first.columns:
        table = datasets.read(path, labels=False)
        if (order := find_columns(inputs.first.columns, table.columns, str(path))) is not None:
            notes = *table.notes[:-1], "The inputs are the columns of the first batch, found by their names."
            return table.x[:, order].reshape(-1, *inputs.shape), notes  # the last note gave the file's order
    data = datasets.read(path, inputs.picture_shape or inputs.shape, labels=False, resize=True)
    return (inputs.from_pictures(data.x)[0] if inputs.picture_shape else data.x), data.notes


def _read_photo(path: Path, side: int) -> np.ndarray:
    pixels, has_no_white = pictures.read_picture(path)
    if has_no_white:
        pixels = datasets.read(path).x[0]
    scale = side / max(pixels.shape)
    return pixels if scale >= 1 else pictures.resized(pixels, *(int(np.ceil(n * scale)) for n in pixels.shape[1:]))
