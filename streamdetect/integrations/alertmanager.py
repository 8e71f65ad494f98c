"""Incidents as the alerts of Alertmanager's API v2."""

import re
from collections.abc import Sequence
from typing import Any

from streamdetect.integrations.gate import Notice
from streamdetect.integrations.links import incident_url
from streamdetect.integrations.selectors import labels_of
from streamdetect.records.export import iso_time
from streamdetect.settings.integrations import AlertmanagerSettings

PATH = "/api/v2/alerts"

_MISSED_RESENDS = 10  # before Alertmanager ends an alert itself, so that a restart of ours resolves nothing
_CLOCK_SKEW = 5.0  # Alertmanager ignores an earlier end that is still in its future
# Alertmanager tells no one of an alert that ends within its group_wait, which is 30 s by default.
_LINGER = 45.0


def alerts(
    notices: Sequence[Notice], settings: AlertmanagerSettings, public_url: str, now: float
) -> list[dict[str, Any]]:
    """The latest state of each incident. One that is over before it could be sent still fires for a while."""
    unheard = {notice.alert["incident"] for notice in notices if notice.alert["id"] == notice.first["id"]}
    found = []
    for name, notice in {notice.alert["incident"]: notice for notice in notices}.items():
        alert = notice.alert
        if alert["state"] != "resolved":
            ends = now + _MISSED_RESENDS * settings.resend.total_seconds()
        else:
            ends = now + _LINGER if name in unheard else now - _CLOCK_SKEW
        annotations = {
            "summary": " ".join(filter(None, (alert["stream"], alert["key"]))) + f": {notice.first['message']}",
            "description": alert["message"],
            "kind": alert["kind"],
        }
        if alert["score"] is not None:
            annotations["score"] = f"{alert['score']:.1f}"
        found.append(
            {
                "labels": _labels(notice) | settings.labels,
                "annotations": annotations,
                "startsAt": iso_time(round(min(notice.since - _CLOCK_SKEW, ends) * 1e6)),
                "endsAt": iso_time(round(ends * 1e6)),
                "generatorURL": incident_url(public_url, alert),
            }
        )
    return found


def _labels(notice: Notice) -> dict[str, str]:
    """Labels are an alert's identity, so they all come from the incident's first alert."""
    first = notice.first
    own = {
        "alertname": "StreamdetectIncident",
        "stream": first["stream"],
        "key": first["key"] or "",
        "kind": first["kind"],
        "detector": first["detector"],
        "incident": first["incident"],
    }
    labels = {}
    for name, value in (first["labels"] | labels_of(first["key"] or "")).items():
        name = "metric" if name == "__name__" else re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII) or "_"
        labels[f"exported_{name}" if name in own else name] = value
    return {name: value for name, value in (labels | own).items() if value}
