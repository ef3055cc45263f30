"""Files too large to bundle: from the folder in ``PFPLAB_DATA``, from the cache, or by checksummed download."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from pfplab.errors import FormatError, PfpError, UnavailableError
from pfplab.files.cache import atomic_write, cache_dir
from pfplab.files.paths import as_path, open_content, open_file, read_up_to
from pfplab.results.progress import progress_bar

_TIMEOUT_SECONDS = (5, 30)  # to connect, and for each block after that


@dataclass(frozen=True)
class Download:
    """A published file, kept locally as ``folder/name``.

    `checksum` and `size`, which may be an upper bound, describe the content once any gzip is undone, because
    mirrors recompress. With `as_stored` they describe the file itself, for an archive whose content has no known sum.
    """

    folder: str
    name: str
    base_url: str
    size: int
    checksum: str
    algorithm: str = "sha256"
    as_stored: bool = False

    @property
    def url(self) -> str:
        return f"{self.base_url}/{self.name}"

    def matches(self, path: Path) -> bool:
        """Whether `path` holds the published content."""
        try:
            with (open_file if self.as_stored else open_content)(path) as stream:
                content = read_up_to(stream, self.size + 1)
            return hashlib.new(self.algorithm, content, usedforsecurity=False).hexdigest() == self.checksum
        except FormatError:
            return False


def fetch(*files: Download) -> list[Path]:
    """A verified local path for each of `files`. What is missing, or damaged in the cache, is downloaded."""
    found = {file: _provided(file) or _cached(file) for file in files}
    missing = [file for file in files if found[file] is None]
    for position, file in enumerate(missing):
        try:
            _download(file)
        except PfpError as error:
            raise type(error)(f"{error}\n{_manual_steps(missing[position:])}") from error
    return [found[file] or _cache_path(file) for file in files]


def is_on_disk(*files: Download) -> bool:
    """Whether `fetch` would find all of `files` without a download."""
    return all(_provided(file) or _cached(file) for file in files)


def _data_folder() -> Path | None:
    folder = os.environ.get("PFPLAB_DATA")
    return as_path(folder) if folder else None


def _cache_path(file: Download) -> Path:
    return cache_dir("data") / file.folder / file.name


def _provided(file: Download) -> Path | None:
    """The copy in ``PFPLAB_DATA``, if any. One with a wrong checksum is an error, and is not replaced."""
    folder = _data_folder()
    if folder is None:
        return None
    for name in (file.name,) if file.as_stored else (file.name, file.name.removesuffix(".gz")):
        path = folder / file.folder / name
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a folder that cannot be entered)
            if not file.matches(path):
                raise FormatError(
                    f"{path} does not have the published checksum: it is truncated, damaged or another file. "
                    f"Replace it with {file.url}, or remove it."
                )
            return path
    return None


def _cached(file: Download) -> Path | None:
    path = _cache_path(file)
    try:
        return path if file.matches(path) else None
    except UnavailableError:
        return None


def _download(file: Download) -> None:
    import pooch
    import requests

    with (
        atomic_write(_cache_path(file)) as temporary,
        progress_bar(f"{file.folder}/{file.name}", 1, "B", unit_scale=True, disable=None) as bar,
    ):
        try:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)(
                file.url, str(temporary), None
            )
        except requests.HTTPError as error:
            raise UnavailableError(f"Cannot download {file.name}: {error}.") from error
        except requests.RequestException as error:
            raise UnavailableError(
                f"Cannot download {file.name}: no connection, or a broken one ({type(error).__name__})."
            ) from error
        if not file.matches(temporary):
            raise FormatError(f"The download of {file.name} does not have the published checksum, and was discarded.")


def _manual_steps(files: list[Download]) -> str:
    folder = _data_folder()
    steps = "".join(f"  {file.url}\n    as {(folder or Path('FOLDER')) / file.folder / file.name}\n" for file in files)
    ending = "(under the folder that PFPLAB_DATA names)." if folder else "and set the variable PFPLAB_DATA to FOLDER."
    return f"Try again, or save\n{steps}{ending}"
