"""Run notebooks, each in a fresh kernel. With --write, store their outputs in a form fit to commit."""

import argparse
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from pfplab.cache import atomic_write

ROOT = Path(__file__).resolve().parents[1]
MAX_BYTES = 500_000
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def execute(notebook: NotebookNode) -> None:
    """Run in an empty folder, so that a notebook neither needs nor leaves files in the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, timeout=600, kernel_name="python3", record_timing=False, store_widget_state=False
        )
        client.execute(cwd=folder)


def tidy(notebook: NotebookNode) -> None:
    """Drop what belongs to one run: progress bars, live widgets (their pictures stay) and versions."""
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_lasting(output)]
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET_VIEW, None)


def _is_lasting(output: NotebookNode) -> bool:
    data = output.get("data", {})
    return WIDGET_VIEW not in data or "image/png" in data


def faults(notebook: NotebookNode) -> list[str]:
    """What makes a notebook unfit to commit."""
    text = nbformat.writes(notebook)
    local_folders = {ROOT, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir())}
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("text", "") + _text_of(output.get("data", {})) for output in outputs)
    found = [f"an output names {folder}" for folder in local_folders if f"{folder}/" in shown]
    found += [f"a cell warns: {output.text}" for output in outputs if output.get("name") == "stderr"]
    if len(text.encode()) > MAX_BYTES:
        found.append(f"it takes {len(text.encode()):,} bytes, and the limit is {MAX_BYTES:,}")
    return found


def _text_of(data: dict[str, str]) -> str:
    return "".join(content for kind, content in data.items() if kind.startswith("text/"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="default: all of notebooks/")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    for path in arguments.paths or sorted(ROOT.glob("notebooks/*.ipynb")):
        print(f"Running {path.name}", flush=True)
        notebook = nbformat.read(path, as_version=4)
        execute(notebook)
        tidy(notebook)
        if found := faults(notebook):
            sys.exit(f"{path.name}: {'; '.join(found)}")
        if arguments.write:
            with atomic_write(path) as temporary:
                nbformat.write(notebook, temporary)


if __name__ == "__main__":
    main()
