"""A kernel of nothing but independent multiply-adds."""

from typing import Any

import tvm
from tvm import tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.target import Cpu


def build_peak(cpu: Cpu, chains: int) -> Any:
    """A module whose ``peak(address, steps)`` repeats x ← a·x + b on `chains` vectors in registers.

    The address is that of float32 vectors: the chains, then a and b.
    """
    vector = f"float32x{cpu.lanes('float32')}"
    address, steps = tirx.Var("address", "int64"), tirx.Var("steps", "int64")
    data = tir.pointer("data", vector)
    memory, held = tir.array("memory", [chains + 2], vector), tir.array("held", [chains + 2], vector, "local")
    step = [tirx.BufferStore(held, held[i] * held[chains] + held[chains + 1], [i]) for i in range(chains)]
    body = [
        tirx.DeclBuffer(memory, data=data),
        tirx.AllocBuffer(held),
        *(tirx.BufferStore(held, memory[i], [i]) for i in range(chains + 2)),
        tir.loop(steps, lambda _: tir.sequence(step), dtype="int64"),
        *(tirx.BufferStore(memory, held[i], [i]) for i in range(chains)),
    ]
    kernel = tir.c_function("pfp_peak", [data, steps], tir.sequence(body))
    call = tirx.Evaluate(tirx.call_extern("int32", "pfp_peak", tirx.reinterpret("handle", address), steps))
    entry = tirx.PrimFunc([address, steps], call).with_attr({"global_symbol": "peak", "s_tir": True})

    target = tvm.target.Target({**cpu.tvm_config(), "fast-math-contract": True})
    bind = tirx.transform.BindTarget(target.with_host(target))
    module = bind(tvm.IRModule({"pfp_peak": kernel}))
    module.update(tirx.transform.LowerTVMBuiltin()(tirx.transform.MakePackedAPI()(bind(tvm.IRModule({"peak": entry})))))
    return tvm.target.codegen.build_module(tirx.transform.LowerIntrin()(module), target)
