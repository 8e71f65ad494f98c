"""A note that changes with every request: it grows by one entry a commit, and is now and then written anew."""

from streamdetect.store import catalogue
from streamdetect.store.database import Database, Transaction, Write

_ENTRIES = "FROM notes WHERE stream = ? AND topic GLOB ?"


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
