"""Drive the real JupyterLab with headless Chromium. As a script, take the README's screenshot of the explorer."""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import Locator, Page, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
EXPLORER = 'import pfplab as pfp\n\npfp.widgets.explore(pfp.load("lenet5"))'

#: The longest wait for any one condition, in seconds. A busy machine may need minutes to compile a network.
PATIENCE = 300

_NOTEBOOK = "explorer.ipynb"
_LAB_OPTIONS = [
    "--no-browser",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
]
_LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_CHROMIUM_OPTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_KERNEL_IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
_PICTURE = "img.widget-image:visible"
_ERROR = "[role=alert]:visible, [data-mime-type='application/vnd.jupyter.error'], .jp-RenderedText .ansi-red-fg"


def find_chromium() -> str | None:
    """The path of the first Chromium or Chrome on PATH."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def running_cell(code: str) -> Iterator[Locator]:
    """Run `code` in a notebook that ``pfplab lab`` serves, and yield the cell's output in the browser."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, token = Path(name), secrets.token_hex()
        _write_notebook(code, folder / "notebooks" / _NOTEBOOK)
        with _serving(folder, token) as address, _browsing() as page:
            page.goto(f"{address}lab/tree/{_NOTEBOOK}?token={token}")
            page.wait_for_function(_KERNEL_IS_IDLE, polling=200)
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
            cell = page.locator(".jp-Notebook .jp-CodeCell").first
            cell.locator(".cm-content").click()
            page.keyboard.press("Control+Enter")
            yield cell.locator(".jp-OutputArea")


def wait_for_picture(output: Locator, unlike: bytes = b"") -> bytes:
    """The file of the widget's first picture, once the browser shows one that differs from `unlike`."""
    deadline = time.monotonic() + PATIENCE
    read = """async ([image]) => image?.complete && image.naturalWidth
        ? fetch(image.src).then(async file => [...await file.bytes()]).catch(() => []) : []"""
    while time.monotonic() < deadline:
        if output.locator(_ERROR).count():
            raise RuntimeError(f"The cell shows an error:\n{output.inner_text()}")
        if (picture := bytes(output.locator(_PICTURE).evaluate_all(read))) and picture != unlike:
            return picture
        output.page.wait_for_timeout(250)
    raise TimeoutError(f"No new picture came within {PATIENCE} s. The cell shows:\n{output.inner_text()}")


def drag_slider(output: Locator, label: str, to: float) -> str:
    """Drag the slider called `label` to the fraction `to` of its track with the mouse, and return its readout."""
    slider = output.locator(f".widget-slider:has(.widget-label:text-is({json.dumps(label)}))")
    track = slider.locator(".noUi-base")
    slider.locator(".noUi-handle").hover()
    box, mouse = track.bounding_box(), output.page.mouse
    mouse.down()
    mouse.move(box["x"] + to * box["width"], box["y"] + box["height"] / 2, steps=2)
    mouse.up()
    return slider.locator(".widget-readout").inner_text()


def _write_notebook(code: str, path: Path) -> None:
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    path.parent.mkdir()
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata={"kernelspec": kernel}), path
    )


@contextmanager
def _serving(folder: Path, token: str) -> Iterator[str]:
    """Yield the server's address. It reads none of the user's settings, and leaves nothing outside `folder`."""
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR", "IPYTHONDIR")
    environment = os.environ | {home: str(folder / home) for home in homes} | {"JUPYTER_TOKEN": token}
    for plugin, settings in _LAB_SETTINGS.items():
        path = folder / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    command = [sys.executable, "-m", "pfplab", "lab", "--dir", str(folder / "notebooks"), *_LAB_OPTIONS]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield _address_of(server, folder / "JUPYTER_RUNTIME_DIR")
    except Exception as error:
        error.add_note(f"The end of JupyterLab's log:\n{(folder / 'log').read_text()[-3000:]}")
        raise
    finally:
        server.terminate()  # the server then stops its kernels
        try:
            server.wait(60)
        except subprocess.TimeoutExpired:
            server.kill()  # and a kernel stops when it loses its parent
            server.wait()


def _address_of(server: subprocess.Popen, runtime: Path) -> str:
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return json.loads((runtime / f"jpserver-{server.pid}.json").read_text())["url"]
        except (FileNotFoundError, json.JSONDecodeError):  # not yet written, or only in part
            time.sleep(0.2)
    raise RuntimeError("JupyterLab did not start.")


@contextmanager
def _browsing() -> Iterator[Page]:
    if not (chromium := find_chromium()):
        raise RuntimeError("There is no chromium on PATH. On Debian: apt-get install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=chromium, args=_CHROMIUM_OPTIONS, timeout=1000 * PATIENCE
        ) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 1200})
        page.set_default_timeout(1000 * PATIENCE)
        yield page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images" / "explorer.png")
    arguments = parser.parse_args()
    with running_cell(EXPLORER) as output:
        plain = wait_for_picture(output)
        drag_slider(output, "Blend", to=0.6)  # an ambiguous image shows more than a clean one
        wait_for_picture(output, unlike=plain)
        page, box = output.page, output.bounding_box()
        page.mouse.move(0, 0)
        page.wait_for_function(_KERNEL_IS_IDLE, polling=200)
        shown = {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": box["y"] + box["height"] + 8}
        page.screenshot(path=arguments.out, clip=shown, animations="disabled")


if __name__ == "__main__":
    main()
