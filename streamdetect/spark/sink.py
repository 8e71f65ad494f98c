"""Sending a frame's alerts to a service."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from pyspark.sql import DataFrame

from streamdetect.alerts import Alert
from streamdetect.client import Client

_BODY_BYTES = 2**19


def to_service(url: str, token: str | None = None, **options: Any) -> Callable[..., None]:
    """A function for `foreachBatch`, which can also be called on a batch frame. The arguments are `Client`'s.

    It runs on the driver, so the token goes to no executor. The service ignores the alerts that it already has.
    """
    Client(url, token, **options).close()  # refuses a bad URL before the query starts

    def send(alerts: DataFrame, batch_id: int | None = None) -> None:
        with Client(url, token, **options) as client:
            post(client, collected(alerts))

    return send


def collected(frame: DataFrame) -> list[Alert]:
    """A frame's alerts by time, but with each key's in the order that they were raised."""
    alerts: list[Alert] = [row.asDict(recursive=True) for row in frame.collect()]  # type: ignore[misc]
    reached: dict[tuple[str, str | None], datetime] = {}
    timed = []
    for alert in sorted(alerts, key=itemgetter("seq")):
        key = alert["stream"], alert["key"]
        before = reached.get(key, datetime.min.replace(tzinfo=UTC))
        reached[key] = max(before, datetime.fromisoformat(alert["time"])) if alert["time"] else before
        timed.append((reached[key], alert))
    return [alert for _, alert in sorted(timed, key=itemgetter(0))]


def post(client: Client, alerts: list[Alert]) -> None:
    for _, own in groupby(sorted(alerts, key=itemgetter("stream")), itemgetter("stream")):
        for body in _bodies(own):
            client.request("POST", "/v1/alerts", content=body, headers={"Content-Type": "application/json"})


def _bodies(alerts: Iterable[Alert]) -> Iterator[bytes]:
    gathered: list[msgspec.Raw] = []
    size = 0
    for alert in alerts:
        encoded = msgspec.json.encode(alert)
        if gathered and size + len(encoded) > _BODY_BYTES:
            yield msgspec.json.encode({"alerts": gathered})
            gathered, size = [], 0
        gathered.append(msgspec.Raw(encoded))
        size += len(encoded)
    yield msgspec.json.encode({"alerts": gathered})
