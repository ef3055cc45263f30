"""Convolutions and dense layers: one tensor expression, and the schedule that tiles it."""

from typing import Any

from tvm import s_tir, te, tirx

from pfplab.compiler.codegen import tir
from pfplab.compiler.stages import Contraction


def define(kernel: Contraction, dtype: str) -> Any:
    """The unscheduled function of (x, weight, bias, out). Its blocks are "sum" and "out"."""
    x = te.placeholder(kernel.x_shape, dtype, "x")
    weight = te.placeholder(kernel.weight_shape, "float16" if kernel.half else dtype, "weight")
    bias = te.placeholder((1 + kernel.half, *kernel.out_shape[3:]), dtype, "bias")
    window = kernel.window
    lengths = {"term": kernel.terms, "r": window.kernel[0], "s": window.kernel[1], "c": kernel.depth}
    term, r, s, c = axes = [te.reduce_axis((0, length), name) for name, length in lengths.items()]

    def weighted_sum(n: Any, h: Any, w: Any, g: Any, v: Any, lane: Any) -> Any:
        row, column = h * window.stride[0] + r * window.dilation[0], w * window.stride[1] + s * window.dilation[1]
        channel = (c, v * kernel.lanes + lane) if kernel.groups_in_lanes else (g, c)
        return te.sum(x[(n, term, row, column, *channel)] * weight[g, v, term, r, s, c, lane].astype(dtype), axis=axes)

    total = te.compute(kernel.out_shape, weighted_sum, "sum")

    def finish(*i: Any) -> Any:
        return (total[i] * bias[(1, *i[3:])] if kernel.half else total[i]) + bias[(0, *i[3:])]

    return te.create_prim_func([x, weight, bias, te.compute(kernel.out_shape, finish, "out")])


def schedule(function: Any, kernel: Contraction) -> Any:
    """Keep a tile of outputs in registers, one register wide each, while all their products are added."""
    sch = s_tir.Schedule(function, enable_check=False)
    total, out = sch.get_sblock("sum"), sch.get_sblock("out")
    n, h, w, g, v, lane, *reduction = sch.get_loops(total)
    outer, inner = zip(
        *(sch.split(axis, [None, length]) for axis, length in zip((n, h, w, v), kernel.tile, strict=True)), strict=True
    )
    # Channels go outermost, so that their weights stay in the cache across all positions.
    sch.reorder(g, outer[3], *outer[:3], *reduction, *inner, lane)
    sch.reverse_compute_at(out, outer[2], preserve_unit_loops=True)
    sch.set_scope(total, 0, "local")
    for *tile, lanes in ([*inner, lane], sch.get_loops(out)[5:]):
        for axis in tile:
            sch.unroll(axis)
        sch.vectorize(lanes)
    sch.decompose_reduction(total, reduction[0])
    return sch.mod["main"]


def as_c_function(name: str, function: Any) -> Any:
    """Make a function of buffers take plain pointers."""
    pointers = [tir.pointer(f"{buffer.name}_data", buffer.dtype) for buffer in function.params]
    declarations = [tirx.DeclBuffer(buffer, data=data) for buffer, data in zip(function.params, pointers, strict=True)]
    return tir.c_function(name, pointers, tir.sequence([*declarations, function.body]))
