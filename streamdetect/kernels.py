"""The two ways that this package compiles a function with numba.

With NUMBA_DISABLE_JIT=1 both leave it as Python, for a debugger or for coverage.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from streamdetect import uncompiled
from streamdetect.source_digest import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

_LINE = 64
_jit: Any = numba.njit


class _Announcer(event.Listener):
    """Says once why the caller is kept waiting. numba tells it only of what is not in the cache."""

    has_spoken = False

    def on_start(self, compilation: Any) -> None:
        if not self.has_spoken and compilation.data["dispatcher"].py_func.__module__.startswith("streamdetect."):
            self.has_spoken = True
            logging.getLogger(__name__).warning("compiling kernels for this machine, which later runs reuse")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if uncompiled.ENABLED:
        return cast(Function, uncompiled.kernel(function))
    # numba names its cache file after the function and watches only the function's own file. With the digest in
    # the name, an edit to a helper or a constant in another file also compiles it anew.
    function.__qualname__ += "_" + source_digest(function.__module__, Path(function.__code__.co_filename))
    compiled = _jit(cache=True, nogil=True, error_model="numpy")(function)
    save = compiled._cache.save_overload

    def save_if_possible(*overload: Any) -> None:
        with suppress(OSError):  # a full disk must not keep the service from starting
            save(*overload)

    compiled._cache.save_overload = save_if_possible
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It must not allocate or return an array.

    Reference counting is off inside it, which makes array views free.
    """
    if uncompiled.ENABLED:
        return cast(Function, uncompiled.helper(function))
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = _jit(error_model="numpy", **options)(function)
    # numba would compile it again for each constant that it is called with.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda types, named: resolve(tuple(map(numba.types.unliteral, types)), named)
    return cast(Function, compiled)


@intrinsic
def _fetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for_writing, keep_close, is_data = (ir.IntType(32)(flag) for flag in (1, 3, 1))
        operands = [builder.inttoptr(arguments[0], cgutils.voidptr_t), for_writing, keep_close, is_data]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind), operands)

    return numba.void(numba.intp), generate


@helper
def prefetch(array: Any, row: int, begin: int, end: int) -> None:
    """Have these bytes of a row on their way to the CPU's cache. With many keys, each record's state is cold."""
    if uncompiled.ENABLED:
        return
    origin = numba.intp(array.ctypes.data) + row * array.strides[0]
    for address in range(origin + begin & -_LINE, origin + end, _LINE):
        _fetch_line(address)  # type: ignore[call-arg]
