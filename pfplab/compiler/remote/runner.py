"""Programs on a board: running them, and timing them by the board's clock."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfplab.checks import check_size
from pfplab.chunks import chunks_within
from pfplab.compiler.plan.program import Program
from pfplab.compiler.remote import objects
from pfplab.compiler.remote.connection import Connection, Session
from pfplab.compiler.runtime.kernel import failure, operands_of
from pfplab.compiler.target import Cpu
from pfplab.results.timing import Timer

# A small board does this many operations well within the timeout.
_WORK_FOR_A_CALL = 200_000_000


class RemoteRunner:
    """A board, as the `Runner` of tuning."""

    def __init__(self, connection: Connection, cpu: Cpu, timeout: float) -> None:
        self.connection, self.cpu, self.timeout = connection, cpu, timeout
        self._workspaces: dict[int, tuple[np.ndarray, _Memory]] = {}

    def session(self) -> AbstractContextManager[Session]:
        return self.connection.session(self.timeout)

    def load(self, program: Program, workspace: np.ndarray) -> Timer:
        # A kernel's schedules share their memory on the board as they do here.
        _, memory = self._workspaces.setdefault(id(workspace), (workspace, _Memory(workspace)))
        call = _Call(_Code(self, program), [_Memory(np.zeros(0)), memory])
        with self.session() as session:
            memory.on(session).copyfrom(_flat_bytes(workspace))
            call.run(1)
            workspace[...] = memory.on(session).numpy()
        return lambda calls: call.seconds(calls, 1)


class RemotePass:
    """`kernel.Pass` on a board, on one thread. With several rows of `weights`, it makes a pass with each."""

    def __init__(self, runner: RemoteRunner, program: Program, weights: np.ndarray) -> None:
        self.program, self._code, self._draws = program, _Code(runner, program), len(weights)
        self._fixed = [_Memory(weights), _Memory(np.zeros(program.workspace_bytes, np.uint8))]

    def run(self, x: Any) -> list[np.ndarray]:
        """A new array for each output. The batches of several draws follow one another."""
        inputs, dtype = operands_of(self.program, x), self.program.dtype
        outputs = self._outputs(len(inputs[0]))
        for rows in chunks_within(len(inputs[0]), self.program.work * self._draws, _WORK_FOR_A_CALL):
            part = [array[rows] for array in inputs]
            header, results = self._call(part).run(len(part[0]), fetch=len(outputs))
            if header[0]:
                raise failure(int(header[0]), inputs, dtype)
            for output, flat in zip(outputs, results, strict=True):
                output[:, rows] = flat.view(dtype).reshape(output[:, rows].shape)
        return [output.reshape(self._draws * len(inputs[0]), *output.shape[2:]) for output in outputs]

    def timer(self, x: Any) -> Timer:
        """Times passes over `x`, which stays on the board."""
        inputs = operands_of(self.program, x)
        call = self._call(inputs)
        return lambda repeats: call.seconds(len(inputs[0]), repeats)

    def clock(self, x: Any, repeats: int) -> dict[str, float]:
        """The seconds that each layer of a timed program takes in `repeats` runs."""
        inputs = operands_of(self.program, x)
        call = self._call(inputs)
        call.run(len(inputs[0]))  # fills the caches
        nanoseconds = call.run(len(inputs[0]), repeats)[0][1:]
        return dict(zip(self.program.labels, (nanoseconds / 1e9).tolist(), strict=True))

    def _outputs(self, examples: int) -> list[np.ndarray]:
        shapes = [(self._draws, examples, *shape) for shape in self.program.outputs.values()]
        for shape in shapes:
            check_size(shape, "The result", np.dtype(self.program.dtype).itemsize)
        return [np.zeros(shape, self.program.dtype) for shape in shapes]

    def _call(self, inputs: list[np.ndarray]) -> "_Call":
        return _Call(self._code, [*self._fixed, *map(_Memory, inputs + self._outputs(len(inputs[0])))], self._draws)


@dataclass(eq=False)
class _Memory:
    """Bytes that go to the board once for each session."""

    values: np.ndarray

    def on(self, session: Session) -> Any:
        import tvm

        if self not in session.held:
            session.held[self] = tvm.runtime.tensor(_flat_bytes(self.values), session.rpc.cpu())
        return session.held[self]


class _Code:
    """A program that goes to the board once for each session."""

    def __init__(self, runner: RemoteRunner, program: Program) -> None:
        self.runner, self._object = runner, objects.object_code(program)
        self._header = np.zeros(1 + program.options.timed * len(program.labels), np.int64)

    def on(self, session: Session) -> tuple[Any, Any, Any]:
        """The entry point, a version of it that the board times, and the tensor for the status and the clocks."""
        import tvm

        from pfplab.compiler.codegen.tensor_entry import NAME

        if self not in session.held:
            module, cpu = objects.load(session.rpc, self._object), session.rpc.cpu()
            stopwatch = module.time_evaluator(NAME, cpu, number=1, repeat=1)
            session.held[self] = module[NAME], stopwatch, tvm.runtime.tensor(self._header, cpu)
        return session.held[self]


class _Call:
    """A program with its tensors."""

    def __init__(self, code: _Code, memories: Sequence[_Memory], draws: int = 1) -> None:
        self._code, self._memories, self._draws, self._runner = code, memories, draws, code.runner

    def run(self, examples: int, repeats: int = 1, fetch: int = 0) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the header, and the bytes of the last `fetch` tensors."""
        with self._runner.session() as session:
            entry, _, header = self._code.on(session)
            tensors = [memory.on(session) for memory in self._memories]
            entry(header, *tensors, examples, self._draws, repeats)
            return header.numpy(), [tensor.numpy() for tensor in tensors[len(tensors) - fetch :]]

    def seconds(self, examples: int, repeats: int) -> float:
        """The time of `run` on the board, after one that is not counted."""
        with self._runner.session() as session:
            _, stopwatch, header = self._code.on(session)
            tensors = (memory.on(session) for memory in self._memories)
            return stopwatch(header, *tensors, examples, self._draws, repeats).mean


def _flat_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8) if array.size else np.zeros(1, np.uint8)
