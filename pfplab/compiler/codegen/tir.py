"""Shorthand for building TIR."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx
from tvm.ir import PointerType, PrimType, StringImm


def sequence(statements: Sequence[Any]) -> Any:
    return tirx.stmt_seq(*statements) if statements else tirx.Evaluate(0)


def loop(extent: Any, body: Callable[[Any], Any], kind: Any = tirx.ForKind.SERIAL, dtype: str = "int32") -> Any:
    """``for i in range(extent): body(i)``."""
    if isinstance(extent, int):
        if extent <= 1:
            return body(tirx.const(0, dtype)) if extent else tirx.Evaluate(0)
        extent = tirx.const(extent, dtype)
    index = tirx.Var("i", dtype)
    return tirx.For(index, tirx.const(0, dtype), extent, kind, body(index))


def nest(extents: Sequence[int], body: Callable[[list[Any]], Any]) -> Any:
    """Serial loops inside one another. `body` gets their indices."""
    if not extents:
        return body([])
    return loop(extents[0], lambda first: nest(extents[1:], lambda rest: body([first, *rest])))


def pointer(name: str, dtype: str) -> Any:
    return tirx.Var(name, PointerType(PrimType(dtype), "global"))


def array(name: str, shape: Sequence[Any], dtype: str, scope: str = "global") -> Any:
    """A buffer. Outside registers it assumes no alignment, so no array can crash a kernel."""
    alignment = 1 if scope == "global" else -1
    return tirx.decl_buffer(shape, dtype, name, scope=scope, data_alignment=alignment, layout=None)


def c_function(name: str, params: Sequence[Any], body: Any) -> Any:
    """A function with the plain C calling convention, which needs no TVM runtime."""
    # TVM tells LLVM that different buffers never overlap. That is false from one kernel to the next,
    # so none may be inlined into the driver, which a compute scope prevents.
    scope = tirx.AttrStmt(0, "compute_scope", StringImm(f"{name}_body"), body)
    function = tirx.PrimFunc(list(params), sequence([scope, tirx.Return(tirx.const(0, "int32"))]), PrimType("int32"))
    return function.with_attr({"global_symbol": name, "s_tir": True, "tirx.noalias": True, "calling_conv": 1})
