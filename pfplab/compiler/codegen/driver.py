"""The entry points, which call the kernels for any number of examples.

::

    int pfp_run(weights, workspace, inputs..., outputs..., int64 examples)
    int pfp_repeat(weights, workspace, inputs..., outputs..., int64 examples,
                   int64 draws, int64 input_step, int64 output_step)

`pfp_repeat` runs once for each row of weights, and moves on by the steps, counted in examples.
TVM's functions can only return 0, so both add `Status` flags to the workspace's first int32.
"""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.program import Address, Call, Program, Status


def entry_points(program: Program, names: Mapping[Any, str], prefix: str = "pfp") -> list[Any]:
    """The driver's functions, given the name of each kernel. Their own names start with `prefix`."""
    clock = [_tick(program.options.cpu.c_long)] if program.options.timed else []
    return [_check_finite(program.dtype, prefix), *clock, _run(program, names, prefix), _repeat(program, prefix)]


def packed_entry(program: Program) -> Any:
    """`pfp_repeat` as a TVM function of integers, for TVM's own loader."""
    params = [tirx.Var(name, "int64") for name in (*_bases(program), "examples", "draws", "input_step", "output_step")]
    count = len(_bases(program))
    pointers = [tirx.reinterpret("handle", address) for address in params[:count]]
    body = _call("pfp_repeat", *pointers, *params[count:])
    return tirx.PrimFunc(params, body).with_attr({"global_symbol": "pfp_packed", "s_tir": True})


def _run(program: Program, names: Mapping[Any, str], prefix: str) -> Any:
    bases, examples = _bases(program), tirx.Var("examples", "int64")
    first, rows = tirx.Var("first", "int64"), tirx.Var("rows", "int64")

    def locate(address: Address, row: Any) -> Any:
        example = row if address.base == "workspace" else first + row
        return tirx.handle_add_byte_offset(bases[address.base], example * address.step + address.offset)

    def invoke(kernel: Any, call: Call, row: Any) -> Any:
        return _call(names[kernel], *(locate(address, row) for address in call.addresses))

    def clocked(label: str, statements: list[Any]) -> Any:
        if not program.options.timed:
            return tir.sequence(statements)
        total = locate(Address("workspace", 8 * (1 + program.labels.index(label)), 0), 0)
        return tir.sequence([_call("pfp_tick", total, -1), *statements, _call("pfp_tick", total, 1)])

    def run_example(calls: Sequence[Call], row: Any) -> Any:
        layers = itertools.groupby(calls, lambda call: call.label)
        return tir.sequence([clocked(label, [invoke(c.kernel, c, row) for c in some]) for label, some in layers])

    def run_segment(calls: Sequence[Call]) -> Any:
        if not calls[0].batched:
            return tir.loop(rows, lambda row: run_example(calls, row), dtype="int64")
        (call,), done, loops = calls, tirx.const(0, "int64"), []
        for kernel in (*call.batched, call.kernel):
            size = kernel.rows  # type: ignore[union-attr]
            count = (rows - done) // size
            loops.append(tir.loop(count, lambda i: invoke(kernel, call, done + i * size), dtype="int64"))  # noqa: B023
            done = rows // size * size
        return clocked(call.label, loops)

    def require_finite(ports: Mapping[str, Sequence[int]], status: Status) -> list[Any]:
        checks = []
        for name, shape in ports.items():
            start = locate(Address(name, 0, _bytes(program, shape)), 0)
            count = rows * math.prod(shape)
            checks.append(_call(f"{prefix}_check_finite", start, count, bases["workspace"], int(status)))
        return checks

    def run_chunk(chunk: Any) -> Any:
        return tir.sequence(
            [
                tirx.Bind(first, chunk * program.chunk),
                tirx.Bind(rows, tirx.min(examples - first, program.chunk)),
                *require_finite(program.inputs, Status.BAD_INPUT),
                *map(run_segment, program.segments),
                *require_finite(program.outputs, Status.OVERFLOW),
            ]
        )

    chunks = tir.loop((examples + (program.chunk - 1)) // program.chunk, run_chunk, dtype="int64")
    return tir.c_function(f"{prefix}_run", [*bases.values(), examples], chunks)


def _repeat(program: Program, prefix: str) -> Any:
    bases = _bases(program)
    counts = [tirx.Var(name, "int64") for name in ("examples", "draws", "input_step", "output_step")]
    examples, draws, input_step, output_step = counts
    steps = {
        "weights": program.weight_bytes,
        "workspace": 0,
        **{name: input_step * _bytes(program, shape) for name, shape in program.inputs.items()},
        **{name: output_step * _bytes(program, shape) for name, shape in program.outputs.items()},
    }

    def run_draw(draw: Any) -> Any:
        pointers = (tirx.handle_add_byte_offset(base, draw * steps[name]) for name, base in bases.items())
        return _call(f"{prefix}_run", *pointers, examples)

    return tir.c_function(f"{prefix}_repeat", [*bases.values(), *counts], tir.loop(draws, run_draw, dtype="int64"))


def _check_finite(dtype: str, prefix: str) -> Any:
    """NaN and infinity have the largest bit patterns. LLVM vectorises an integer maximum by itself."""
    integer = dtype.replace("float", "int")
    data, count = tir.pointer("data", integer), tirx.Var("count", "int64")
    status_data, flag, status = (
        tir.pointer("status", "int32"),
        tirx.Var("flag", "int32"),
        tir.array("flags", [1], "int32"),
    )
    bits, largest = tir.array("bits", [count], integer), tir.array("largest", [1], integer, "local")
    magnitude = tirx.const(int(np.iinfo(integer).max), integer)
    infinity = tirx.const(int(np.array(np.inf, dtype).view(integer)), integer)

    def update(i: Any) -> Any:
        return tirx.BufferStore(largest, tirx.Max(largest[0], bits[i] & magnitude), [0])

    body = [
        tirx.DeclBuffer(bits, data=data),
        tirx.DeclBuffer(status, data=status_data),
        tirx.AllocBuffer(largest),
        tirx.BufferStore(largest, tirx.const(0, integer), [0]),
        tir.loop(count, update, dtype="int64"),
        tirx.IfThenElse(largest[0] >= infinity, tirx.BufferStore(status, status[0] | flag, [0]), None),
    ]
    return tir.c_function(f"{prefix}_check_finite", [data, count, status_data, flag], tir.sequence(body))


def _tick(c_long: str) -> Any:
    """Add the time in nanoseconds, times `sign`, to a total."""
    data, sign = tir.pointer("data", "int64"), tirx.Var("sign", "int32")
    total, now = tir.array("total", [1], "int64"), tir.array("now", [2], c_long, "local")
    nanoseconds = now[0].astype("int64") * 10**9 + now[1].astype("int64")
    body = [
        tirx.DeclBuffer(total, data=data),
        tirx.AllocBuffer(now),
        _call("clock_gettime", time.CLOCK_MONOTONIC, tirx.address_of(now[0])),
        tirx.BufferStore(total, total[0] + nanoseconds * sign.astype("int64"), [0]),
    ]
    return tir.c_function("pfp_tick", [data, sign], tir.sequence(body))


def _bases(program: Program) -> dict[str, Any]:
    return {name: tirx.Var(name, "handle") for name in ("weights", "workspace", *program.inputs, *program.outputs)}


def _bytes(program: Program, shape: Sequence[int]) -> int:
    return math.prod(shape) * np.dtype(program.dtype).itemsize


def _call(name: str, *args: Any) -> Any:
    return tirx.Evaluate(tirx.call_extern("int32", name, *args))
