"""A program of fixed draws: what comes before the noise runs once, then each draw, then what sums them up."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import ALIGNMENT, Address, DrawLoop, KernelCall, Program, aligned_bytes, assemble
from pfplab.compiler.plan.tiling import round_up
from pfplab.compiler.trace.graph import Node, in_order, users_of

Lowered = tuple[Program, np.ndarray]


def split_at_noise(inputs: list[Node], out: Node, options: Options) -> tuple[Lowered, Lowered]:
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
    return before, assemble(list(handed.values()), {"draws": out}, options, draws_are_rows=True)


def chain(before: Lowered, blocks: Iterable[tuple[range, Lowered]], after: Lowered, n: int) -> Lowered:
    """One program from the three parts. The middle one comes as `blocks` of consecutive draws, to save memory."""
    (first, first_weights), (last, last_weights), blocks = before, after, iter(blocks)
    draws, (each, block) = next(blocks)
    row = max((a.step for call in each.calls for a in call.addresses if a.base == "weights"), default=0)
    shared = each.weight_bytes - row * len(draws)
    last_start, each_start = first.weight_bytes, first.weight_bytes + last.weight_bytes
    weights = aligned_bytes((1, each_start + shared + n * row))
    for start, part in ((0, first_weights), (last_start, last_weights), (each_start, block)):
        weights[:, start : start + part.size] = part[:, : weights.size - start]
    rows = weights[0, each_start + shared :].reshape(n, row)
    for draws, (_, block) in blocks:
        rows[draws.start : draws.stop] = block[0, shared:].reshape(len(draws), row)[: n - draws.start]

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
    program = Program(first.options, first.inputs, last.outputs, 1, joined, workspace_bytes, weights.size, traces, loop)
    return program, weights
