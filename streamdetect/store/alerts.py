"""The log of alerts, and the incidents that they belong to."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from streamdetect.alerts import Alert, Incident, resolution
from streamdetect.store.database import Database, Transaction, Write

_END = 2**63 - 1
_LAST_ID = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'alerts'"
_PAGE = "INSERT INTO pages (stream, alert, queued) VALUES (?, ?, ?)"
_INCIDENTS = (
    "SELECT first.alert, last.alert, verdict FROM incidents "
    "JOIN alerts AS first ON first.id = first_alert JOIN alerts AS last ON last.id = last_alert"
)


class Entry(NamedTuple):
    id: int
    stream: str
    json: str


class AlertLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.on_stored: Callable[[list[Entry]], object] = lambda _: None  # called in order, after each commit
        self.on_paged: Callable[[], object] = lambda: None  # called after each commit that may have added pages

    def last_id(self) -> int:
        return int(self._database.read(_LAST_ID)[0][0])

    def after(self, after: int, stream: str | None, limit: int) -> list[Entry]:
        of_stream = "stream = ?3 AND" if stream is not None else "?3 IS NULL AND"
        query = f"SELECT id, stream, alert FROM alerts WHERE {of_stream} id > ?1 ORDER BY id LIMIT ?2"
        return list(map(Entry._make, self._database.read(query, after, limit, stream)))

    def incident(self, name: str) -> Incident | None:
        return next(iter(self._incidents("WHERE name = ?", name)), None)

    def open_incidents(self, stream: str) -> list[Incident]:
        return self._incidents("WHERE incidents.stream = ? AND open ORDER BY first_alert", stream)

    def endings(self, stream: str, why: str) -> list[Alert]:
        """The alerts that would resolve all the stream's open incidents."""
        return [resolution(incident.last, why) for incident in self.open_incidents(stream)]

    def count_open(self) -> dict[str, int]:
        return dict(self._database.read("SELECT stream, count(*) FROM incidents WHERE open GROUP BY stream"))

    def newest_incidents(self, stream: str | None, only_open: bool, before: int | None, limit: int) -> list[Incident]:
        """Newest first, those that were opened by an alert with an id below `before`."""
        of_stream = "incidents.stream = ?1" if stream is not None else "?1 IS NULL"
        clauses = f"WHERE {of_stream} AND first_alert < ?2 {'AND open' * only_open} ORDER BY first_alert DESC LIMIT ?3"
        return self._incidents(clauses, stream, before or _END, limit)

    def append(self, alerts: Sequence[Alert]) -> "Appending":
        return Appending(self, alerts)

    def unpaged(self, stream: str) -> list[Alert]:
        """The latest alerts of the open incidents that have not paged, because they opened in backfill."""
        return [each.last for each in self._incidents("WHERE incidents.stream = ? AND open AND NOT paged", stream)]

    def start_paging(self, incident: str) -> Write:
        def write(transaction: Transaction) -> None:
            _start_paging(transaction, incident)
            transaction.after_commit.append(self.on_paged)

        return write

    def paging(self) -> list[Incident]:
        """The open incidents that have paged."""
        return self._incidents("WHERE open AND paged")

    def set_verdict(self, incident: str, verdict: str) -> Write:
        return lambda transaction: transaction.run("UPDATE incidents SET verdict = ? WHERE name = ?", verdict, incident)

    def _incidents(self, clauses: str, *parameters: object) -> list[Incident]:
        rows = self._database.read(f"{_INCIDENTS} {clauses}", *parameters)
        return [
            Incident(msgspec.json.decode(first), msgspec.json.decode(last), verdict) for first, last, verdict in rows
        ]


class Appending:
    """A write that stores alerts. It fills `stored` with them as they are stored, each with its `id`."""

    def __init__(self, log: AlertLog, alerts: Sequence[Alert]) -> None:
        self._log, self._alerts = log, alerts
        self.stored: list[Alert] = []

    def __call__(self, transaction: Transaction) -> None:
        if not self._alerts:
            return
        [last] = transaction.run(_LAST_ID).fetchone()
        self.stored[:] = [alert | {"id": number} for number, alert in enumerate(self._alerts, last + 1)]
        entries = [Entry(alert["id"], alert["stream"], msgspec.json.encode(alert).decode()) for alert in self.stored]
        transaction.connection.executemany("INSERT INTO alerts VALUES (?, ?, ?)", entries)
        for alert in self.stored:
            # An incident that is new and resolved was deleted with its stream, and may have paged before that.
            [(paged,)] = transaction.connection.execute(
                "INSERT INTO incidents "
                "VALUES (:incident, :stream, :state != 'resolved', :id, :id, NULL, :state = 'resolved') "
                "ON CONFLICT DO UPDATE SET open = excluded.open, last_alert = excluded.last_alert RETURNING paged",
                alert,
            )
            if paged:
                transaction.run(_PAGE, alert["stream"], alert["id"], time.time())
            elif not alert["backfill"]:
                _start_paging(transaction, alert["incident"])
        transaction.after_commit += [lambda: self._log.on_stored(entries), self._log.on_paged]


def _start_paging(transaction: Transaction, incident: str) -> None:
    """Page with what an open incident has said so far."""
    query = (
        "UPDATE incidents SET paged = 1 WHERE name = ? AND open AND NOT paged RETURNING stream, first_alert, last_alert"
    )
    for stream, *alerts in transaction.run(query, incident).fetchall():
        for alert in sorted(set(alerts)):
            transaction.run(_PAGE, stream, alert, time.time())
