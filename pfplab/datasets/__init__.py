"""Data sets: bundled samples, downloads, generated sets, and your own files."""

import numpy as np

from pfplab.checks import as_choice, as_int
from pfplab.datasets.ambiguous import load_ambiguous, load_dirty
from pfplab.datasets.images import load_images
from pfplab.datasets.photos import fit_picture
from pfplab.datasets.reading import read
from pfplab.datasets.regression import UCI_SETS, load_sine, load_uci
from pfplab.datasets.shifts import add_noise, blend, rotate
from pfplab.datasets.sources import Data
from pfplab.errors import InputError
from pfplab.network.scale import ScaleWarning

__all__ = ["Data", "ScaleWarning", "add_noise", "blend", "fit_picture", "load", "names", "read", "rotate"]

SPLITS = {
    "mnist": ("sample", "train", "test", "train-sample"),
    **dict.fromkeys(("fashion-mnist", "blended-mnist"), ("sample", "train", "test")),
    "notmnist": ("test",),
    **dict.fromkeys(("ambiguous-mnist", "dirty-mnist", "cifar10", "svhn", "sine", *UCI_SETS), ("train", "test")),
}


def names() -> tuple[str, ...]:
    """The names that `load` takes."""
    return tuple(SPLITS)


def load(name: str, split: str = "sample", *, fold: int = 0, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Load a data set.

    Parameters
    ----------
    name : str
        Images: "mnist", "fashion-mnist", "notmnist", "ambiguous-mnist", "dirty-mnist", "blended-mnist",
        and in colour "cifar10" and "svhn".
        Regression: "sine", and from UCI "concrete", "energy", "kin8nm", "power", "wine", "yacht".
    split : {"sample", "train", "test", "train-sample"}
        "sample" is the first 2,000 test images of MNIST and Fashion-MNIST, and "train-sample" the first 1,000
        training images of MNIST. Both are bundled. Other files come from the folder in ``PFPLAB_DATA`` or are
        downloaded once; a sample never stands in for them.
    fold : int
        Which of the 20 standard splits of a UCI set, from 0.
    seed : int
        Decides the sine, the blends, and the noise on Ambiguous-MNIST and Dirty-MNIST.

    Returns
    -------
    x : ndarray of float32
        Images of shape (n, 1, 28, 28) or (n, 3, 32, 32) with pixels from 0 to 1, or features of shape (n, d).
        Not standardised.
    y : ndarray of shape (n,)
        Labels as int64, or targets as float32.
    """
    name, seed = as_choice(name, names(), "The data set"), as_int(seed, "seed", minimum=0)
    split = as_choice(split, SPLITS[name], f"The split of {name}")
    if name in UCI_SETS:
        return load_uci(name, split, fold)
    if as_int(fold, "fold", minimum=0):
        raise InputError(f"Only the UCI sets have folds, and {name} is not one. Leave out fold.")
    match name:
        case "sine":
            return load_sine(split, seed)
        case "ambiguous-mnist":
            return load_ambiguous(split, seed)
        case "dirty-mnist":
            return load_dirty(split, seed)
        case "blended-mnist":
            return blend(*load_images("mnist", split), seed=seed)
    return load_images(name, split)
