import os
import stat

import pytest

from pfplab import PfpError
from pfplab.cache import atomic_write, cache_dir


def write(path, text):
    with atomic_write(path) as temporary:
        temporary.write_text(text)


def test_the_environment_moves_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    assert cache_dir("kernels") == tmp_path / "kernels"
    monkeypatch.setenv("PFPLAB_CACHE", "")
    assert cache_dir("kernels").is_absolute()


def test_writing_makes_the_folder_and_leaves_one_file(tmp_path):
    write(tmp_path / "new" / "a.txt", "text")
    assert {file.name: file.read_text() for file in (tmp_path / "new").iterdir()} == {"a.txt": "text"}


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    write(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as temporary:
        temporary.write_text("ne")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old"}


def test_overwriting_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    write(link, "new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_files_are_replaced(tmp_path, make):
    make(tmp_path / "a")
    with pytest.raises(PfpError, match="Name a file"):
        write(tmp_path / "a", "text")
    assert not (tmp_path / "a").is_file()


def test_an_impossible_path_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PfpError, match=r"Cannot write .*below: .*file is a file"):
        write(tmp_path / "file" / "below", "text")
