"""The state of a run as one safetensors file: its arrays, and everything else as JSON in the header."""

import hashlib
import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pfplab.distributions import Distribution
from pfplab.errors import InputError
from pfplab.files.envelope import Arrays, read_envelope, write_envelope
from pfplab.files.paths import open_file, refusing_damage
from pfplab.layers import Layer

FORMAT_VERSION = 2

_HEADER_KEY = "pfplab-training"
_REMEDY = "Name another checkpoint file, or delete this one to start anew."


def write(path: Path, identity: dict[str, Any], state: dict[str, Any], arrays: Arrays) -> None:
    """Write the file atomically. Only a run with the same `identity` may resume from it."""
    write_envelope(path, _HEADER_KEY, FORMAT_VERSION, "run", {"identity": identity, "state": state}, arrays)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any], Arrays]:
    # Opening it first explains a folder, or a file that may not be read.
    with open_file(path), refusing_damage(path, "damaged, or is not the checkpoint of a training run", _REMEDY):
        run, arrays = read_envelope(path, _HEADER_KEY, FORMAT_VERSION, "run")
        return dict(run["identity"]), run["state"], arrays


def has_fixed_defaults(path: Path) -> bool:
    """Whether the file is of version 1, in which the default settings did not depend on the network or the data."""
    return "about_weights" not in _read(path)[0]


def read(path: Path, identity: dict[str, Any]) -> tuple[dict[str, Any], Arrays]:
    """The state and the arrays that `write` was given, if it was given the same `identity`."""
    saved, state, arrays = _read(path)
    saved.setdefault("about_weights", False)
    if changed := [name for name, value in identity.items() if saved.get(name) != value]:
        found = ", ".join(f"{name} ({saved.get(name)!r} then, {identity[name]!r} now)" for name in changed)
        raise InputError(f"{path} belongs to a run that differs in {found}. {_REMEDY}")
    return state, arrays


def fingerprint(*values: Any) -> str:
    """A short digest of layers, distributions and arrays. Checkpoints store it, so it is part of their format."""
    digest = hashlib.sha256()
    for part in _parts(values):
        digest.update(part)
    return digest.hexdigest()[:16]


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, Layer):
        yield type(value).__name__.encode()
        yield from _parts(sorted((name, field) for name, field in vars(value).items() if not name.startswith("_")))
    elif isinstance(value, Distribution):
        yield from _parts(list(value.arrays().values()))
    elif isinstance(value, np.ndarray):
        yield str(value.shape).encode()
        yield value.astype("<f4").tobytes()  # as training sees it
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, numbers.Real | str):  # the text of anything else may hold an address
        yield f"{value};".encode()
