import itertools
import shutil
from pathlib import Path

import pytest

import pfplab as pfp
from pfplab.compiler.export.writing import write_folder
from tests.support import run_python

OLD = {"Makefile": b"old", "pass.o": b"old", "pass.bin": b"old", "predict.o": b"old", "pfp_model.c": b"same"}
NEW = {"Makefile": b"new", "pass.o": b"new", "pass.bin": b"new", "twin.o": b"new", "pfp_model.c": b"same"}
THIRD = dict.fromkeys(OLD | NEW, b"third")
USERS = {"main.c": b"mine", "notes/times.csv": b"mine too"}


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported(folder, contents):
    """The files of a new folder with this export, and with the user's files."""
    write_folder(folder, contents, {})
    (folder / "notes").mkdir()
    for name, content in USERS.items():
        (folder / name).write_bytes(content)
    return files_in(folder)


def test_an_export_takes_the_earlier_ones_files_and_programs_away(tmp_path):
    exported(folder := tmp_path / "out", OLD)
    (folder / "selftest").write_bytes(b"old")
    (folder / "pass.bin").chmod(0o600)
    write_folder(folder, NEW, {})
    assert files_in(folder) == exported(tmp_path / "new", NEW)
    assert (folder / "pass.bin").stat().st_mode & 0o777 == 0o600


def test_an_edited_file_that_the_new_export_lacks_stays(tmp_path):
    write_folder(tmp_path, OLD, {})
    (tmp_path / "predict.o").write_bytes(b"edited")
    write_folder(tmp_path, NEW, {})
    assert (tmp_path / "predict.o").read_bytes() == b"edited"


@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, pfp.PfpError)])
@pytest.mark.parametrize("is_after", [False, True], ids=["before", "after"])
def test_a_failure_at_any_rename_leaves_the_old_export(monkeypatch, tmp_path, error, raised, is_after):
    exported(tmp_path, OLD)
    (tmp_path / "selftest").write_bytes(b"old")
    old, replace = files_in(tmp_path), Path.replace

    def failing(source, target):
        fails = next(countdown) == 0
        if is_after or not fails:
            replace(source, target)
        if fails:
            raise error

    monkeypatch.setattr(Path, "replace", failing)
    for renames in range(len(OLD) + len(NEW) + 3):  # with two manifests and the program
        countdown = itertools.count(renames, -1)
        with pytest.raises(raised):
            write_folder(tmp_path, NEW, {})
        assert files_in(tmp_path) == old
    countdown = itertools.count(1)
    write_folder(tmp_path, NEW, {})
    assert files_in(tmp_path).items() >= (NEW | USERS).items()


def test_a_killed_export_leaves_no_mixture_and_the_next_one_works(tmp_path):
    """A killed process leaves the folder as it is at that moment, which a copy stands in for."""
    old, new, third = (exported(tmp_path / str(at), contents) for at, contents in enumerate((OLD, NEW, THIRD)))
    shutil.copytree(tmp_path / "0", tmp_path / "out")
    run_python(f"""
import shutil, uuid
from pathlib import Path
from pfplab.compiler.export.writing import write_folder
out, replace = Path({str(tmp_path / "out")!r}), Path.replace
Path.replace = lambda *paths: (shutil.copytree(out, out.parent / "killed" / uuid.uuid4().hex), replace(*paths))
write_folder(out, {NEW!r}, {{}})
""")
    moments = list(tmp_path.glob("killed/*"))
    assert len(moments) == len(OLD) + len(NEW) + 2
    for folder in moments:
        seen = {name: content for name, content in files_in(folder).items() if not name.startswith(".")}
        assert seen.items() <= old.items() or seen.items() <= new.items()
        assert seen in (old, new) or "Makefile" not in seen
        write_folder(folder, THIRD, {})
        assert files_in(folder) == third
