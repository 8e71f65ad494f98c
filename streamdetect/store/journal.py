"""A note that changes with every request: it grows by one entry a commit, and is now and then written anew."""

from collections.abc import Iterator

import numpy as np

from streamdetect.store import catalogue
from streamdetect.store.database import Database, Transaction, Write

_ENTRIES = "FROM notes WHERE stream = ? AND topic GLOB ?"
_RUN_BYTES, _RUN_ENTRIES = 2**22, 1_000
_RUN = "FROM notes WHERE stream = ? AND topic > ? AND topic <= ?"

Run = tuple[str, str]  # the entries after one topic, up to another


class Journal:
    def __init__(self, database: Database, stream: str, topic: str) -> None:
        self._database, self._stream, self._topic = database, stream, topic
        self._next = 0

    def read(self) -> list[bytes]:
        """The entries, oldest first. Call this before writing any."""
        rows = self._database.read(f"SELECT topic, note {_ENTRIES} ORDER BY topic", self._stream, f"{self._topic} *")
        self._next = int(rows[-1][0].rpartition(" ")[2]) + 1 if rows else 0
        return [entry for _, entry in rows]

    def append(self, entry: bytes) -> Write:
        self._next += 1
        return catalogue.set_note(self._stream, f"{self._topic} {self._next - 1:016}", entry)

    def clear(self, transaction: Transaction) -> None:
        transaction.run(f"DELETE {_ENTRIES}", self._stream, f"{self._topic} *")

    def replace(self, entry: bytes) -> Write:
        append = self.append(entry)

        def write(transaction: Transaction) -> None:
            self.clear(transaction)
            append(transaction)

        return write

    def runs(self, after: str | None = None) -> Iterator[Run]:
        """The entries in runs of a few megabytes."""
        after = after or f"{self._topic} "
        query = f"SELECT topic, length(note) {_RUN} ORDER BY topic LIMIT {_RUN_ENTRIES}"
        while rows := self._database.read(query, self._stream, after, f"{self._topic} :"):  # ':' follows the digits
            last = rows[np.cumsum([size for _, size in rows[1:]]).searchsorted(_RUN_BYTES)][0]
            self._next = max(self._next, int(last.rpartition(" ")[2]) + 1)
            yield after, last
            after = last

    def read_runs(self) -> Iterator[list[bytes]]:
        """As `read`, for a journal that may be too long to hold at once."""
        for run in self.runs():
            yield [entry for (entry,) in self._database.read(f"SELECT note {_RUN} ORDER BY topic", self._stream, *run)]

    def delete(self, run: Run) -> Write:
        return lambda transaction: transaction.run(f"DELETE {_RUN}", self._stream, *run)
