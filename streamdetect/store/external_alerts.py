"""Alerts that were raised elsewhere, such as on Spark. A sender may repeat itself, and each is stored once."""

import hashlib
from collections.abc import Sequence

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.store import catalogue
from streamdetect.store.alerts import AlertLog
from streamdetect.store.database import Database, Write

_TOPIC = "posted"

Ends = tuple[Alert, Alert]  # an incident's first and latest alerts


def news_among(log: AlertLog, stream: str, alerts: Sequence[Alert]) -> tuple[int, list[Write]]:
    """How many of a stream's alerts are news, and the writes that store those. Call it in the stream's turn."""
    incidents: dict[str, Ends] = {}  # with this request's alerts
    news: list[Alert] = []
    live: list[str] = []

    def find(name: str) -> Ends | None:
        if name not in incidents and (stored := log.incident(name)):
            if stored.first["stream"] != stream:
                raise InputError(f"incident {name} belongs to another stream", "incident_taken", status=409)
            incidents[name] = stored.first, stored.last
        return incidents.get(name)

    for given in alerts:
        # A job that starts from a new checkpoint counts records from 0 again, and so may use a name for another
        # event. That one takes the next name in a chain, and later alerts are about the newest in the chain.
        name, chain = given["incident"], []
        while ends := find(name):
            chain.append(ends)
            name = hashlib.blake2b(name.encode(), digest_size=10).hexdigest()
        if given["state"] == "open":
            chain = [ends for ends in chain if _opened_by(ends[0], given)]
        alert = given | {"incident": chain[-1][0]["incident"] if chain else name}
        if not chain or _follows(chain[-1][1], alert):
            news.append(alert)
            incidents[alert["incident"]] = chain[-1][0] if chain else alert, alert
        elif not alert["backfill"]:
            live.append(alert["incident"])  # if it opened in backfill and is still open, it pages now
    return len(news), [catalogue.set_note(stream, _TOPIC, b"1"), log.append(news), *map(log.start_paging, live)]


def takes_alerts(database: Database, stream: str) -> bool:
    """Whether posted alerts made the stream."""
    return bool(catalogue.note(database, stream, _TOPIC))


def refuse_feedback(database: Database, stream: str) -> None:
    _refuse(database, stream, "its models are not here, so feedback cannot reach them; change the job's settings")


def refuse_records(database: Database, stream: str) -> None:
    _refuse(database, stream, "post records to a stream of another name")


def _refuse(database: Database, stream: str, advice: str) -> None:
    if takes_alerts(database, stream):
        message = f"the alerts of stream {stream!r} are posted by a job such as Spark; {advice}"
        raise InputError(message, "posted_stream", status=409)


def _opened_by(first: Alert, opening: Alert) -> bool:
    """`seq` depends on where the micro-batches ended, so it decides only where there is no time."""
    return first["time"] == opening["time"] and (opening["time"] is not None or first["seq"] == opening["seq"])


def _follows(latest: Alert, alert: Alert) -> bool:
    if latest["state"] == "resolved" or alert["state"] == "open":
        return False
    return alert["state"] == "resolved" or (alert["seq"] > latest["seq"] and alert["kind"] != latest["kind"])
