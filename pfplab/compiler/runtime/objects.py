"""The object files of a program. A process compiles each kernel once, since the programs of one network share most."""

import hashlib
from typing import Any

from pfplab.compiler.codegen import driver
from pfplab.compiler.codegen.build import compile_module, kernel_functions, kernel_names, module_of
from pfplab.compiler.plan.program import KernelCall, Program
from pfplab.compiler.runtime.scratch import object_file

#: For each `_prefix`, the object file that holds its kernels. `library.load` has the lock.
_compiled: dict[str, bytes] = {}


def object_files(program: Program) -> list[bytes]:
    """The driver, and files that hold all of its kernels. They may hold others too."""

    def compiled(functions: list[Any]) -> bytes:
        return object_file(compile_module(module_of(*functions), program.options.cpu))

    calls = {(call.kernel, call.batched): call for call in program.calls}.values()
    groups = {prefix: kernel_names([call], prefix) for call in calls for prefix in [_prefix(call, program)]}
    # One file for all new kernels, because each file costs LLVM as much as two kernels do.
    if new := [prefix for prefix in groups if prefix not in _compiled]:
        code = compiled([function for prefix in new for function in kernel_functions(groups[prefix], program)])
        _compiled.update(dict.fromkeys(new, code))
    names = {kernel: name for group in groups.values() for kernel, name in group.items()}
    return [compiled(driver.entry_points(program, names)), *dict.fromkeys(_compiled[prefix] for prefix in groups)]


def _prefix(call: KernelCall, program: Program) -> str:
    """Stands for all that decides the code of a call's kernels."""
    key = call.kernel, call.batched, program.traces, program.dtype, program.options.schedule, program.options.cpu
    return f"pfp_{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
