"""The slots of keys that come as UTF-8. With many keys, making a Python string of each costs more than scoring it."""

import numpy as np

from streamdetect.arrays import Array, Ints, struct
from streamdetect.hashing import table_hash
from streamdetect.kernels import helper, kernel, prefetch
from streamdetect.records.assembly import PackedKeys

UNKNOWN = -2
_ENTRY = struct(tag=np.uint32, slot=np.int32, start=np.uint32, length=np.uint32)  # free while `length` is 0
_MOST_PROBES = 32  # keys that collide, by chance or by design, are left to the slow way
_MOST_BYTES = 2**31
_AHEAD = 16  # records


class KeyIndex:
    """A cache: a hash table with open addressing, over a copy of each spelling that it has been taught."""

    def __init__(self, keys: int) -> None:
        self._entries = np.zeros(4 << keys.bit_length(), _ENTRY)
        self._spellings = np.empty(0, np.uint8)
        self._used = self._count = 0

    @property
    def is_full(self) -> bool:
        return 2 * self._count > len(self._entries) or self._used > _MOST_BYTES

    def find(self, column: PackedKeys) -> Ints:
        """Each record's slot, or UNKNOWN."""
        slots = np.empty(len(column.offsets) - 1, np.int64)
        _find(column.utf8, column.offsets, self._entries, self._spellings, slots)
        return slots

    def learn(self, column: PackedKeys, slots: Ints) -> None:
        """Negative slots are passed over."""
        if (needed := self._used + min(len(column.utf8), _MOST_BYTES)) > len(self._spellings):
            self._spellings.resize(needed, refcheck=False)
        self._used, added = _learn(column.utf8, column.offsets, slots, self._entries, self._spellings, self._used)
        self._count += added


@kernel
def _find(utf8: Array, offsets: Ints, entries: Array, spellings: Array, slots: Ints) -> None:
    mask = len(entries) - 1
    for row in range(len(slots)):
        slots[row] = table_hash(utf8, offsets[row], offsets[row + 1])
    for row in range(len(slots)):
        if row + 2 * _AHEAD < len(slots):
            prefetch(entries, slots[row + 2 * _AHEAD] & mask, 0, 1)
            prefetch(spellings, entries[slots[row + _AHEAD] & mask].start, 0, 1)
        place = _place(utf8, offsets[row], offsets[row + 1], slots[row], entries, spellings)
        slots[row] = entries[place].slot if place >= 0 and entries[place].length else UNKNOWN


@kernel
def _learn(utf8: Array, offsets: Ints, slots: Ints, entries: Array, spellings: Array, used: int) -> tuple[int, int]:
    added = 0
    for row in range(len(slots)):
        begin, end = offsets[row], offsets[row + 1]
        if slots[row] < 0 or begin == end or used + end - begin > len(spellings):
            continue
        code = table_hash(utf8, begin, end)
        place = _place(utf8, begin, end, code, entries, spellings)
        if place >= 0 and entries[place].length == 0:
            entry = entries[place]
            entry.tag, entry.slot, entry.start, entry.length = code >> 31, slots[row], used, end - begin
            for index in range(begin, end):
                spellings[used] = utf8[index]
                used += 1
            added += 1
    return used, added


@helper
def _place(utf8: Array, begin: int, end: int, code: int, entries: Array, spellings: Array) -> int:
    """The entry that has this spelling, or else the free one for it, or else -1."""
    for probe in range(_MOST_PROBES):
        place = code + probe & len(entries) - 1
        entry = entries[place]
        if entry.length == 0:
            return place
        if entry.tag == code >> 31 and entry.length == end - begin:
            differs = 0
            for index in range(end - begin):
                differs |= spellings[np.uint64(entry.start + index)] ^ utf8[np.uint64(begin + index)]
            if not differs:
                return place
    return -1
