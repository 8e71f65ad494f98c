"""Makes kernels compute as they do when compiled, while NUMBA_DISABLE_JIT=1 has them run as Python.

Compiled code wraps integers that overflow, and gives infinity or NaN for 1 / 0.0 or log(-1). Python raises errors.
NumPy's numbers behave like compiled ones once their warnings are off, so kernels are given those.
"""

import math
import os
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np

# Not read from numba, which a client must not have to load.
ENABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")

_NARROW_INTEGERS = frozenset({np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32})


class Record(np.void):  # type: ignore[misc]  # final only in the stubs
    """An element of a `struct` array. With NumPy's own `record`, a member named `mean` or `size` would be hidden."""

    def __getattribute__(self, name: str) -> Any:
        if name not in super().__getattribute__("dtype").fields:
            return super().__getattribute__(name)
        value = self[name]
        return np.int64(value) if type(value) in _NARROW_INTEGERS else value  # numba computes in 64 bits

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    inner = helper(function)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        with np.errstate(all="ignore"):
            return _to_python(inner(*arguments, **named))

    return call


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    if function.__globals__.get("math") is math:
        function.__globals__["math"] = _MATH

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return _to_numpy(function(*map(_to_numpy, arguments), **named))

    return call


def _to_numpy(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_to_numpy, value))
    return np.float64(value) if type(value) is float else value


def _to_python(value: Any) -> Any:
    """A compiled kernel returns Python's numbers, which callers may write as JSON."""
    if type(value) is tuple:
        return tuple(map(_to_python, value))
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _never_raising(name: str) -> Callable[[float], np.float64]:
    exact, lenient = getattr(math, name), getattr(np, name)

    def call(number: float) -> np.float64:
        try:
            return np.float64(exact(number))  # the C library's, as in compiled code; NumPy's may round otherwise
        except (ValueError, OverflowError):
            return np.float64(lenient(number))

    return call


# Stands in for `math` in the modules that have kernels.
_MATH = SimpleNamespace(
    **vars(math) | {name: _never_raising(name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10")}
)
