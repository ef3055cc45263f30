"""The object files of a program. A process compiles each kernel once, since the programs of one network share most."""

import functools
import hashlib
from typing import Any

from pfplab.compiler.codegen import driver
from pfplab.compiler.codegen.build import compile_module, kernel_functions, kernel_names, module_of
from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import KernelCall, Program
from pfplab.compiler.runtime.scratch import object_file
from pfplab.compiler.target import Cpu

#: For each `_prefix`, the object file that holds its kernels. `library.load` has the lock.
_compiled: dict[str, bytes] = {}


def object_files(program: Program) -> list[bytes]:
    """The driver, and files that hold all that it calls. They may hold other kernels too."""
    options, calls = program.options, {(call.kernel, call.batched): call for call in program.calls}.values()
    groups = {prefix: kernel_names([call], prefix) for call in calls for prefix in [_prefix(call, program)]}
    # One file for all new kernels, because each file costs LLVM as much as two kernels do.
    if new := [prefix for prefix in groups if prefix not in _compiled]:
        functions = [function for prefix in new for function in kernel_functions(groups[prefix], program)]
        _compiled.update(dict.fromkeys(new, _object_of(functions, options.cpu)))
    names = {kernel: name for group in groups.values() for kernel, name in group.items()}
    entry_points = _object_of(driver.entry_points(program, names), options.cpu)
    return [entry_points, _helpers(options), *dict.fromkeys(_compiled[prefix] for prefix in groups)]


@functools.cache
def _helpers(options: Options) -> bytes:
    return _object_of(driver.helpers(options), options.cpu)


def _object_of(functions: list[Any], cpu: Cpu) -> bytes:
    return object_file(compile_module(module_of(*functions), cpu))


def _prefix(call: KernelCall, program: Program) -> str:
    """Stands for all that decides the code of a call's kernels."""
    key = call.kernel, call.batched, program.traces, program.dtype, program.options.schedule, program.options.cpu
    return f"pfp_{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
