"""Code for `Backend.cholesky`, whose steps would take a few kernel calls for each row."""

import itertools
from collections.abc import Callable
from typing import Any

from tvm import tirx

from pfplab.compiler.codegen import scalar, tir
from pfplab.compiler.plan.stages import Cholesky


def cholesky_function(name: str, kernel: Cholesky, dtype: str) -> Any:
    """A C function with one pointer. Each row of U is that of the matrix, less what the rows above it explain."""
    (rows, width), size, lanes = kernel.tile, kernel.size, kernel.lanes
    matrices, zero = tir.array("matrices", [kernel.count, size + 1, size], dtype), scalar.constant(0, dtype)

    def by_columns(row: Any, body: Callable[[Any], Any]) -> Any:
        """``body(start)`` for each tile's width of columns, from the one that holds the diagonal of `row`."""
        return _between(tirx.truncdiv(row, width), size // width, lambda run: body(run * width))

    def subtract(at: Any, first: Any, count: int, above: tuple[Any, Any], start: Any) -> Any:
        """Take the range of rows `above` from a tile of `count` rows, which stays in registers."""
        places = list(itertools.product((first + n for n in range(count)), range(0, width, lanes)))
        totals = [tir.array("total", [lanes], dtype, "local") for _ in places]

        def each(statement: Callable[[Any, Any, Any, Any], Any]) -> Any:
            def one(total: Any, place: tuple[Any, int]) -> Any:
                return tir.vector(lanes, lambda lane: statement(total, lane, place[0], start + place[1] + lane))

            return tir.sequence(list(map(one, totals, places)))

        def update(i: Any) -> Any:
            return each(lambda t, n, r, c: tirx.BufferStore(t, t[n] - matrices[at, i, r] * matrices[at, i, c], [n]))

        load = each(lambda t, n, r, c: tirx.BufferStore(t, matrices[at, r, c], [n]))
        store = each(lambda t, n, r, c: tirx.BufferStore(matrices, t[n], [at, r, c]))
        return tir.sequence([*map(tirx.AllocBuffer, totals), load, _between(*above, update), store])

    def finish(at: Any, first: Any, row: Any) -> Any:
        root, inverse = tirx.Var("root", dtype), tirx.Var("inverse", dtype)
        entries = tir.array("entries", [lanes], dtype, "local")

        def scale(lane: Any, column: Any) -> Any:
            # Rounding over a tiny pivot must not give a column more variance than it has left.
            left = matrices[at, size, column]
            bound = tirx.sqrt(scalar.operation("maximum", [left, zero], dtype))
            entry = scalar.operation("maximum", [matrices[at, row, column] * inverse, zero - bound], dtype)
            return tir.sequence(
                [
                    tirx.BufferStore(entries, scalar.operation("minimum", [entry, bound], dtype), [lane]),
                    tirx.BufferStore(matrices, entries[lane], [at, row, column]),
                    tirx.BufferStore(matrices, left - entries[lane] * entries[lane], [at, size, column]),
                ]
            )

        def scale_run(start: Any) -> Any:
            return tir.loop(
                width // lanes, lambda n: tir.vector(lanes, lambda lane: scale(lane, start + n * lanes + lane))
            )

        return tir.sequence(
            [
                tirx.AllocBuffer(entries),
                *([by_columns(row, lambda start: subtract(at, row, 1, (first, row), start))] if rows > 1 else []),
                tirx.Bind(root, tirx.sqrt(scalar.operation("maximum", [matrices[at, size, row], zero], dtype))),
                tirx.Bind(inverse, tirx.Select(root > zero, scalar.constant(1, dtype) / root, zero)),
                by_columns(row, scale_run),
                tirx.BufferStore(matrices, root, [at, row, row]),
            ]
        )

    def block(at: Any, first: Any) -> Any:
        explained = by_columns(first, lambda start: subtract(at, first, rows, (0, first), start))
        return tir.sequence([explained, tir.loop(rows, lambda n: finish(at, first, first + n))])

    return tir.c_function(name, [matrices], tir.nest([kernel.count, size // rows], lambda i: block(i[0], i[1] * rows)))


def _between(start: Any, stop: Any, body: Callable[[Any], Any]) -> Any:
    """``for i in range(start, stop): body(i)``, in int32."""
    index = tirx.Var("i", "int32")
    return tirx.For(index, tirx.const(0, "int32"), stop - start, tirx.ForKind.SERIAL, body(start + index))
