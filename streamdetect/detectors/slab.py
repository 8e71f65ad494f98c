"""The state of all keys, as arrays with a row for each."""

import math
from typing import Any, Protocol

import numpy as np

from streamdetect.arrays import Array

FIELDS = -1  # in a shape, an axis with an entry for each field


class KeyedState(Protocol):
    """State that is kept by key. A key's place in it is its slot."""

    def resize(self, slots: int, fields: int) -> None:
        """Make room. Neither number ever falls."""

    def clear(self, slot: int) -> None:
        """Make the slot as new."""

    def save(self, slot: int) -> bytes: ...

    def load(self, slot: int, saved: bytes, fields: int) -> None:
        """Restore what `save` gave when there were `fields` fields, which may be fewer than now."""

    def key_bytes(self, fields: int) -> int:
        """The size of one key's state."""

    def signature(self) -> str:
        """Differs whenever saved state could not be read back."""


class Part:
    """One array of a key's state: its dtype and its shape for one key."""

    def __init__(self, dtype: Any, *shape: int) -> None:
        self.dtype = np.dtype(dtype)
        self.axes = shape

    def shape(self, fields: int) -> tuple[int, ...]:
        return tuple(fields if size == FIELDS else size for size in self.axes)

    def size(self, fields: int) -> int:
        return math.prod(self.shape(fields))


class Slab:
    """`KeyedState` in plain arrays. All zeros is the state of a new key, and of a field that has had no value.

    Raise `version` when the meaning of the state changes but its layout does not.
    """

    def __init__(self, version: int, /, **parts: Part) -> None:
        self._version = version
        self._parts = parts
        self._fields = 0
        self.arrays: list[Array] = [np.zeros((0, *part.shape(0)), part.dtype) for part in parts.values()]

    def resize(self, slots: int, fields: int) -> None:
        for index, part in enumerate(self._parts.values()):
            array, shape = self.arrays[index], (slots, *part.shape(fields))
            if array.shape[1:] == shape[1:]:
                # realloc moves the pages of a large array instead of copying them, so memory never doubles.
                array.resize(shape, refcheck=False)
            else:
                self.arrays[index] = np.zeros(shape, part.dtype)
                self.arrays[index][tuple(map(slice, array.shape))] = array
        self._fields = fields

    def clear(self, slot: int) -> None:
        for array in self.arrays:
            array[slot : slot + 1].view(np.uint8)[:] = 0

    def save(self, slot: int) -> bytes:
        return b"".join([array[slot : slot + 1].tobytes() for array in self.arrays])

    def load(self, slot: int, saved: bytes, fields: int) -> None:
        if fields < self._fields:
            self.clear(slot)
        offset = 0
        for array, part in zip(self.arrays, self._parts.values(), strict=True):
            shape = (1, *part.shape(fields))
            stored = np.frombuffer(saved, part.dtype, math.prod(shape), offset).reshape(shape)
            array[slot : slot + 1][tuple(map(slice, shape))] = stored
            offset += stored.nbytes

    def key_bytes(self, fields: int) -> int:
        return sum(part.size(fields) * part.dtype.itemsize for part in self._parts.values())

    def signature(self) -> str:
        return repr([self._version, *((name, part.dtype.descr, part.axes) for name, part in self._parts.items())])
