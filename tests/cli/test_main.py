import subprocess
import sys

import pfplab


def test_help_lists_the_commands(run):
    result = run("--help")
    assert result.code == 0
    assert {"demo", "compare", "lab"} <= {line.split()[0] for line in result.out.splitlines() if line.strip()}


def test_the_module_runs_without_heavy_imports():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pfplab", "--version"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == f"pfplab {pfplab.__version__}\n"
    assert "typer" in imported
    assert not imported & {"tvm", "torch", "matplotlib", "pandas", "ipywidgets", "jupyterlab"}
