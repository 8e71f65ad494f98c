"""Names for the array types that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdetect import uncompiled

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]  # any other dtype, such as one from `struct`
Struct = Any  # one element of an array of `struct` dtype; writing an attribute writes the array


def struct(**members: Any) -> np.dtype[Any]:
    """A dtype whose members are read as attributes, in kernels and in plain Python alike."""
    element = uncompiled.Record if uncompiled.ENABLED else np.record
    return np.dtype((element, np.dtype(list(members.items()), align=True)))


def offset_of(dtype: np.dtype[Any], member: str, *inner: str) -> int:
    assert dtype.fields
    return dtype.fields[member][1] + (offset_of(dtype[member], *inner) if inner else 0)
