"""Writing an export's folder without touching what somebody else put there."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from pfplab.errors import InputError, UnavailableError
from pfplab.files.cache import staging_folder

FORMAT, VERSION = "pfplab-export", 1
MANIFEST = "model.json"
_BUILT = ("selftest", "bench", "libpfp_model.so")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_folder(folder: Path, contents: dict[str, bytes], description: dict[str, Any]) -> None:
    """Write `contents` and the manifest, all or none. Only the unedited files of an earlier export are replaced."""
    digests = {name: digest(content) for name, content in contents.items()}
    manifest = {"format": FORMAT, "version": VERSION, **description, "files": digests}
    files = contents | {MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}
    try:
        old = _replaceable(folder, digests)
        with staging_folder(folder) as staging:
            for name, content in files.items():
                with (staging / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                if name in old:
                    shutil.copymode(folder / name, staging / name)  # a private file stays private
            # All old files leave before a new one arrives, so not even a killed process leaves a mixture.
            leaving = [(folder / name, staging / f"old-{name}") for name in sorted(old, key=_arrival, reverse=True)]
            _move_all(leaving + [(staging / name, folder / name) for name in sorted(files, key=_arrival)])
    except OSError as error:
        raise UnavailableError(f"Cannot write to {folder}: {error.strerror or error}. Name another folder.") from error


def _replaceable(folder: Path, digests: dict[str, str]) -> list[str]:
    """The files that exports and their builds wrote. Any other in the way of the new `digests` is refused."""
    earlier = _earlier_files(folder)
    present = [name for name in digests | earlier if Path(name).name == name and os.path.lexists(folder / name)]
    ours = [name for name in present if _is_unedited(folder / name, (digests.get(name), earlier.get(name)))]
    derived = [name for name in (MANIFEST, *_BUILT) if os.path.lexists(folder / name)]
    foreign = [name for name in present if name in digests and name not in ours]
    if not earlier:  # make would overwrite the programs
        foreign += derived
    if foreign:
        raise InputError(
            f"{folder} has files that an export did not write, or that were changed since: {', '.join(foreign)}. "
            "Move them, or name another folder."
        )
    return ours + [name for name in derived if (folder / name).is_file()]


def _arrival(name: str) -> int:
    """The manifest comes first, as it tells which files are an export's. Only a whole export can be built or run."""
    return {MANIFEST: 0, "Makefile": 2, **dict.fromkeys(_BUILT, 3)}.get(name, 1)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename each file, or after an error or an interrupt put all back."""
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.replace(source)
        raise


def _earlier_files(folder: Path) -> dict[str, str]:
    """The digest of each file of the export that is in `folder`, if there is one."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else {}
        return dict(manifest["files"]) if manifest["format"] == FORMAT else {}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}


def _is_unedited(path: Path, known: tuple[str | None, ...]) -> bool:
    return path.is_file() and not path.is_symlink() and digest(path.read_bytes()) in known
