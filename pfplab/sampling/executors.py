"""Share the draws of a run among the workers of a `concurrent.futures.Executor`."""

import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from pfplab.chunks import chunks
from pfplab.distributions import Gaussian
from pfplab.errors import InputError, PfpError
from pfplab.results.progress import progress_bar

# Every task carries the network and the inputs, so a run is cut into no more tasks than this,
_TASKS = 64
# unless the result of one would be larger than this.
_TASK_BYTES = 1 << 24
# The inputs and results of the tasks that are under way.
_PENDING_BYTES = 1 << 29


@dataclass(frozen=True)
class _Attempt:
    """A task with a name of its own. Dask answers a call that it has seen with what it gave then, even an error."""

    task: Callable[[Any, range], np.ndarray]
    name: str

    def __call__(self, x: Any, draws: range) -> np.ndarray:
        return self.task(x, draws)


def as_executor(executor: Any) -> Executor | None:
    """`executor`, if it is one or is None."""
    if executor is None or isinstance(executor, Executor):
        return executor
    remedy = "client.get_executor()" if hasattr(executor, "get_executor") else "a ProcessPoolExecutor"
    raise InputError(
        f"executor must be a concurrent.futures.Executor, but is {type(executor).__name__}. Pass {remedy}."
    )


def fill_on(
    executor: Executor,
    task: Callable[[Any, range], np.ndarray],
    x: np.ndarray | Gaussian,
    out: np.ndarray,
    progress: bool,
    grain: int = 1,
) -> None:
    """Write ``task(x, draws)`` into ``out[draws]``, for ranges that start at multiples of `grain`.

    A task may run anywhere, in any order and more than once. An error or an interrupt cancels those that wait.
    """
    n = len(out)
    step = grain * max(1, min(-(-n // (_TASKS * grain)), _TASK_BYTES // (grain * out[0].nbytes)))
    waiting = (range(n)[part] for part in chunks(n, step))
    arrays = (x.mean, x.var, x.cov) if isinstance(x, Gaussian) else (x,)
    most = max(2, _PENDING_BYTES // (out[:step].nbytes + sum(a.nbytes for a in arrays if a is not None)))
    pending: dict[Future[np.ndarray], range] = {}
    retried: set[range] = set()

    def submit(draws: range) -> None:
        pending[executor.submit(_Attempt(task, uuid.uuid4().hex), x, draws)] = draws

    try:
        with progress_bar("Sampling", n, "draw", progress) as bar:
            while True:
                for draws in islice(waiting, most - len(pending)):
                    submit(draws)
                if not pending:
                    return
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    draws = pending.pop(future)
                    if _may_be_chance(future.exception()) and draws not in retried:
                        retried.add(draws)
                        submit(draws)
                    else:
                        out[draws.start : draws.stop] = future.result()
                        bar.update(len(draws))
    finally:
        for future in pending:
            future.cancel()


def _may_be_chance(error: BaseException | None) -> bool:
    """Whether a task deserves a second try. Dask can report a result that it lost with a worker as a ValueError."""
    return isinstance(error, Exception) and not isinstance(error, PfpError)
