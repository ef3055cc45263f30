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
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx
from tvm.target.codegen import llvm_get_system_triple

from pfplab.compiler.codegen import tir
from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import Address, KernelCall, Program, Status
from pfplab.compiler.target import Cpu
from pfplab.errors import CompileError

# LLVM's time grows faster than a function's length, so no function gets more calls, or more segments, than this.
_LONGEST_FUNCTION = 32
# The number that `clock_gettime` has for a monotonic clock of nanoseconds, by the system's name in a target triple.
_CLOCKS = {"linux": 1, "apple": 4}


def entry_points(program: Program, names: Mapping[Any, str], prefix: str = "pfp") -> list[Any]:
    """The driver's functions, given the name of each kernel. Their own names start with `prefix`."""
    return [*_Run(program, names, prefix).functions, _repeat(program, prefix)]


def helpers(options: Options, prefix: str = "pfp") -> list[Any]:
    """The functions that `entry_points` call besides the kernels."""
    return [_check_finite(options.dtype, prefix), *([_tick(options.cpu)] if options.timed else [])]


def packed_entry(program: Program) -> Any:
    """`pfp_repeat` as a TVM function of integers, for TVM's own loader."""
    params = [tirx.Var(name, "int64") for name in (*_bases(program), "examples", "draws", "input_step", "output_step")]
    count = len(_bases(program))
    pointers = [tirx.reinterpret("handle", address) for address in params[:count]]
    return tir.entry_function("pfp_packed", params, tir.call("pfp_repeat", *pointers, *params[count:]))


class _Rows(NamedTuple):
    """Where a function finds a chunk: its `first` example, and a `count` of rows or else the number of one row."""

    bases: dict[str, Any]
    first: Any
    count: Any

    def locate(self, address: Address, row: Any) -> Any:
        example = row if address.base == "workspace" else self.first + row
        base = self.bases["workspace" if address.base in ("drawn", "status") else address.base]
        return tirx.handle_add_byte_offset(base, example * address.step + address.offset)


class _Run:
    """Makes the `functions` of ``pfp_run``: the parts that a deep network is cut into, and then itself."""

    def __init__(self, program: Program, names: Mapping[Any, str], prefix: str) -> None:
        self._program, self._names, self._prefix = program, names, prefix
        self._slots = {label: slot for slot, label in enumerate(program.labels, 1)}
        self.functions: list[Any] = []
        at, examples = self._new_rows(), tirx.Var("examples", "int64")

        def run_chunk(chunk: Any) -> Any:
            first = tirx.Bind(at.first, chunk * program.chunk)
            count = tirx.Bind(at.count, tirx.min(examples - at.first, program.chunk))
            check_inputs = self._require_finite(at, program.inputs, Status.BAD_INPUT)
            check_outputs = self._require_finite(at, program.outputs, Status.OVERFLOW)
            return tir.sequence([first, count, *check_inputs, *self._body(at), *check_outputs])

        chunks = tir.loop((examples + (program.chunk - 1)) // program.chunk, run_chunk)
        self.functions.append(tir.c_function(f"{prefix}_run", [*at.bases.values(), examples], chunks))

    def _body(self, at: _Rows) -> list[Any]:
        """All segments, for one chunk of examples."""
        segments, loop = self._program.segments, self._program.loop
        if loop is None:
            return [self._in_parts(self._segments, segments, at)]
        start, stop = loop.segments.start, loop.segments.stop
        draws = self._new_rows()._replace(bases=at.bases)

        def run_draws(chunk: Any) -> Any:
            first = tirx.Bind(draws.first, chunk * loop.chunk)
            count = tirx.Bind(draws.count, tirx.min(loop.count - draws.first, loop.chunk))
            return tir.sequence([first, count, self._in_parts(self._segments, segments[start:stop], draws)])

        return [
            self._in_parts(self._segments, segments[:start], at),
            tir.loop(tirx.const(-(-loop.count // loop.chunk), "int64"), run_draws),
            self._in_parts(self._segments, segments[stop:], at),
        ]

    def _in_parts(self, emit: Callable[[Any, _Rows], Any], items: Sequence[Any], at: _Rows) -> Any:
        """``emit(items, at)``, as calls of shorter functions if it would be long."""
        if len(items) <= _LONGEST_FUNCTION:
            return emit(items, at)
        calls = []
        for start in range(0, len(items), _LONGEST_FUNCTION):
            inside = self._new_rows()
            body = emit(items[start : start + _LONGEST_FUNCTION], inside)
            name = f"{self._prefix}_part_{len(self.functions)}"
            self.functions.append(tir.c_function(name, [*inside.bases.values(), inside.first, inside.count], body))
            calls.append(tir.call(name, *at.bases.values(), at.first, at.count))
        return tir.sequence(calls)

    def _segments(self, segments: Sequence[Sequence[KernelCall]], at: _Rows) -> Any:
        def one_by_one(calls: Sequence[KernelCall]) -> Any:
            return tir.loop(at.count, lambda row: self._in_parts(self._example, calls, at._replace(count=row)))

        return tir.sequence([self._batched(c[0], at) if c[0].batched else one_by_one(c) for c in segments])

    def _example(self, calls: Sequence[KernelCall], at: _Rows) -> Any:
        layers = []
        for label, some in itertools.groupby(calls, lambda call: call.label):
            layers.append(self._clocked(label, [self._invoke(call.kernel, call, at, at.count) for call in some], at))
        return tir.sequence(layers)

    def _batched(self, call: KernelCall, at: _Rows) -> Any:
        done, loops = tirx.const(0, "int64"), []
        for kernel in (*call.batched, call.kernel):
            size = kernel.rows  # type: ignore[union-attr]
            count = (at.count - done) // size
            loops.append(tir.loop(count, lambda i: self._invoke(kernel, call, at, done + i * size)))  # noqa: B023
            done = at.count // size * size
        return self._clocked(call.label, loops, at)

    def _invoke(self, kernel: Any, call: KernelCall, at: _Rows, row: Any) -> Any:
        return tir.call(self._names[kernel], *(at.locate(address, row) for address in call.addresses))

    def _clocked(self, label: str, statements: list[Any], at: _Rows) -> Any:
        if not self._program.options.timed:
            return tir.sequence(statements)
        total = at.locate(Address("workspace", 8 * self._slots[label], 0), 0)
        return tir.sequence([tir.call("pfp_tick", total, -1), *statements, tir.call("pfp_tick", total, 1)])

    def _require_finite(self, at: _Rows, ports: Mapping[str, Sequence[int]], status: Status) -> list[Any]:
        checks = []
        for name, shape in ports.items():
            start, count = at.locate(Address(name, 0, _bytes(self._program, shape)), 0), at.count * math.prod(shape)
            checks.append(tir.call(f"{self._prefix}_check_finite", start, count, at.bases["workspace"], int(status)))
        return checks

    def _new_rows(self) -> _Rows:
        return _Rows(_bases(self._program), tirx.Var("first", "int64"), tirx.Var("rows", "int64"))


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
        return tir.call(f"{prefix}_run", *pointers, examples)

    return tir.c_function(f"{prefix}_repeat", [*bases.values(), *counts], tir.loop(draws, run_draw))


def _check_finite(dtype: str, prefix: str) -> Any:
    """NaN and infinity have the largest bit patterns. LLVM vectorises an integer maximum by itself."""
    integer = dtype.replace("float", "int")
    count, flag, status = tirx.Var("count", "int64"), tirx.Var("flag", "int32"), tir.array("status", [1], "int32")
    bits, largest = tir.array("bits", [count], integer), tir.array("largest", [1], integer, "local")
    magnitude = tirx.const(int(np.iinfo(integer).max), integer)
    infinity = tirx.const(int(np.array(np.inf, dtype).view(integer)), integer)

    def update(i: Any) -> Any:
        return tirx.BufferStore(largest, tirx.Max(largest[0], bits[i] & magnitude), [0])

    body = [
        tirx.AllocBuffer(largest),
        tirx.BufferStore(largest, tirx.const(0, integer), [0]),
        tir.loop(count, update),
        tirx.IfThenElse(largest[0] >= infinity, tirx.BufferStore(status, status[0] | flag, [0]), None),
    ]
    return tir.c_function(f"{prefix}_check_finite", [bits, count, status, flag], *body)


def _tick(cpu: Cpu) -> Any:
    """Add the time in nanoseconds, times `sign`, to a total."""
    triple = cpu.mtriple or str(llvm_get_system_triple())
    clock = next((number for system, number in _CLOCKS.items() if system in triple), None)
    if clock is None:
        raise CompileError(f"Layers are timed on Linux and macOS only, not on {triple}. A benchmark times the pass.")
    sign = tirx.Var("sign", "int32")
    total, now = tir.array("total", [1], "int64"), tir.array("now", [2], cpu.c_long, "local")
    nanoseconds = now[0].astype("int64") * 10**9 + now[1].astype("int64")
    read_clock = tir.call("clock_gettime", clock, tirx.address_of(now[0]))
    add = tirx.BufferStore(total, total[0] + nanoseconds * sign.astype("int64"), [0])
    return tir.c_function("pfp_tick", [total, sign], tirx.AllocBuffer(now), read_clock, add)


def _bases(program: Program) -> dict[str, Any]:
    return {name: tirx.Var(name, "handle") for name in ("weights", "workspace", *program.inputs, *program.outputs)}


def _bytes(program: Program, shape: Sequence[int]) -> int:
    return math.prod(shape) * np.dtype(program.dtype).itemsize
