"""What a timing depends on besides the network."""

import contextlib
import importlib.metadata
import platform
import re
from pathlib import Path

from pfplab.compiler.target import host


def cpu_name() -> str:
    """The processor's model, and the instruction set that code is made for."""
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"^(?:model name|Model)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            name = found[1].strip()
    return f"{name} ({' '.join((host().mcpu, *host().mattr))})"


def versions(*packages: str) -> dict[str, str]:
    """Those of Python, pfplab, TVM, NumPy and `packages`."""
    found = {"python": platform.python_version(), "pfplab": importlib.import_module("pfplab").__version__}
    for package in ("apache-tvm", "numpy", *packages):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # as for a build under another name
            found[package] = importlib.metadata.version(package)
    return found
