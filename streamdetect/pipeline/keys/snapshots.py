"""The state of a pipeline's keys as bytes. This is all that code outside the pipeline sees of them."""

from collections.abc import Collection, Iterable

from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.keys.table import KeyTable, SnapshotSource


class Snapshots:
    """A key is in memory, or only in the source that `load_from` names. It serves as a source itself."""

    def __init__(self, table: KeyTable) -> None:
        self._table = table

    @property
    def signature(self) -> str:
        """A snapshot can be restored only under the signature that it was taken with."""
        return self._table.signature()

    @property
    def in_memory(self) -> Collection[Key]:
        return self._table.slots.keys()

    def __len__(self) -> int:
        return self._table.known

    def __contains__(self, key: Key) -> bool:
        return self._table.has(key)

    def get(self, key: Key, /) -> bytes | None:
        return self._table.snapshot(key)

    def key_bytes(self, fields: int | None = None) -> int:
        """The size of one key's state, with the present number of fields or with that many."""
        return self._table.key_bytes(fields)

    def load_from(self, source: SnapshotSource, only: Collection[Key] | None = None) -> None:
        """Look for each key there before taking it for new, and refuse any but `only`. Call it before any record."""
        self._table.load_from(source, only)

    def restore(self, key: Key, snapshot: bytes) -> None:
        self._table.restore(key, snapshot)

    def unsaved(self) -> list[Key]:
        """The keys that have changed since `take`."""
        return self._table.unsaved()

    def count_unsaved(self) -> int:
        return int(self._table.residences["unsaved"].sum())

    def known(self, saved: Iterable[Key]) -> set[Key]:
        """All the keys, given those that the source holds."""
        return set(saved) - self._table.retired | self._table.slots.keys()

    def take(self, keys: Iterable[Key]) -> tuple[dict[Key, bytes], set[Key]]:
        """For the caller to save: the snapshots of those of the keys that are unsaved, and the keys to remove first."""
        table = self._table
        retired, table.retired = table.retired, set()
        return {key: table.save(key) for key in keys if table.is_unsaved(key)}, retired

    def idlest(self, count: int) -> list[Key]:
        return self._table.idlest(count)

    def evict(self, keys: Iterable[Key]) -> None:
        """Free the memory of keys that are saved in the source."""
        for key in keys:
            self._table.release(key)
