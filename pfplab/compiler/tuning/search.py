"""The search for one kernel: propose a schedule, check it, time it, and record it."""

from collections.abc import Sequence

import numpy as np

from pfplab.compiler.options import Options
from pfplab.compiler.plan import records
from pfplab.compiler.plan.contractions import Contraction
from pfplab.compiler.plan.records import Trial
from pfplab.compiler.tuning.runner import Runner
from pfplab.compiler.tuning.space import Space
from pfplab.compiler.tuning.workload import Workload
from pfplab.errors import CompileError
from pfplab.results.timing import Timer, burst, repeats_for, take_turns

_BURST_SECONDS = 1e-3
_SCREENING_ROUNDS, _DECIDING_ROUNDS = 5, 41
# The code's address in memory changes its time by a few per cent in all rounds, so a smaller gain does not count.
_MARGIN = 0.97
_PARENTS = 3


class KernelSearch:
    """Carries on from the trials that are on disk."""

    def __init__(self, kernel: Contraction, options: Options, runner: Runner, seed: int) -> None:
        self._path = records.path_of(kernel, options)
        self._trials = records.read(self._path)
        # A resumed run takes another seed, or it would first propose the schedules that it has tried.
        self._space = Space(kernel, options, seed + len(self._trials))
        self._workload = Workload(kernel, options, runner)
        default = self._workload.load(None)
        if default is None:
            raise CompileError(f"The default schedule gives a wrong result on this processor, for {kernel}.")
        self._default = default
        self._calls = repeats_for(lambda calls: min(default(calls), default(calls)), _BURST_SECONDS)
        self._adopted: Timer | None = None
        while self._adopted is None and (adopted := records.adopted(self._trials)):
            self._adopted = self._workload.load(adopted.trace)
            if self._adopted is None:
                self._record(Trial(adopted.trace))

    def step(self) -> bool:
        """Make one trial, and say whether there was one left to make."""
        best = records.fastest(self._trials)[:_PARENTS]
        trace = self._space.propose({trial.trace for trial in self._trials}, [trial.trace for trial in best])
        if trace is None:
            return False
        self._record(self._measure(trace))
        return True

    def _record(self, trial: Trial) -> None:
        records.append(self._path, trial)
        self._trials.append(trial)

    def _measure(self, trace: str) -> Trial:
        timer = self._workload.load(trace)
        if timer is None:
            return Trial(trace)
        timers = [timer, self._default, *filter(None, [self._adopted])]
        times, adopted = self._times(timers, _SCREENING_ROUNDS), False
        if _beats_the_rest(times, 0.5):
            # Among many trials some are lucky, so fresh rounds decide.
            times = self._times(timers, _DECIDING_ROUNDS)
            adopted = _beats_the_rest(times, 0.75)
        if adopted:
            self._adopted = timer
        default = float(np.median(times[:, 1]))
        return Trial(trace, default * float(np.median(times[:, 0] / times[:, 1])), default, adopted)

    def _times(self, timers: Sequence[Timer], rounds: int) -> np.ndarray:
        """Seconds for one call, of shape (rounds, timers)."""
        turns = {index: burst(timer, self._calls) for index, timer in enumerate(timers)}
        return np.transpose(list(take_turns(turns, 0, rounds, rotate=True).values()))


def _beats_the_rest(times: np.ndarray, share: float) -> bool:
    """Whether the first column beats each other one by the margin, in this `share` of the rounds."""
    return bool(((times[:, :1] < _MARGIN * times[:, 1:]).mean(axis=0) >= share).all())
