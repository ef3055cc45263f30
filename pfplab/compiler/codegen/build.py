"""Schedule a program's kernels and compile them with TVM."""

from collections.abc import Iterable, Mapping
from typing import Any

import tvm
from tvm import s_tir, tirx

from pfplab.compiler.codegen import cholesky, contractions, driver, loops, tir, winograd
from pfplab.compiler.codegen.interpolation import interpolation_function
from pfplab.compiler.plan.contractions import Winograd
from pfplab.compiler.plan.program import KernelCall, Program
from pfplab.compiler.plan.stages import AnyKernel, Cholesky, Interpolation, Lookup, Loop, kernels_of
from pfplab.compiler.target import Cpu

# Left to itself, LLVM unrolls a tile's loops further and spills the tile.
_LLVM_OPTIONS = {"fast-math-contract": True, "cl-opt": ["-unroll-threshold-aggressive:uint=0"]}


def scheduled_module(program: Program, prefix: str = "pfp") -> Any:
    """The program as an ``IRModule`` of C functions. Programs with different prefixes can be linked together."""
    names = kernel_names(program.calls, prefix)
    calling = *driver.helpers(program.options, prefix), *driver.entry_points(program, names, prefix)
    return module_of(*kernel_functions(names, program), *calling)


def kernel_names(calls: Iterable[KernelCall], prefix: str) -> dict[AnyKernel, str]:
    """A name for each kernel that the `calls` need."""
    names: dict[AnyKernel, str] = {}
    for call in calls:
        for kernel in kernels_of(call.kernel, call.batched):
            names.setdefault(kernel, f"{prefix}_{type(kernel).__name__.lower()}_{len(names)}")
    return names


def kernel_functions(names: Mapping[AnyKernel, str], program: Program) -> list[Any]:
    """The C functions of these kernels of `program`."""
    return [function for kernel in names for function in _functions(kernel, names, program)]


def build(program: Program, prefix: str = "pfp", entry: Any = None) -> Any:
    """The program as an LLVM module. With an `entry` from `tir.entry_function`, TVM's loader can call it too."""
    return compile_module(scheduled_module(program, prefix), program.options.cpu, entry)


def compile_module(module: Any, cpu: Cpu, entry: Any = None) -> Any:
    """`build` for any ``IRModule`` of C functions."""
    target = tvm.target.Target({**cpu.tvm_config(), **_LLVM_OPTIONS})
    bind = tirx.transform.BindTarget(target.with_host(target))
    module = _lower(bind(module))
    if entry is not None:
        entry = tirx.transform.MakePackedAPI()(bind(module_of(entry)))
        module.update(tirx.transform.LowerTVMBuiltin()(entry))
    return tvm.target.codegen.build_module(tirx.transform.LowerIntrin()(module), target)


def _lower(module: Any) -> Any:
    """TVM's CPU passes, except for two kinds.

    Without those that call its runtime, local buffers stay on the stack. And its simplifier must not
    run: it regroups floating-point sums, which breaks both the stable rules and `special.exp`.
    """
    passes = [
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(),
        tirx.transform.UnrollLoop(),
    ]
    return tvm.transform.Sequential(passes)(module)


def module_of(*functions: Any) -> Any:
    return tvm.IRModule({function.attrs["global_symbol"]: function for function in functions})


def _functions(kernel: AnyKernel, names: Mapping[AnyKernel, str], program: Program) -> list[Any]:
    name = names[kernel]
    if isinstance(kernel, Loop):
        return [loops.loop_function(name, kernel, program.dtype)]
    if isinstance(kernel, Interpolation):
        return [interpolation_function(name, kernel)]
    if isinstance(kernel, Cholesky):
        return [cholesky.cholesky_function(name, kernel, program.dtype)]
    if isinstance(kernel, Lookup):
        return [loops.lookup_function(name, kernel, program.dtype)]
    if isinstance(kernel, Winograd):
        return winograd.winograd_functions(name, kernel, names[kernel.product], program.dtype)
    function = contractions.define(kernel, program.dtype)
    if trace := dict(program.traces).get(kernel):
        scheduled = contractions.replay(function, trace).mod["main"]
    else:
        scheduled = contractions.schedule(function, kernel, program.options.schedule)
    return [tir.c_function(name, scheduled.params, scheduled.body)]
