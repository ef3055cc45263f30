"""A program of fixed draws: what comes before the noise runs once, then each draw, then what sums them up."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import (
    ALIGNMENT,
    Address,
    DrawLoop,
    KernelCall,
    Placed,
    Program,
    as_bytes,
    assemble,
    place,
)
from pfplab.compiler.plan.tiling import round_up
from pfplab.compiler.trace.graph import Node, in_order, users_of

Lowered = tuple[Program, np.ndarray]


def split_at_noise(inputs: list[Node], out: Node, options: Options) -> tuple[Lowered, Placed]:
    """The programs before the noise and after it. Noise is a constant with a row for each of two or more draws."""
    users = users_of(in_order([out]))
    noisy: set[Node] = set()
    for node in users:
        if (node.op == "constant" and len(node.attrs) > 1) or not noisy.isdisjoint(node.inputs):
            noisy.add(node)
    fixed = [node for node in users if node not in noisy and node.op != "constant"]
    handed = {f"fixed{i}": node for i, node in enumerate(n for n in fixed if n is out or noisy.intersection(users[n]))}
    before = assemble(inputs, handed, options)
    for name, node in handed.items():  # from here on they are inputs
        node.op, node.args, node.attrs = "input", (), name
    # Sharing a loop depends on the weights' values, and all draws must fit one program.
    options = replace(options, schedule=replace(options.schedule, loops="two"))
    return before, place(list(handed.values()), {"draws": out}, options, draws_are_rows=True)


def chain(before: Lowered, drawing: Placed, after: Lowered, n: int) -> Lowered:
    """One program from the three parts, and the start of its weights. A row for each of `n` draws follows that."""
    (first, first_weights), each, (last, last_weights) = before, drawing.program, after
    row = max((a.step for call in each.calls for a in call.addresses if a.base == "weights"), default=0)
    last_start, each_start = first.weight_bytes, first.weight_bytes + last.weight_bytes
    weights = np.hstack([first_weights, last_weights, as_bytes(drawing.constants, each.dtype)])

    # The workspace holds the status and the clocks, then the values between the parts, and then each part's own.
    parts, itemsize = (first, each, last), np.dtype(first.dtype).itemsize
    end = round_up(8 * (1 + first.options.timed * sum(len(part.labels) for part in parts)), ALIGNMENT)
    starts = {}
    for name, shape in (first.outputs | last.inputs).items():
        starts[name], end = end, end + round_up(math.prod(shape) * itemsize, ALIGNMENT)
    workspace_bytes = end + max(part.workspace_bytes for part in parts)

    def moved(part: Program, weights_start: int, between: Iterable[str]) -> list[tuple[KernelCall, ...]]:
        def move(address: Address) -> Address:
            if address.base in between:
                is_written_by_each_draw = part is each and address.base in each.outputs
                base, step = ("drawn", address.step) if is_written_by_each_draw else ("workspace", 0)
                return Address(base, starts[address.base] + address.offset, step)
            shift = {"weights": weights_start, "workspace": end}.get(address.base, 0)
            return replace(address, offset=address.offset + shift)

        return [tuple(replace(c, addresses=tuple(map(move, c.addresses))) for c in calls) for calls in part.segments]

    segments = moved(first, 0, first.outputs), moved(each, each_start, starts), moved(last, last_start, last.inputs)
    loop = DrawLoop(range(len(segments[0]), len(segments[0]) + len(segments[1])), n, each.chunk)
    traces = tuple(dict.fromkeys(trace for part in parts for trace in part.traces))
    joined = tuple(segment for some in segments for segment in some)
    sizes = workspace_bytes, weights.size + n * row
    program = Program(first.options, first.inputs, last.outputs, 1, joined, *sizes, traces, loop)
    return program, weights
