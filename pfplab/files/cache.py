"""Where pfplab keeps files between runs, and how it writes them."""

import functools
import hashlib
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from pfplab.errors import UnavailableError

# A temporary file names its writer, by machine and process, so that a later write can tell that it was killed.
_TEMPORARY = re.compile(r"\.pfplab-(?P<machine>[0-9a-f]{8})-(?P<process>[0-9]{1,9})-[0-9a-f]{16}(\..*)?")
_ABANDONED_SECONDS = 24 * 3600


def cache_dir(section: str) -> Path:
    """The cache's folder for `section`, which may not exist yet. ``PFPLAB_CACHE`` moves the cache."""
    root = os.environ.get("PFPLAB_CACHE") or platformdirs.user_cache_dir("pfplab")
    return Path(root).expanduser() / section


@functools.cache
def source_digest(*folders: str) -> str:
    """Changes with the Python files in these folders of the package, so that a key with it outdates their results."""
    package = Path(__file__).parents[1]
    sources = sorted(source for folder in folders for source in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    The temporary files that killed writers have left in the same folder are removed.
    """
    target = Path(path).expanduser().resolve()
    temporary = target.parent / (_temporary_name() + target.suffix)
    try:
        if target.exists() and not target.is_file():
            raise UnavailableError(f"Cannot write {target}: it is a folder or a device. Name a file.")
        if target.parent.is_file():
            raise UnavailableError(f"Cannot write {target}: {target.parent} is a file. Name a folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        try:
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)  # a private file stays private
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UnavailableError(f"Cannot write {target}: {error.strerror or error}.") from error


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder in `parent`, on the same disk for renaming. A later write removes an abandoned one."""
    staging = parent / _temporary_name()
    _remove_abandoned(parent)
    try:
        staging.mkdir(parents=True)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _temporary_name() -> str:
    return f".pfplab-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[-16:]}"


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _remove_abandoned(folder: Path) -> None:
    """Remove temporary files whose writer has ended, and old ones: their writer may be on another machine."""
    with suppress(OSError):  # a folder may allow writing but not listing
        for match in filter(None, map(_TEMPORARY.fullmatch, os.listdir(folder))):  # noqa: PTH208 (no Path for each file)
            with suppress(OSError):  # it was just renamed, or is another user's
                path = folder / match[0]
                has_ended = match["machine"] == _machine() and not _is_running(int(match["process"]))
                if has_ended or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _is_running(process: int) -> bool:
    import psutil

    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
