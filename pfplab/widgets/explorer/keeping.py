"""What the explorer keeps in files: settings, figures, and the models and examples that its code reads."""

import hashlib
import itertools
from pathlib import Path

import numpy as np

from pfplab.files.cache import atomic_write

#: Beside the notebook, so that it travels with it.
FOLDER = Path("pfplab-explorer")
SETTINGS_SUFFIX = ".safetensors"


def new_file(kind: str, suffix: str) -> Path:
    """The first numbered name that is free."""
    return next(path for i in itertools.count(1) if not (path := FOLDER / f"{kind}-{i}{suffix}").exists())


def saved_settings() -> list[Path]:
    """The newest first."""
    return sorted(FOLDER.glob(f"settings-*{SETTINGS_SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns)


def keep_example(x: np.ndarray) -> Path:
    """Save an array under a name that its content decides."""
    path = FOLDER / f"example-{hashlib.sha256(repr((x.shape, x.dtype)).encode() + x.tobytes()).hexdigest()[:10]}.npy"
    if not path.exists():
        with atomic_write(path) as temporary:
            np.save(temporary, x)
    return path
