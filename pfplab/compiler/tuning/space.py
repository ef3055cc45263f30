"""The schedules to try, drawn and mutated by MetaSchedule.

Its stock design spaces add parallel loops and buffers, which code without TVM's runtime cannot have.
"""

import itertools
import json
import math
import random
from collections.abc import Collection, Sequence
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from pfplab.compiler.codegen import contractions
from pfplab.compiler.options import Options, Schedule
from pfplab.compiler.plan.contractions import Contraction

_LONGEST_UNROLL = 8
# After this many draws in a row with no new schedule, the space counts as exhausted.
_PATIENCE = 200
_MUTATION_RATE = 0.6


class Space:
    """Register tiles, loop orders and unrollings of one kernel."""

    def __init__(self, kernel: Contraction, options: Options, seed: int) -> None:
        self._kernel, self._registers, self._random = kernel, options.cpu.registers, random.Random(seed)
        self._mutator = ms.mutator.MutateTileSize()
        generator = ms.space_generator.ScheduleFn(self._sketches, [], [], {self._mutator: 1.0})
        self._module = tvm.IRModule({"main": contractions.define(kernel, options.dtype)})
        # TuneContext's own constructor imports every tensor intrinsic, which takes most of a minute.
        self._context = ms._ffi_api.TuneContext(
            self._module,
            tvm.target.Target(options.cpu.tvm_config()),
            generator,
            ms.search_strategy.ReplayTrace(),
            "main",
            1,
            self._random.randrange(1, 1 << 31),
            None,
        )
        ms._ffi_api.TuneContextInitialize(self._context)
        self._starts = list(self._context.generate_design_space())
        self._context.search_strategy.pre_tuning(1 << 30, 1, self._starts)

    def propose(self, tried: Collection[str], best: Sequence[str]) -> str | None:
        """A trace that is not among `tried`, or None if none turns up.

        First comes the default's tile in each loop order, then mutations of the `best` and random draws.
        """
        parents = [contractions.replay(self._module["main"], trace).trace for trace in best]
        drawn = (self._draw(parents) for _ in range(_PATIENCE))
        for trace in itertools.chain((start.trace for start in self._starts), drawn):
            if trace is not None and self._fits(trace) and (text := _as_text(trace)) not in tried:
                return text
        return None

    def _draw(self, parents: Sequence[Any]) -> Any:
        if parents and self._random.random() < _MUTATION_RATE:
            return self._mutator.apply(self._random.choice(parents))
        (candidate,) = self._context.generate_measure_candidates()
        return candidate.sch.trace

    def _fits(self, trace: Any) -> bool:
        """Whether the tile's sums fit the registers, which also bounds the stack and the code's length."""
        *tile, unroll = (int(trace.decisions[step][1]) for step in trace.insts if step in trace.decisions)
        sums = sum(self._kernel.terms) if self._kernel.joint else 1
        return sums * math.prod(tile) <= self._registers and unroll <= _LONGEST_UNROLL

    def _sketches(self, sch: Any) -> list[Any]:
        """A schedule for each order of the loops that makes a difference."""
        kernel = self._kernel
        positions = kernel.rows * kernel.height * kernel.width
        outermost = ["channels", "positions"] if positions > 1 and kernel.outer * kernel.vectors > 1 else ["channels"]
        innermost = [axis for axis, length in (("c", kernel.depth), ("s", kernel.window.kernel[1])) if length > 1]
        return [self._sketch(sch.copy(), *order) for order in itertools.product(outermost, innermost or ["c"])]

    def _sketch(self, sch: Any, outermost: str, innermost: str) -> Any:
        """The default schedule with its tile left open, and a part of the sum's `innermost` loop unrolled."""
        kernel, outputs = self._kernel, range(len(self._kernel.terms))
        factors: list[Any] = []
        for group in [outputs] if kernel.joint else [[k] for k in outputs]:
            total = sch.get_sblock(f"sum{group[0]}")
            n, h, w, g, v, lane, term, r, s, c = sch.get_loops(total)
            slow, fast = (s, c) if innermost == "c" else (c, s)
            axes, limits = (n, h, w, v, fast), (*[self._registers] * 4, _LONGEST_UNROLL)
            factors = factors or [
                sch.sample_perfect_tile(axis, 2, limit, [int(sch.get(axis).extent) // length, length])
                for axis, limit, length in zip(axes, limits, (*kernel.tile, 1), strict=True)
            ]
            (*places, vectors, steps), (*tile, unrolled) = zip(*map(sch.split, axes, factors), strict=True)
            outer = [g, vectors, *places] if outermost == "channels" else [*places, g, vectors]
            sch.reorder(*outer, term, r, slow, steps, unrolled, *tile, lane)
            contractions.finish_tile(sch, total, group, outer[-1], [unrolled, *tile, lane], Schedule())
            sch.decompose_reduction(total, term)
        return sch


def _as_text(trace: Any) -> str:
    return json.dumps(trace.as_json(remove_postproc=True), separators=(",", ":"), default=int)
