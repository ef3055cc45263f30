"""Machine code for a program, from the cache on disk or else from TVM."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import itertools
import os
import platform
import shlex
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pfplab.compiler.plan.program import Program
from pfplab.compiler.runtime.scratch import scratch
from pfplab.errors import CompileError, UnavailableError, warn_user
from pfplab.files.cache import atomic_write, cache_dir, source_digest

_DIGEST_BYTES = 32
_building = threading.Lock()


class EntryPoints(NamedTuple):
    """The entry points that `codegen.driver` describes. They take addresses as integers."""

    run: Callable[..., None]
    repeat: Callable[..., None]
    #: Takes the arguments of `run`, and returns the quickest call with them.
    bind: Callable[..., Callable[[], None]]


def load(program: Program, cached: bool = True) -> EntryPoints:
    """The compiled program. It needs TVM only if the cache has none that loads, or if no C compiler links it."""
    key = hashlib.sha256(repr((program, _code_version())).encode()).hexdigest()[:32]
    pointers, folder = 2 + len(program.inputs) + len(program.outputs), cache_dir("kernels")
    with _building:
        # Machines that share the cache may not load each other's libraries, so a new one goes beside those.
        for variant in itertools.count():
            entry = folder / f"{key}-{variant}.bin"
            if not (cached and (code := _read(entry))):
                break
            with contextlib.suppress(CompileError):
                return _open_shared(code, pointers)
        if code := _shared_library(program):
            library = _open_shared(code, pointers)
        else:
            entry = folder / f"{key}.ir"
            if cached and (code := _read(entry)):
                return _open_llvm(code)
            library = _open_llvm(code := _llvm_ir(program))
        if cached:
            _write(entry, code)
        return library


def _read(entry: Path) -> bytes | None:
    """An entry's code, or None if it is absent or fails its checksum."""
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _digest(entry, code) else None


def _write(entry: Path, code: bytes) -> None:
    try:
        with atomic_write(entry) as temporary:
            temporary.write_bytes(_digest(entry, code) + code)
    except UnavailableError as error:
        warn_user(f"{error} The model works, but is not cached. Set PFPLAB_CACHE to another folder.")


def _digest(entry: Path, code: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + code).digest()  # the name guards against swapped files


def _shared_library(program: Program) -> bytes:
    """The linked program, or nothing if no C compiler links it."""
    if not (linker := _linker()):
        return b""
    from pfplab.compiler.runtime.objects import object_files

    codes = object_files(program)
    with scratch() as folder:
        parts, linked = [folder / f"part{number}.o" for number in range(len(codes))], folder / "kernel.so"
        for part, code in zip(parts, codes, strict=True):
            part.write_bytes(code)
        succeeded = _succeeds([*linker, "-shared", "-o", str(linked), *map(str, parts), "-lm"])
        return linked.read_bytes() if succeeded and linked.exists() else b""


def _llvm_ir(program: Program) -> bytes:
    from pfplab.compiler.codegen.build import build
    from pfplab.compiler.codegen.driver import packed_entry

    return build(program, entry=packed_entry(program)).inspect_source("ll").encode()


@functools.cache
def _open_shared(code: bytes, pointers: int) -> EntryPoints:
    # A private copy, because a change to a loaded file would crash the interpreter.
    with scratch() as folder:
        (folder / "kernel.so").write_bytes(code)
        try:
            library = ctypes.CDLL(str(folder / "kernel.so"))
            run, repeat = library.pfp_run, library.pfp_repeat
        except (OSError, AttributeError) as error:
            raise CompileError(
                f"Cannot load compiled code: {error}. Set TMPDIR to a folder that may run it."
            ) from error
    for function, counts in ((run, 1), (repeat, 4)):
        function.argtypes = [ctypes.c_void_p] * pointers + [ctypes.c_int64] * counts
        function.restype = None

    def bind(*args: int) -> Callable[[], None]:
        unchecked = library["pfp_run"]  # a fresh function without argtypes converts nothing
        return functools.partial(unchecked, *map(ctypes.c_void_p, args[:-1]), ctypes.c_int64(args[-1]))

    return EntryPoints(run, repeat, bind)


@functools.cache
def _open_llvm(code: bytes) -> EntryPoints:
    import tvm

    with scratch() as folder:
        (folder / "kernel.ll").write_bytes(code)
        repeat = tvm.runtime.load_module(str(folder / "kernel.ll"))["pfp_packed"]
    return EntryPoints(
        lambda *args: repeat(*args, 1, 0, 0), repeat, lambda *args: functools.partial(repeat, *args, 1, 0, 0)
    )


def _linker() -> list[str] | None:
    """The first C compiler that runs. A Mac without its developer tools has a ``cc`` that only fails."""
    if os.name != "posix":
        return None
    try:
        commands = (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"])
    except ValueError as error:
        raise CompileError(f"The variable CC is not a command: {error}.") from error
    return next((command for command in commands if command and _succeeds([*command, "--version"])), None)


def _succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


@functools.cache
def _code_version() -> str:
    """Changes whenever the same program could give other machine code.

    A program spells out the layers' rules. What is left is the code that reads it: the compiler, and `Window`.
    """
    digest = source_digest("backend", "compiler")
    return f"{digest} {importlib.metadata.version('apache-tvm')} {platform.system()} {platform.machine()}"
