"""A stream's saved models: a snapshot for each key, and a mark that says where replay starts."""

import zlib
from collections.abc import Collection, Mapping
from typing import Literal

import cramjam
import msgspec

from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.progress import Progress
from streamdetect.store.codec import decompressed
from streamdetect.store.database import Database, Transaction, Write


class DamagedCheckpointError(Exception):
    """Saved state fails its checksum."""


class Mark(msgspec.Struct, frozen=True):
    """Every key's snapshot includes its records before `replay_from`, and none from `progress.records` on."""

    replay_from: int
    progress: Progress

    @property
    def start(self) -> Progress:
        """The progress that a replay begins with."""
        return msgspec.structs.replace(self.progress, records=self.replay_from)


class Checkpoint:
    """A pipeline can load its keys from it, as a `SnapshotSource`."""

    def __init__(self, database: Database, stream: str, tier: Literal["live", "base"]) -> None:
        self._database = database
        self._where = (stream, tier)

    def __len__(self) -> int:
        return int(
            self._database.read("SELECT count(*) FROM snapshots WHERE stream = ? AND tier = ?", *self._where)[0][0]
        )

    def get(self, key: Key, /) -> bytes | None:
        query = "SELECT snapshot FROM snapshots WHERE stream = ? AND tier = ? AND key = ?"
        rows = self._database.read(query, *self._where, msgspec.json.encode(key))
        return decompressed(_verified(rows[0][0])) if rows else None

    def saved_keys(self) -> list[Key]:
        rows = self._database.read("SELECT key FROM snapshots WHERE stream = ? AND tier = ?", *self._where)
        return [msgspec.json.decode(key) for (key,) in rows]

    def mark(self) -> Mark | None:
        rows = self._database.read("SELECT mark FROM checkpoints WHERE stream = ? AND tier = ?", *self._where)
        return msgspec.json.decode(_verified(rows[0][0]), type=Mark) if rows else None

    def save(self, mark: Mark, snapshots: Mapping[Key, bytes], gone: Collection[Key] = ()) -> Write:
        """The snapshots of the keys that are `gone` are removed first."""
        removed = [(*self._where, msgspec.json.encode(key)) for key in gone]
        rows = [
            (*self._where, msgspec.json.encode(key), _sealed(self._packed(snapshot)))
            for key, snapshot in snapshots.items()
        ]
        sealed_mark = _sealed(msgspec.json.encode(mark))

        def write(transaction: Transaction) -> None:
            transaction.connection.executemany(
                "DELETE FROM snapshots WHERE stream = ? AND tier = ? AND key = ?", removed
            )
            transaction.connection.executemany(
                "INSERT INTO snapshots VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET snapshot = excluded.snapshot", rows
            )
            transaction.run("REPLACE INTO checkpoints VALUES (?, ?, ?)", *self._where, sealed_mark)

        return write

    def clear(self, transaction: Transaction) -> None:
        for table in ("snapshots", "checkpoints"):
            transaction.run(f"DELETE FROM {table} WHERE stream = ? AND tier = ?", *self._where)

    def copy_to_live(self, transaction: Transaction) -> None:
        query = (
            "INSERT INTO snapshots SELECT stream, 'live', key, snapshot FROM snapshots WHERE stream = ? AND tier = ?"
        )
        transaction.run(query, *self._where)

    def _packed(self, snapshot: bytes) -> bytes:
        """The base is compressed, since retention needs room for it before it can free any."""
        return bytes(cramjam.zstd.compress(snapshot, 1)) if self._where[1] == "base" else snapshot


class Milestones:
    """Earlier snapshots of single keys, so that feedback need not replay a stream from its start."""

    def __init__(self, database: Database, stream: str) -> None:
        self._database = database
        self._stream = stream

    def keep(self, keys: Collection[Key], seq: int, spacing: int) -> Write:
        """Copy the keys' live snapshots, which are as of `seq`, unless they have one in this stretch of the log."""
        stretch = seq - seq % spacing
        rows = [(stretch, seq, self._stream, msgspec.json.encode(key)) for key in keys if stretch]
        query = (
            "INSERT OR IGNORE INTO milestones SELECT stream, key, ?, ?, snapshot FROM snapshots "
            "WHERE stream = ? AND tier = 'live' AND key = ?"
        )
        return lambda transaction: transaction.connection.executemany(query, rows)

    def last(self, key: Key, begin: int, end: int) -> tuple[int, bytes] | None:
        """The key's newest one from seq `begin` to `end`, with its seq."""
        query = (
            "SELECT seq, snapshot FROM milestones WHERE stream = ? AND key = ? AND +seq BETWEEN ? AND ? "
            "ORDER BY stretch DESC LIMIT 1"
        )
        rows = self._database.read(query, self._stream, msgspec.json.encode(key), begin, end)
        return (rows[0][0], decompressed(_verified(rows[0][1]))) if rows else None

    def remove_after(self, key: Key, seq: int) -> Write:
        query = "DELETE FROM milestones WHERE stream = ? AND key = ? AND +seq > ?"
        return lambda transaction: transaction.run(query, self._stream, msgspec.json.encode(key), seq)

    def remove_before(self, seq: int) -> Write:
        query = "DELETE FROM milestones WHERE stream = ? AND seq < ?"
        return lambda transaction: transaction.run(query, self._stream, seq)

    def clear(self, transaction: Transaction) -> None:
        transaction.run("DELETE FROM milestones WHERE stream = ?", self._stream)


def _verified(sealed: object) -> bytes:
    if not isinstance(sealed, bytes) or sealed != _sealed(sealed[4:]):
        raise DamagedCheckpointError
    return sealed[4:]


def _sealed(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4) + content
