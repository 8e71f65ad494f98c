"""Work that is too large for one commit, since other streams wait for each: a long request, or a deletion.

A row in `unfinished` hides what has been written so far, and says after a failure or a crash what is left to remove.
"""

import time
from functools import partial

from streamdetect.store import reserve
from streamdetect.store.alerts import AlertLog
from streamdetect.store.database import Database, Transaction, Write

_STEP_SECONDS = 0.02
_STEP_LOOPS = 16  # with the rows of a loop, this bounds the room that a step needs
_LARGE_ROWS, _SMALL_ROWS = 8, 64  # in one loop
_MODELS = ("snapshots", "milestones", "checkpoints", "changes", "replies", "notes")


def streams(database: Database) -> list[str]:
    return [name for (name,) in database.read("SELECT stream FROM unfinished")]


def begin(stream: str, first_seq: int, *, deleted: bool = False) -> Write:
    return lambda transaction: transaction.run("REPLACE INTO unfinished VALUES (?, ?, ?)", stream, first_seq, deleted)


def end(stream: str) -> Write:
    return lambda transaction: transaction.run("DELETE FROM unfinished WHERE stream = ?", stream)


def clear_away(database: Database, alerts: AlertLog, stream: str) -> None:
    """Remove what the stream's unfinished work has left, if there is any."""
    query = (
        "SELECT deleted, EXISTS (SELECT 1 FROM streams WHERE name = ?1 AND settings NOT NULL) "
        "FROM unfinished WHERE stream = ?1"
    )
    for deleted, defined in database.read(query, stream):
        staged = "first_seq >= (SELECT first_seq FROM unfinished WHERE stream = ?1)"
        _remove(database, stream, "batches", "rowid", _LARGE_ROWS, staged)
        for table in () if defined else _MODELS:
            _remove(database, stream, table, "rowid", _LARGE_ROWS)
        if deleted:
            _remove_alerts(database, alerts, stream)
        else:
            database.commit(end(stream), reserve=reserve.ALL)


def _remove_alerts(database: Database, alerts: AlertLog, stream: str) -> None:
    """The open incidents and their alerts stay until the last commit, which resolves them."""
    endings = alerts.endings(stream, "the stream was deleted")
    _remove(database, stream, "incidents", "name", _SMALL_ROWS, "NOT open")
    of_open = "FROM incidents WHERE stream = ?1"
    others = f"id NOT IN (SELECT first_alert {of_open} UNION ALL SELECT last_alert {of_open})"
    _remove(database, stream, "alerts", "id", _SMALL_ROWS + 2 * len(endings), others)

    def remove_the_rest(transaction: Transaction) -> None:
        for table in ("pages", "incidents", "alerts"):
            transaction.run(f"DELETE FROM {table} WHERE stream = ?", stream)

    database.commit(remove_the_rest, alerts.append(endings), end(stream), reserve=reserve.ALL)


def _remove(database: Database, stream: str, table: str, key: str, rows: int, condition: str = "true") -> None:
    some = f"SELECT {key} FROM {table} WHERE stream = ?1 AND {condition} LIMIT {rows}"
    step = partial(_remove_some, f"DELETE FROM {table} WHERE {key} IN ({some})", stream)
    while database.read(some, stream):
        database.commit(step, reserve=reserve.ALL)


def _remove_some(statement: str, stream: str, transaction: Transaction) -> None:
    deadline = time.monotonic() + _STEP_SECONDS
    for _ in range(_STEP_LOOPS):
        if not transaction.run(statement, stream).rowcount or time.monotonic() > deadline:
            return
