"""The outbox: the alerts that should page someone, in order, and how far each receiver has come through them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from streamdetect.alerts import Alert
from streamdetect.store.database import Database, Transaction, Write

_NEWEST = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'pages'"


class Page(NamedTuple):
    id: int
    queued: float
    alert: Alert


def newest(database: Database) -> int:
    return int(database.read(_NEWEST)[0][0])


def after(database: Database, cursor: int, limit: int) -> list[Page]:
    query = (
        "SELECT pages.id, queued, alerts.alert FROM pages JOIN alerts ON alerts.id = pages.alert "
        "WHERE pages.id > ? ORDER BY pages.id LIMIT ?"
    )
    return [Page(page, queued, msgspec.json.decode(text)) for page, queued, text in database.read(query, cursor, limit)]


def trim(database: Database, end: int) -> bool:
    """Remove the pages up to and including `end`. Returns whether there were any."""
    if found := bool(database.read("SELECT 1 FROM pages WHERE id <= ? LIMIT 1", end)):
        database.commit(lambda transaction: transaction.run("DELETE FROM pages WHERE id <= ?", end))
    return found


def cursors(database: Database) -> dict[str, int]:
    return dict(database.read("SELECT name, cursor FROM receivers"))


def reminders(database: Database, receiver: str) -> dict[str, bytes]:
    return dict(database.read("SELECT subject, reminder FROM reminders WHERE receiver = ?", receiver))


def advance(receiver: str, cursor: int, changes: Mapping[str, bytes | None]) -> Write:
    """Move a receiver's cursor, and set its reminders. None removes one."""

    def write(transaction: Transaction) -> None:
        transaction.run("REPLACE INTO receivers VALUES (?, ?)", receiver, cursor)
        for subject, reminder in changes.items():
            if reminder is None:
                transaction.run("DELETE FROM reminders WHERE receiver = ? AND subject = ?", receiver, subject)
            else:
                transaction.run("REPLACE INTO reminders VALUES (?, ?, ?)", receiver, subject, reminder)

    return write


def forget(receivers: Collection[str]) -> Write:
    def write(transaction: Transaction) -> None:
        for name in receivers:
            transaction.run("DELETE FROM receivers WHERE name = ?", name)
            transaction.run("DELETE FROM reminders WHERE receiver = ?", name)

    return write
