"""Alertmanager's API v2: incidents as its alerts, and for how long they must fire before it tells anyone."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from streamdetect.integrations.prometheus.selectors import labels_of
from streamdetect.integrations.receivers.filters import Notice
from streamdetect.integrations.receivers.links import incident_url
from streamdetect.records.writing.export import iso_time
from streamdetect.settings.integrations import AlertmanagerSettings

ALERTS_PATH, STATUS_PATH = "/api/v2/alerts", "/api/v2/status"

_MISSED_RESENDS = 10  # before Alertmanager ends an alert itself, so that a restart of ours resolves nothing
_CLOCK_SKEW = 5.0  # Alertmanager ignores an earlier end that is still in its future

_DEFAULT_WAITS = {"group_wait": 30.0, "group_interval": 300.0}
# The slowest route may be a daily digest that our alerts never take, and it must not keep them firing for a day.
_LONGEST_WAIT = 3_600.0
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800, "y": 31_536_000}


class Status(NamedTuple):
    """What an Alertmanager says of itself. The defaults stand in for one that says nothing."""

    started: float = 0.0
    wait: float = max(_DEFAULT_WAITS.values())  # the longest that an alert may wait for its group's next notification

    @property
    def hold(self) -> float:
        """For how long an alert must fire to be sure of a notification, even if Alertmanager's timer is a bit late."""
        return 1.05 * self.wait + 2


def read_status(body: bytes) -> Status | None:
    """None if the body is not an Alertmanager's status."""
    try:
        status = json.loads(body)
        started, config = datetime.fromisoformat(status["uptime"]).timestamp(), status["config"]["original"]
        # Alertmanager writes its configuration anew, with two spaces a level, so this needs no YAML parser.
        [route] = re.findall(r"^route:\n((?: .*\n)+)", config, re.MULTILINE)
    except (ValueError, LookupError, TypeError):
        return None
    waits = [_seconds(text) for text in re.findall(r"^[ -]+group_(?:wait|interval): (\w+)$", route, re.MULTILINE)]
    defaults = [wait for name, wait in _DEFAULT_WAITS.items() if not re.search(f"^  {name}:", route, re.MULTILINE)]
    return Status(started, min(max(waits + defaults, default=0.0), _LONGEST_WAIT))


def alerts(
    notices: Sequence[Notice], settings: AlertmanagerSettings, public_url: str, hold: float, now: float
) -> list[dict[str, Any]]:
    """An alert for each notice. One that is on hold fires even if its incident is over."""
    lease = _MISSED_RESENDS * settings.resend.total_seconds()
    found = []
    for notice in notices:
        alert = notice.alert
        if notice.held:
            ends = now + max(lease, hold + _CLOCK_SKEW)  # so that it notifies even if we stop now
        else:
            ends = now - _CLOCK_SKEW if alert["state"] == "resolved" else now + lease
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


def _seconds(duration: str) -> float:
    return sum(int(number) * _SECONDS[unit] for number, unit in re.findall(r"(\d+)(ms|[smhdwy])", duration))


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
