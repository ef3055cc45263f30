"""A kernel of nothing but independent multiply-adds."""

from typing import Any

from tvm import tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.codegen.build import compile_module, module_of
from pfplab.compiler.target import Cpu


def build_peak(cpu: Cpu, chains: int) -> Any:
    """A module whose ``peak(address, steps)`` repeats x ← a·x + b on `chains` vectors in registers.

    The address is that of float32 vectors: the chains, then a and b.
    """
    vector = f"float32x{cpu.lanes('float32')}"
    address, steps = tirx.Var("address", "int64"), tirx.Var("steps", "int64")
    memory, held = tir.array("memory", [chains + 2], vector), tir.array("held", [chains + 2], vector, "local")
    step = [tirx.BufferStore(held, held[i] * held[chains] + held[chains + 1], [i]) for i in range(chains)]
    body = [
        tirx.AllocBuffer(held),
        *(tirx.BufferStore(held, memory[i], [i]) for i in range(chains + 2)),
        tir.loop(steps, lambda _: tir.sequence(step)),
        *(tirx.BufferStore(memory, held[i], [i]) for i in range(chains)),
    ]
    kernel = tir.c_function("pfp_peak", [memory, steps], *body)
    call = tir.call("pfp_peak", tirx.reinterpret("handle", address), steps)
    return compile_module(module_of(kernel), cpu, tir.entry_function("peak", [address, steps], call))
