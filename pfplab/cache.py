"""Where pfplab keeps files between runs, and how it writes them."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from pfplab.errors import UnavailableError


def cache_dir(section: str) -> Path:
    """The cache's folder for `section`, which may not exist yet. ``PFPLAB_CACHE`` moves the cache."""
    root = os.environ.get("PFPLAB_CACHE") or platformdirs.user_cache_dir("pfplab")
    return Path(root).expanduser() / section


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    target = Path(path).expanduser().resolve()
    temporary = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise UnavailableError(f"Cannot write {target}: it is a folder or a device. Name a file.")
        if target.parent.is_file():
            raise UnavailableError(f"Cannot write {target}: {target.parent} is a file. Name a folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)  # a private file stays private
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UnavailableError(f"Cannot write {target}: {error.strerror or error}.") from error
