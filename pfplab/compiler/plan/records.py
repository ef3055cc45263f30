"""What tuning has measured, on disk: a file for each workload, with a line for each trial. Needs no TVM."""

import functools
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from pfplab.compiler.options import Options, Schedule
from pfplab.compiler.plan.contractions import Contraction
from pfplab.compiler.plan.stages import AnyKernel, is_tunable
from pfplab.errors import UnavailableError
from pfplab.files.cache import cache_dir

VERSION = 1
# Identifies the code generator: the kernels, their default schedule and their lowering. A trial is valid only for
# it. Changing this text discards all users' trials, so change it only when the test of the generated code says so.
_GENERATOR = "c6435c9e3e28921216b49b2bfe832f4ac46992af30da37a5f0d8b6b72b91595a"


@dataclass(frozen=True)
class Trial:
    """One schedule, timed in turns with the default.

    Attributes
    ----------
    trace : str
        TVM's trace of the schedule, as JSON.
    seconds, default_seconds : float or None
        For one call. None if the schedule failed to match the reference.
    adopted : bool
        It beat the default and whichever schedule was adopted before it.
    """

    trace: str
    seconds: float | None = None
    default_seconds: float | None = None
    adopted: bool = False

    @property
    def ratio(self) -> float:
        """Its time over the default's. Unlike the times, this compares between runs."""
        return self.seconds / self.default_seconds if self.seconds and self.default_seconds else float("inf")


def path_of(kernel: Contraction, options: Options) -> Path:
    """The file for a kernel on the target of `options`."""
    key = repr((VERSION, kernel, options.dtype, options.cpu, _versions()))
    return cache_dir("tuning") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.jsonl"


def read(path: Path) -> list[Trial]:
    """The trials in a file, without those that are cut short, damaged or of another version."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return []
    trials = []
    for line in lines:
        try:
            record = json.loads(line)
            if record["version"] == VERSION and record["checksum"] == _checksum(path, record["trial"]):
                trials.append(Trial(**record["trial"]))
        except (ValueError, TypeError, KeyError, RecursionError):
            continue
    return trials


def append(path: Path, trial: Trial) -> None:
    """Add a trial in a single write, so that runs may share the file."""
    fields = asdict(trial)
    line = json.dumps({"version": VERSION, "checksum": _checksum(path, fields), "trial": fields})
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            file.write(f"\n{line}".encode())  # the line break goes first, to close a line that was torn
            os.fsync(file.fileno())
    except OSError as error:
        raise UnavailableError(
            f"Cannot write {path}: {error.strerror or error}. Set PFPLAB_CACHE to another folder."
        ) from error


def fastest(trials: list[Trial]) -> list[Trial]:
    """The trials that never gave a wrong result, the fastest first."""
    return sorted(_correct(trials), key=lambda trial: trial.ratio)


def adopted(trials: list[Trial]) -> Trial | None:
    """The trial whose schedule is in use."""
    return next((trial for trial in reversed(_correct(trials)) if trial.adopted), None)


def tuned_traces(kernels: Iterable[AnyKernel], options: Options) -> tuple[tuple[Contraction, str], ...]:
    """The adopted trace of each kernel that has one. A study of the default schedule's steps gets none."""
    if not options.tuned or options.schedule != Schedule():
        return ()
    distinct = dict.fromkeys(kernel for kernel in kernels if is_tunable(kernel))
    found = {kernel: adopted(read(path_of(kernel, options))) for kernel in distinct}
    return tuple((kernel, trial.trace) for kernel, trial in found.items() if trial)


def _correct(trials: list[Trial]) -> list[Trial]:
    wrong = {trial.trace for trial in trials if trial.seconds is None}
    return [trial for trial in trials if trial.trace not in wrong]


def _checksum(path: Path, fields: object) -> str:
    return hashlib.sha256(json.dumps([path.name, fields], sort_keys=True).encode()).hexdigest()[:16]


@functools.cache
def _versions() -> tuple[str, str]:
    return importlib.metadata.version("apache-tvm"), _GENERATOR
