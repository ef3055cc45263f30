from types import SimpleNamespace

import pytest

from pfplab.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Call the command line in an empty folder, and give its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
