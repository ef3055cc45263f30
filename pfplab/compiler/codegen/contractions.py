"""Convolutions and dense layers: tensor expressions, and the schedule that tiles them."""

import functools
import itertools
import json
import operator
from collections.abc import Sequence
from typing import Any

from tvm import s_tir, te, tirx

from pfplab.compiler.options import Schedule
from pfplab.compiler.plan.contractions import Contraction


def define(kernel: Contraction, dtype: str) -> Any:
    """The unscheduled function of (x, weight, bias, *outputs).

    Block "out<k>" finishes output k from block "sum<k>", or from "sum0" if the kernel is joint.
    """
    x = te.placeholder(kernel.x_shape, dtype, "x")
    weight = te.placeholder(kernel.weight_shape, "float16" if kernel.half else dtype, "weight")
    bias = te.placeholder(kernel.bias_shape, dtype, "bias")
    window, count = kernel.window, sum(kernel.terms)

    def product(index: Sequence[Any], term: Any, r: Any, s: Any, c: Any) -> Any:
        n, h, w, g, v, lane = index

        def weight_of(term: Any) -> Any:
            at = (g, v, term, r, s, c, lane) if kernel.packed else (g, v, lane, term, r, s, c)
            return weight(*at).astype(dtype)

        row, column = h * window.stride[0] + r * window.dilation[0], w * window.stride[1] + s * window.dilation[1]
        value = x(n, term, row, column, *kernel.x_channel(g, v, lane, c))
        return value * (weight_of(0) * weight_of(0) if kernel.squares and term == count - 1 else weight_of(term))

    def sums(name: str, firsts: Sequence[int], terms: int) -> Sequence[Any]:
        """One block, with a sum of `terms` terms from each of `firsts`."""
        lengths = {"term": terms, "r": window.kernel[0], "s": window.kernel[1], "c": kernel.depth}
        term, *cell = axes = [te.reduce_axis((0, length), axis) for axis, length in lengths.items()]
        add = te.comm_reducer(
            lambda a, b: tuple(map(operator.add, a, b)), lambda *_: (tirx.const(0, dtype),) * len(firsts)
        )
        starts = [first + term if terms > 1 else first for first in firsts]
        totals = te.compute(kernel.out_shape, lambda *i: add(tuple(product(i, t, *cell) for t in starts), axes), name)
        return totals if len(firsts) > 1 else [totals]

    def finish(k: int, totals: Sequence[Any]) -> Any:
        def entry(*i: Any) -> Any:
            total = functools.reduce(operator.add, (part[i] for part in totals))
            return (total * bias(len(kernel.terms) + k, *i[3:]) if kernel.half else total) + bias(k, *i[3:])

        return te.compute(kernel.out_shape, entry, f"out{k}")

    spans = list(itertools.pairwise(itertools.accumulate(kernel.terms, initial=0)))
    if kernel.joint:
        joint = sums("sum0", range(count), 1)
        totals = [joint[start:stop] for start, stop in spans]
    else:
        totals = [sums(f"sum{k}", [start], stop - start) for k, (start, stop) in enumerate(spans)]
    return te.create_prim_func([x, weight, bias, *itertools.starmap(finish, enumerate(totals))])


def schedule(function: Any, kernel: Contraction, steps: Schedule) -> Any:
    """Keep a tile of outputs in registers, one register wide each, while all their products are added."""
    sch = s_tir.Schedule(function, enable_check=False)
    outputs = range(len(kernel.terms))
    for group in [outputs] if kernel.joint else [[k] for k in outputs]:
        total = sch.get_sblock(f"sum{group[0]}")
        n, h, w, g, v, lane, *reduction = sch.get_loops(total)
        splits = [sch.split(axis, [None, length]) for axis, length in zip((n, h, w, v), kernel.tile, strict=True)]
        outer, tile = [pair[0] for pair in splits], [*(pair[1] for pair in splits), lane]
        inner = [*reduction, *tile] if steps.reorder else [*tile, *reduction]
        # Channels go outermost, so that their weights stay in the cache across all positions.
        sch.reorder(g, outer[3], *outer[:3], *inner)
        finish_tile(sch, total, group, outer[2], tile, steps)
        if kernel.slides and steps.unroll:
            sch.unroll(reduction[2])
        sch.decompose_reduction(total, inner[0])
    return sch.mod["main"]


def finish_tile(sch: Any, total: Any, outputs: Sequence[int], at: Any, tile: Sequence[Any], steps: Schedule) -> None:
    """Keep the sums of block `total` local, and finish `outputs` inside loop `at`. The last of `tile` is the lanes."""
    finishers = [sch.get_sblock(f"out{k}") for k in outputs]
    for block in finishers:
        sch.reverse_compute_at(block, at, preserve_unit_loops=True)
    for buffer in range(len(sch.get(total).writes)):
        sch.set_scope(total, buffer, "local")
    for *axes, lanes in (tile, *(sch.get_loops(block)[5:] for block in finishers)):
        for axis in axes if steps.unroll else ():
            sch.unroll(axis)
        if steps.vectorize:
            sch.vectorize(lanes)


def replay(function: Any, trace: str) -> Any:
    """The ``Schedule`` that a tuned trace, in JSON, makes of the function."""
    sch = s_tir.Schedule(function, enable_check=False)
    s_tir.Trace.apply_json_to_schedule(json.loads(trace), sch)
    return sch
