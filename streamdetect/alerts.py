"""An alert, in the one shape that it has in Python, in the store and on the wire."""

import hashlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Kind = Literal["outlier", "change", "stuck", "invalid", "silence"]
State = Literal["open", "updated", "resolved"]


class AlertField(TypedDict):
    name: str
    value: float | None
    expected: float | None
    low: float | None
    high: float | None
    share: float


class Alert(TypedDict):
    id: int
    incident: str
    state: State
    kind: Kind
    stream: str
    key: str | None
    detector: str
    seq: int
    start_seq: int
    end_seq: int | None  # the incident's last abnormal record, once it is resolved
    time: str | None
    score: float | None
    fields: list[AlertField]
    labels: dict[str, str]  # the text fields of the record, other than its key
    message: str
    backfill: bool


class Incident(NamedTuple):
    first: Alert
    last: Alert
    verdict: str | None


def severity(incident: Incident) -> float:
    return max(incident.first["score"] or 0.0, incident.last["score"] or 0.0)


def follow(incidents: dict[str, Incident], alerts: Iterable[Alert]) -> None:
    """Add alerts to incidents that are kept by name."""
    for alert in alerts:
        known = incidents.get(alert["incident"])
        incidents[alert["incident"]] = Incident(known.first if known else alert, alert, None)


def resolution(latest: Alert, why: str) -> Alert:
    """The alert that ends an incident for a reason other than its records."""
    return latest | {"state": "resolved", "end_seq": latest["seq"], "message": why}


def incident_name(stream: str, generation: int, key: str | None, detector: str, number: int) -> str:
    """The same for the same incident in every replay. `number` counts the key's own records."""
    return hashlib.blake2b(ascii((stream, generation, key, detector, number)).encode(), digest_size=10).hexdigest()
