"""Which key lives in which slot, and how a key's state leaves memory and comes back."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import msgspec
import numpy as np

from streamdetect.arrays import Array, Ints
from streamdetect.detectors.slab import KeyedState, Part, Slab
from streamdetect.errors import InputError
from streamdetect.limits import MAX_KEY_STATE_BYTES
from streamdetect.pipeline.admission import KEY, REFUSED, RESIDENCE, STORED_NAMES
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.keys.index import UNKNOWN, KeyIndex
from streamdetect.records.assembly import PackedKeys
from streamdetect.records.batch import NO_TEXT, Text

_MANY = 1_000  # keys, from which on an index pays
_SNAPSHOT = msgspec.msgpack.Decoder(tuple[int, list[bytes]])  # the number of fields, and each state's bytes


class SnapshotSource(Protocol):
    """Snapshots of keys, kept outside the pipeline."""

    def __len__(self) -> int: ...

    def get(self, key: Key, /) -> bytes | None: ...


class KeyTable:
    def __init__(self, states: Sequence[KeyedState], limit: int) -> None:
        self._counters = Slab(1, key=Part(KEY))
        self._residences = Slab(1, residence=Part(RESIDENCE))
        self._states = [self._counters, *states]
        self._profile_of: Callable[[Key], int] = lambda _: 0
        self._free: list[int] = []
        self._source: SnapshotSource = dict[Key, bytes]()
        self._width = 1
        self._index: KeyIndex | None = None
        self.limit = limit
        self.on_load: Callable[[Key], None] = lambda _: None
        self.known = 0  # in memory or in the source
        self.slots: dict[Key, int] = {}
        self.names: list[Key] = []  # by slot
        self.retired: set[Key] = set()  # those that have yet to be removed from the source
        self.first_number = 0  # of a new key's incidents, whose names must differ from those of its earlier life
        self._only: Collection[Key] | None = None

    @property
    def counters(self) -> Array:
        return self._counters.arrays[0]

    @property
    def residences(self) -> Array:
        return self._residences.arrays[0]

    def load_from(self, source: SnapshotSource, only: Collection[Key] | None) -> None:
        self._source, self._only, self.known = source, only, len(source)
        if only:
            self.limit = self.known + len(only)

    def has(self, key: Key) -> bool:
        return key in self.slots or self._stored(key) is not None

    def forget(self, key: Key) -> None:
        """Free all that is kept of a key that is in memory. Should it come back, it is new."""
        if self._stored(key) is not None:
            self.retired.add(key)
        self.release(key)
        self.known -= 1

    def signature(self) -> str:
        """Snapshots can be restored only by a table with the same signature."""
        counters, *others = (state.signature() for state in self._states)
        for name, stored_name in STORED_NAMES.items():
            counters = counters.replace(repr(name), repr(stored_name))
        return hashlib.sha256(repr([counters, *others]).encode()).hexdigest()[:16]

    def key_bytes(self, width: int | None = None) -> int:
        return sum(state.key_bytes(width or self._width) for state in self._states)

    def check_width(self, width: int) -> None:
        if (size := self.key_bytes(width)) > MAX_KEY_STATE_BYTES:
            raise InputError(
                f"these detectors need {size >> 20:,} MiB a key for {width} field(s), and the limit is "
                f"{MAX_KEY_STATE_BYTES >> 20} MiB; choose fewer fields or a shorter window",
                "state_too_large",
            )

    def widen(self, width: int) -> None:
        self.check_width(width)
        self._width = width
        self._resize(len(self.names))

    def assign_profiles(self, profile_of: Callable[[Key], int]) -> None:
        self._profile_of = profile_of
        self.residences["profile"] = [profile_of(key) for key in self.names]

    def slot(self, key: Key) -> int:
        """The key's slot, bringing it into memory if need be; REFUSED if it is new and there are too many."""
        if (slot := self.slots.get(key)) is not None:
            return slot
        if self._only and key not in self._only:
            return REFUSED
        snapshot = self._stored(key) if self.known > len(self.slots) else None
        if snapshot is None:
            if self.known >= self.limit:
                return REFUSED
            self.known += 1
        slot = self._place(key)
        if snapshot is not None:
            self._load(slot, snapshot)
            self.on_load(key)
        else:
            self.counters["dropped"][slot] = self.first_number
        return slot

    def slots_of(self, column: Text) -> Ints:
        """The slot of each record's key."""
        if not isinstance(column, PackedKeys) or len(self.slots) < _MANY:
            return self._slots_of_labels(column)
        if self._index is None or self._index.is_full:
            self._index = KeyIndex(len(self.slots))
        slots = self._index.find(column)
        if len(rows := np.flatnonzero(slots == UNKNOWN)):
            others = column.take(rows)
            slots[rows] = self._slots_of_labels(others)
            self._index.learn(others, slots[rows])
        return slots

    def _slots_of_labels(self, column: Text) -> Ints:
        slots = list(map(self.slots.get, column.labels))
        slots.append(self.slots.get(None) if NO_TEXT in column.codes else REFUSED)
        if None in slots:
            # In order of arrival, so that the limit refuses the same keys however the records are batched.
            codes, firsts = np.unique(column.codes, return_index=True)
            for code in codes[firsts.argsort()].tolist():
                if slots[code] is None:
                    slots[code] = self.slot(None if code == NO_TEXT else column.labels[code])
            slots = [REFUSED if slot is None else slot for slot in slots]
        return np.array(slots, np.int64)[column.codes]

    def unsaved(self) -> list[Key]:
        """The keys that have changed since `save`."""
        return [self.names[slot] for slot in np.flatnonzero(self.residences["unsaved"]).tolist()]

    def is_unsaved(self, key: Key) -> bool:
        return key in self.slots and bool(self.residences[self.slots[key]].unsaved)

    def snapshot(self, key: Key) -> bytes | None:
        return self._encode(self.slots[key]) if key in self.slots else self._stored(key)

    def save(self, key: Key) -> bytes:
        """A snapshot that the caller puts in the source."""
        self.residences["unsaved"][self.slots[key]] = False
        return self._encode(self.slots[key])

    def restore(self, key: Key, snapshot: bytes) -> None:
        self._load(self.slot(key), snapshot)

    def newest(self) -> list[Key]:
        """The key with the fewest records among those in memory, if there are any."""
        slots = self._slots_in_use()
        return [self.names[slots[self.counters["count"][slots].argmin()]]] if len(slots) else []

    def idlest(self, count: int) -> list[Key]:
        slots = self._slots_in_use()
        order = self.counters["next_seq"][slots].argsort(kind="stable")
        return [self.names[slot] for slot in slots[order[:count]].tolist()]

    def quiet_since(self, time: int) -> list[Key]:
        """The keys in memory whose newest record is from before `time`."""
        counters = self.counters
        return [self.names[slot] for slot in np.flatnonzero(counters["timed"] & (counters["newest_time"] < time))]

    def release(self, key: Key) -> None:
        """Free the slot of a key that is in the source."""
        slot, self._index = self.slots.pop(key), None
        self.clear(slot)
        self._residences.clear(slot)
        self.names[slot] = None
        self._free.append(slot)

    def clear(self, slot: int) -> None:
        for state in self._states:
            state.clear(slot)

    def _stored(self, key: Key) -> bytes | None:
        return None if key in self.retired else self._source.get(key)

    def _slots_in_use(self) -> Ints:
        return np.fromiter(self.slots.values(), np.int64, len(self.slots))

    def _encode(self, slot: int) -> bytes:
        return msgspec.msgpack.encode((self._width, [state.save(slot) for state in self._states]))

    def _load(self, slot: int, snapshot: bytes) -> None:
        width, parts = _SNAPSHOT.decode(snapshot)
        for state, saved in zip(self._states, parts, strict=True):
            state.load(slot, saved, width)

    def _place(self, key: Key) -> int:
        if not self._free:
            used = len(self.names)
            self._resize(used + 1 + used // 16)
            self._free = list(reversed(range(used, len(self.names))))
        slot = self.slots[key] = self._free.pop()
        self.names[slot] = key
        self.residences["profile"][slot] = self._profile_of(key)
        return slot

    def _resize(self, slots: int) -> None:
        self.names += [None] * (slots - len(self.names))
        for state in (self._residences, *self._states):
            state.resize(slots, self._width)
