"""The replies to requests that had an idempotency key."""

from collections.abc import Callable

from streamdetect.store.codec import decompressed
from streamdetect.store.database import Database, Write
from streamdetect.store.reserve import MOST

_KEPT_SECONDS = 86_400


def find(database: Database, stream: str, key: str) -> tuple[bytes, bytes] | None:
    """The digest of the first request with this key, and its reply."""
    rows = database.read("SELECT digest, reply FROM replies WHERE stream = ? AND key = ?", stream, key)
    return (rows[0][0], decompressed(rows[0][1])) if rows else None


def keep(stream: str, key: str, digest: bytes, arrived: float, reply: Callable[[], bytes]) -> Write:
    """`reply` is called inside the commit, once the alerts have their ids."""
    query = "INSERT INTO replies VALUES (?, ?, ?, ?, ?)"
    return lambda transaction: transaction.run(query, stream, key, arrived, digest, reply())


def expire(database: Database, now: float) -> None:
    expired = "SELECT rowid FROM replies WHERE arrived < ? LIMIT 20000"
    if database.read(expired, before := now - _KEPT_SECONDS):
        database.commit(
            lambda transaction: transaction.run(f"DELETE FROM replies WHERE rowid IN ({expired})", before), reserve=MOST
        )
