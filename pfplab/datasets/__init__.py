"""Data sets: small bundled samples, and the full sets by download."""

import numpy as np

from pfplab.checks import as_choice
from pfplab.datasets.images import IMAGE_SETS, SPLITS, load_images

__all__ = ["load", "names"]


def names() -> tuple[str, ...]:
    """The names that `load` takes."""
    return tuple(IMAGE_SETS)


def load(name: str, split: str = "sample") -> tuple[np.ndarray, np.ndarray]:
    """Load a data set.

    Parameters
    ----------
    name : {"mnist", "fashion-mnist"}
    split : {"sample", "train", "test"}
        "sample" is the first 2,000 test images, and is bundled. The other two come from the folder in
        ``PFPLAB_DATA`` or are downloaded once; the sample never stands in for them.

    Returns
    -------
    x : ndarray of float32, shape (n, 1, 28, 28)
        Pixels from 0 to 1, not standardised.
    y : ndarray of int64, shape (n,)
    """
    return load_images(as_choice(name, names(), "The data set"), as_choice(split, SPLITS, "The split"))
