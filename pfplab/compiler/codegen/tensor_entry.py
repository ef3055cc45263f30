"""The entry point for TVM RPC, which can pass tensors but no addresses.

::

    pfp_tensors(header, weights, workspace, inputs..., outputs..., examples, draws, repeats)

It runs `pfp_repeat` `repeats` times, with one input for all draws. `header` is int64, and receives the start of the
workspace: the status, and the nanoseconds of a timed program. The other tensors are flat bytes.
"""

from typing import Any

from tvm import tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.plan.program import Program

NAME = "pfp_tensors"


def tensor_entry(program: Program) -> Any:
    """The function, before TVM gives it its packed calling convention."""
    names = ("weights", "workspace", *program.inputs, *program.outputs)
    tensors = [tir.array(name, [tirx.Var(f"{name}_bytes", "int64")], "uint8") for name in names]
    pointers = [tirx.address_of(tensor[0]) for tensor in tensors]
    examples, draws, repeats = counts = [tirx.Var(name, "int64") for name in ("examples", "draws", "repeats")]
    words, zero = tirx.Var("words", "int64"), tirx.const(0, "int64")
    header, start = tir.array("header", [words], "int64"), tir.array("start", [words], "int64")
    run = tir.call("pfp_repeat", *pointers, examples, draws, zero, examples)
    body = [
        tirx.DeclBuffer(start, data=tirx.reinterpret(tir.pointer("start", "int64").ty, pointers[1])),
        tir.loop(words, lambda i: tirx.BufferStore(start, zero, [i])),
        tir.loop(repeats, lambda _: run),
        tir.loop(words, lambda i: tirx.BufferStore(header, start[i], [i])),
    ]
    return tir.entry_function(NAME, [header, *tensors, *counts], *body)
