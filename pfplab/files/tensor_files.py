"""Named tensors from a ``.pt``, ``.npz`` or ``.safetensors`` file, told apart by their content."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from pfplab.errors import FormatError
from pfplab.files.inert_pickle import Instance
from pfplab.files.numpy_files import read_member
from pfplab.files.paths import PathLike, as_path, open_file, refusing_damage
from pfplab.files.torch_archive import (
    DAMAGED,
    MAX_BYTES,
    UNREAD_TENSOR,
    from_bfloat16,
    read_torch_archive,
    unpacked_limit,
)

MAX_ENTRIES = 100_000
#: The name under which a state dict keeps the result of a module's ``get_extra_state``.
EXTRA_STATE = "_extra_state"

_MAX_KEY_LENGTH = 600
_SAFETENSORS_CODES = {"BF16": "<u2", "BOOL": "b1"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8) if (kind, size) != ("F", 1)
}


@dataclass(eq=False)
class ExtraState:
    """What a module's ``get_extra_state`` returned. It is one entry, however deeply it is nested."""

    content: Any
    shape = ()


def read_tensors(path: PathLike) -> dict[str, Any]:
    """Every tensor and plain value under a dotted key, such as "optimizer.param_groups.0.ess".

    They come in the order of saving. safetensors keeps none, so its keys are sorted.
    """
    entries = _read(as_path(path))
    return {key: ExtraState(value) if _is_extra_state(key) else value for key, value in entries.items()}


def _is_extra_state(key: str) -> bool:
    return key.rpartition(".")[2] == EXTRA_STATE


def _read(path: Path) -> dict[str, Any]:
    with open_file(path) as stream, refusing_damage(path, DAMAGED):
        start = stream.peek(9)
        if start[8:9] == b"{":
            return _read_safetensors(stream, path)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(stream) as archive:
                if archive.namelist() and all(name.endswith(".npy") for name in archive.namelist()):
                    return _read_npz(archive, path)
        elif not start.startswith(b"\x80"):
            raise FormatError(f"{path} is not a .pt, .npz or .safetensors file: it starts with {start[:8]!r}.")
        return _flattened(read_torch_archive(path))


def _read_safetensors(stream: Any, path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise FormatError(f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for a checkpoint.")
    tensors: dict[str, Any] = {}
    for name, entry in sorted(safetensors.deserialize(stream.read()), key=lambda item: item[0]):
        if entry["dtype"] not in _SAFETENSORS_CODES:
            tensors[name] = Instance(UNREAD_TENSOR)
            continue
        values = np.frombuffer(entry["data"], _SAFETENSORS_CODES[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = from_bfloat16(values) if entry["dtype"] == "BF16" else values
    return tensors


def _read_npz(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    entries, limit = archive.infolist(), unpacked_limit(path)
    if sum(entry.file_size for entry in entries) > limit:
        raise ValueError(f"it unpacks to more than {limit >> 20:,} MiB, the limit for a file of its size")
    keys = [entry.filename.removesuffix(".npy") for entry in entries]
    if len(set(keys)) < len(keys):
        raise ValueError("it holds a key twice")
    return {key: read_member(archive, key, path) for key in keys}


def _flattened(content: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for count, (key, value) in enumerate(_nodes("", content)):
        if count == MAX_ENTRIES or len(key) > _MAX_KEY_LENGTH:  # a pickle may hold itself
            raise ValueError(f"it is nested too deeply, or has more than {MAX_ENTRIES:,} entries")
        if f".{EXTRA_STATE}." not in f".{key}" and (_is_extra_state(key) or not _has_parts(value)):
            if key in leaves and np.ndarray in (type(value), type(leaves[key])):
                raise ValueError(f"it holds {key!r} twice")
            leaves[key] = value
    return leaves


def _has_parts(value: Any) -> bool:
    """A list of plain numbers, such as a history of losses, is one entry."""
    if isinstance(value, list | tuple):
        return not (value and all(isinstance(entry, int | float) for entry in value))
    return isinstance(value, dict)


def _nodes(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield key, value
    if _has_parts(value):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nodes(f"{key}.{name}" if key else str(name), child)
