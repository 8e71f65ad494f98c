"""The questions that the dashboard asks of the store."""

from typing import NamedTuple

import msgspec

from streamdetect.alerts import Alert, Incident
from streamdetect.store.database import Database

_UNENDED = 2**62
_RATE_SECONDS = 60.0
_RATE_BATCHES = 2_000
_OF_STREAM = (
    "FROM incidents JOIN alerts AS first ON first.id = first_alert JOIN alerts AS last ON last.id = last_alert "
    "WHERE incidents.stream = ?1"
)
_KEY, _START = "json_extract(last.alert, '$.key')", "json_extract(last.alert, '$.start_seq')"
_END = f"coalesce(json_extract(last.alert, '$.end_seq'), {_UNENDED})"


class Span(NamedTuple):
    """An incident's first and last records."""

    key: str | None
    start: int
    end: int

    @classmethod
    def of(cls, latest: Alert) -> "Span":
        return cls(latest["key"], latest["start_seq"], _UNENDED if latest["end_seq"] is None else latest["end_seq"])


def incidents_between(
    database: Database, stream: str, key: str | None, low: int, high: int, most: int
) -> list[Incident]:
    """The key's incidents that touch the records from seq `low` to `high`, highest score first."""
    query = (
        f"SELECT first.alert, last.alert, verdict {_OF_STREAM} AND {_KEY} IS ?2 AND {_END} >= ?3 AND {_START} <= ?4 "
        "ORDER BY json_extract(last.alert, '$.score') DESC LIMIT ?5"
    )
    rows = database.read(query, stream, key, low, high, most)
    return [Incident(msgspec.json.decode(first), msgspec.json.decode(last), verdict) for first, last, verdict in rows]


def spans(database: Database, stream: str, begin: int, end: int) -> list[Span]:
    """Of the incidents that records from `begin` up to `end` raised, which leaves out silence."""
    query = (
        f"SELECT {_KEY}, {_START}, {_END} {_OF_STREAM} AND json_extract(first.alert, '$.kind') != 'silence' "
        "AND json_extract(first.alert, '$.seq') BETWEEN ?2 AND ?3 - 1"
    )
    return list(map(Span._make, database.read(query, stream, begin, end)))


def open_by_key(database: Database, stream: str) -> dict[str | None, int]:
    return dict(database.read(f"SELECT {_KEY}, count(*) {_OF_STREAM} AND open GROUP BY 1", stream))


def arrivals(database: Database, stream: str, now: float) -> tuple[float | None, float | None]:
    """Records a second over about the last minute, and the seconds since the last of them arrived."""
    query = "SELECT first_seq + count, arrived FROM stored_batches WHERE stream = ? ORDER BY first_seq DESC LIMIT ?"
    rows = database.read(query, stream, _RATE_BATCHES)
    if not rows:
        return None, None
    end, newest = rows[0]
    earlier_end, earlier = next((row for row in rows if row[1] < now - _RATE_SECONDS), rows[-1])
    return (end - earlier_end) / max(now - earlier, 1.0), max(now - newest, 0.0)
