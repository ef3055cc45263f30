"""Calling compiled code: working memory, threads and errors."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import addressof, c_char, c_int32
from typing import Any

import numpy as np

from pfplab.checks import as_array, check_size
from pfplab.compiler.plan.layout import BATCH_TILES
from pfplab.compiler.plan.program import Program, Status, aligned_bytes
from pfplab.compiler.plan.tiling import round_up
from pfplab.compiler.runtime import library
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.network import as_batch

# Waking a thread costs about as much as this many operations.
_WORK_FOR_A_THREAD = 5_000_000
# A call into compiled code cannot be interrupted, so none does more than this.
_WORK_FOR_A_CALL = 10_000_000_000


class Kernel:
    """A compiled program. It keeps nothing of a call, so any thread may call it at any time."""

    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.threads = program, threads
        self._run, self._repeat, self._bind = library.load(program)
        self._dtype = np.dtype(program.dtype)
        self._work = max(1, program.work)
        self._workspaces: list[tuple[int, c_int32]] = []
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def repeat(self, weights: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, of (draws, examples, ...), with one pass for each row of `weights`.

        `x` has one batch for each draw, or one for all.
        """
        draws, examples = out.shape[:2]
        input_step = examples if len(x) > 1 else 0

        def run_part(some_draws: range, rows: range) -> int:
            first = some_draws.start
            addresses = (a[first % len(a), rows.start :].ctypes.data for a in (x, out))
            counts = (len(rows), len(some_draws), input_step, examples)
            return self._call(self._repeat, weights[first:].ctypes.data, *addresses, *counts)

        if draws >= self.threads and examples * self._work <= _WORK_FOR_A_CALL:
            status = self._share(draws, examples * self._work, lambda part: run_part(part, range(examples)))
        else:
            status = _first_fault(
                self._share(examples, self._work, lambda rows: run_part(range(draw, draw + 1), rows))  # noqa: B023
                for draw in range(draws)
            )
        if status:
            raise failure(status, [x], self._dtype)

    def _call(self, entry: Callable[..., None], weights: int, *args: int) -> int:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = _workspace(aligned_bytes((self.program.workspace_bytes,)))
        entry(weights, workspace[0], *args)
        status, workspace[1].value = workspace[1].value, 0
        self._workspaces.append(workspace)  # not after an interrupt, which may leave a status behind
        return status

    def _share(self, count: int, work: int, run_part: Callable[[range], int]) -> int:
        """Split `count` items of `work` each among the threads. Returns the status of a part that failed, or 0."""
        threads = max(1, min(self.threads, count, count * work // _WORK_FOR_A_THREAD))
        waiting = iter(_parts(count, work, threads))

        def take_parts() -> int:
            """Cores differ in speed from moment to moment, so each thread takes parts until none is left."""
            try:
                return _first_fault(map(run_part, waiting))
            finally:
                deque(waiting, maxlen=0)  # after an error or an interrupt, the others stop too

        futures = [self._pool().submit(take_parts) for _ in range(threads - 1)]
        try:
            status = take_parts()
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)
        return status or _first_fault(future.result() for future in started)

    def _pool(self) -> ThreadPoolExecutor:
        """Threads that sleep when idle and are pinned to no core. A forked process needs its own."""
        if os.getpid() not in self._pools:
            self._pools[os.getpid()] = ThreadPoolExecutor(self.threads - 1, "pfplab")
        return self._pools[os.getpid()]


class Pass(Kernel):
    """A compiled program with one set of weights."""

    def __init__(self, program: Program, weights: np.ndarray, threads: int) -> None:
        super().__init__(program, threads)
        self.weights, self._address = weights, weights.ctypes.data
        self._shape, self._out_shapes = program.inputs["x"], list(program.outputs.values())
        self._one_shape = (1, *self._shape)
        self._call_buffers: list[tuple[Any, ...]] = []
        self._most_in_one_call = (_WORK_FOR_A_CALL if threads == 1 else 2 * _WORK_FOR_A_THREAD) // self._work

    def run(self, x: Any) -> list[np.ndarray]:
        """A new array for each output, given what a user passed as the input."""
        dtype = self._dtype
        if type(x) is np.ndarray and x.dtype is dtype and x.shape == self._one_shape:
            # Fast path for one example: reuse preallocated buffers. Each Python step costs a few per cent here.
            try:
                buffers = self._call_buffers.pop()
            except IndexError:
                buffers = self._new_call_buffers()
            staged, run, status, results = buffers
            staged[...] = x
            run()
            if status.value:
                raise failure(status.value, [x], self._dtype)
            outputs = list(map(np.ndarray.copy, results))
            self._call_buffers.append(buffers)
            return outputs
        # An array that suits the kernel needs no check here: the kernel itself looks for NaN and infinity.
        if type(x) is np.ndarray and x.dtype == dtype and x.shape[1:] == self._shape and x.ndim and x.flags.carray:
            inputs = [x]
        else:
            inputs = operands_of(self.program, x)
        examples = len(inputs[0])
        if not 0 < examples <= self._most_in_one_call:
            return self.run_operands(inputs)
        outputs = [np.empty((examples, *shape), dtype) for shape in self._out_shapes]
        if fault := self._call(self._run, self._address, *map(address_of, inputs + outputs), examples):
            raise failure(fault, inputs, self._dtype)
        return outputs

    def clock(self, x: Any, repeats: int) -> dict[str, float]:
        """The seconds that each layer of a timed program takes in `repeats` runs. For one caller at a time."""
        memory, labels = aligned_bytes((self.program.workspace_bytes,)), self.program.labels
        self._workspaces, inputs = [_workspace(memory)], operands_of(self.program, x)
        nanoseconds = memory.view(np.int64)[1 : 1 + len(labels)]
        self.run_operands(inputs)  # fills the caches
        nanoseconds[:] = 0
        for _ in range(repeats):
            self.run_operands(inputs)
        return dict(zip(labels, (nanoseconds / 1e9).tolist(), strict=True))

    def _new_call_buffers(self) -> tuple[Any, ...]:
        """Arrays for one example, and a call that has their addresses already."""
        address, status = _workspace(aligned_bytes((self.program.workspace_bytes,)))
        staged, *results = arrays = [np.empty((1, *shape), self._dtype) for shape in (self._shape, *self._out_shapes)]
        return staged, self._bind(self._address, address, *map(address_of, arrays), 1), status, results

    def run_operands(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """As `run`, given an array from `as_operand` for each of the program's inputs. Shapes are not checked."""
        examples = len(inputs[0])
        for shape in self._out_shapes:
            check_size((examples, *shape), "The result", self._dtype.itemsize)
        outputs = [np.empty((examples, *shape), self._dtype) for shape in self._out_shapes]

        def run_part(rows: range) -> int:
            addresses = (address_of(array[rows.start :]) for array in inputs + outputs)
            return self._call(self._run, self._address, *addresses, len(rows))

        if examples and (status := self._share(examples, self._work, run_part)):
            raise failure(status, inputs, self._dtype)
        return outputs


def _parts(count: int, work: int, threads: int) -> list[range]:
    """Parts that shrink towards the end, so that the threads finish together."""
    most, least = max(1, _WORK_FOR_A_CALL // work), -(-_WORK_FOR_A_THREAD // work)
    parts, start = [], 0
    while start < count:
        share = count if threads == 1 else max(least, (count - start) // (2 * threads))
        size = min(most, round_up(share, BATCH_TILES[-1]) if least > 1 else share)
        parts.append(range(start, min(count, start + size)))
        start += size
    return parts


def _first_fault(statuses: Iterable[int]) -> int:
    return next(filter(None, statuses), 0)


def _workspace(memory: np.ndarray) -> tuple[int, c_int32]:
    """The address of `memory`, and a view of the status at its start. The view keeps the memory alive."""
    return memory.ctypes.data, c_int32.from_buffer(memory.data)


def address_of(array: np.ndarray) -> int:
    """Where a contiguous array starts, in a third of the time of ``array.ctypes.data``."""
    try:
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # read-only or empty
        return array.ctypes.data


def failure(status: int, inputs: Sequence[np.ndarray], dtype: np.dtype | str) -> InputError:
    """Why a kernel ended with this `status`. If an input is not finite, that error is raised instead."""
    for array in inputs:
        as_array(array, "The input")
    if status & Status.BAD_INDEX:
        return InputError("An index of an Embedding is out of range, is no whole number, or has a variance.")
    return InputError(f"The pass overflowed {dtype}. Check the scale of the input and of the parameters.")


def operands_of(program: Program, x: Any) -> list[np.ndarray]:
    """An array for each of the program's inputs, given what a user passed."""
    batch = as_batch(x, program.inputs["x"])
    arrays: Any = (batch.mean, batch.var, batch.cov) if isinstance(batch, Gaussian) else [batch]
    return [as_operand(array, program.dtype) for array in arrays[: len(program.inputs)]]


def as_operand(array: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """An array of finite numbers as kernels take it."""
    with np.errstate(over="raise"):
        try:
            return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
        except FloatingPointError:
            raise InputError(f"The input holds a number that is too large for {dtype}.") from None
