"""Shorthand for building TIR."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx
from tvm.ir import Expr, PointerType, PrimType, StringImm


def sequence(statements: Sequence[Any]) -> Any:
    return tirx.stmt_seq(*statements) if statements else tirx.Evaluate(0)


def loop(extent: Any, body: Callable[[Any], Any], kind: Any = tirx.ForKind.SERIAL) -> Any:
    """``for i in range(extent): body(i)``. The index is int32 for a plain number, and int64 for an expression."""
    dtype = "int64" if isinstance(extent, Expr) else "int32"
    zero = tirx.const(0, dtype)
    if isinstance(extent, int) and extent <= 1:
        return body(zero) if extent else tirx.Evaluate(0)
    index = tirx.Var("i", dtype)
    return tirx.For(index, zero, extent, kind, body(index))


def nest(extents: Sequence[int], body: Callable[[list[Any]], Any]) -> Any:
    """Serial loops inside one another. `body` gets their indices."""
    if not extents:
        return body([])
    return loop(extents[0], lambda first: nest(extents[1:], lambda rest: body([first, *rest])))


def vector(width: int, body: Callable[[Any], Any]) -> Any:
    """``body(lane)`` in `width` lanes at once."""
    if width == 3:  # for 64-bit ARM, LLVM crashes on some rules with three lanes
        return sequence([vector(2, body), body(tirx.const(2, "int32"))])
    return loop(width, body, tirx.ForKind.VECTORIZED)


def runs(length: int, width: int, body: Callable[[Any, int], Any]) -> Any:
    """Cover `length` entries with ``body(start, width)``. The last vector overlaps the one before it."""
    if length <= width:
        return body(0, length)
    if length % width == 0:
        return loop(length // width, lambda run: body(run * width, width))

    def step(run: Any) -> Any:
        start = tirx.Var("start", "int32")
        return sequence([tirx.Bind(start, tirx.Min(run * width, length - width)), body(start, width)])

    return loop(-(-length // width), step)


def pointer(name: str, dtype: str) -> Any:
    return tirx.Var(name, PointerType(PrimType(dtype), "global"))


def array(name: str, shape: Sequence[Any], dtype: str, scope: str = "global") -> Any:
    """A buffer. Outside registers it assumes no alignment, so no array can crash a kernel."""
    alignment = 1 if scope == "global" else -1
    return tirx.decl_buffer(shape, dtype, name, scope=scope, data_alignment=alignment, layout=None)


def aligned_stack(dtype: str, lanes: int) -> Any:
    """A statement that makes LLVM align the function's stack to a vector, by keeping one there.

    A register that is spilled across the end of a page halves a loop's speed.
    """
    kept = array("kept", [1], f"{dtype}x{lanes}" if lanes > 1 else dtype, "local")
    keep = tirx.call_intrin("void", "tirx.prefetch", tirx.address_of(kept[0]), 0, 3, 1)
    return sequence([tirx.AllocBuffer(kept), tirx.Evaluate(keep)])


def call(name: str, *args: Any) -> Any:
    """A statement that calls a C function."""
    return tirx.Evaluate(tirx.call_extern("int32", name, *args))


def c_function(name: str, params: Sequence[Any], *statements: Any) -> Any:
    """A function with the plain C calling convention, which needs no TVM runtime. It takes buffers as pointers."""
    pointers = {param: pointer(f"{param.name}_data", param.dtype) for param in params if tirx.is_buffer_var(param)}
    body = sequence([*(tirx.DeclBuffer(buffer, data=data) for buffer, data in pointers.items()), *statements])
    params = [pointers.get(param, param) for param in params]
    # TVM tells LLVM that different buffers never overlap. That is false from one kernel to the next,
    # so none may be inlined into the driver, which a compute scope prevents.
    scope = tirx.AttrStmt(0, "compute_scope", StringImm(f"{name}_body"), body)
    function = tirx.PrimFunc(params, sequence([scope, tirx.Return(tirx.const(0, "int32"))]), PrimType("int32"))
    return function.with_attr({"global_symbol": name, "s_tir": True, "tirx.noalias": True, "calling_conv": 1})


def entry_function(name: str, params: Sequence[Any], *statements: Any) -> Any:
    """A function for TVM's own loader. `build.compile_module` gives it TVM's packed calling convention."""
    return tirx.PrimFunc(list(params), sequence(statements)).with_attr({"global_symbol": name, "s_tir": True})
