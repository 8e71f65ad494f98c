"""Many alerts as one message for a Slack incoming webhook."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamdetect.alerts import Alert
from streamdetect.integrations.receivers.filters import Notice
from streamdetect.integrations.receivers.links import incident_url
from streamdetect.wording import counted

_MOST_LINES = 10  # under one heading
_LONGEST_TEXT = 200
# Slack has escapes for three characters only. The joiner after @ is for Mattermost, which pings on a bare @channel.
_PLAIN = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "@": "@\u2060"})
_HEADINGS = {
    "opened": ":red_circle: *{} opened*",
    "opened and resolved": ":large_yellow_circle: *{} opened and resolved*",
    "updated": ":large_orange_circle: *{} updated*",
    "resolved": ":large_green_circle: *{} resolved*",
}


def message(notices: Sequence[Notice], public_url: str) -> dict[str, Any]:
    """A line for each incident, the highest scores first."""
    opened = {notice.alert["incident"] for notice in notices if notice.alert["id"] == notice.first["id"]}
    groups: dict[str, list[Alert]] = {event: [] for event in _HEADINGS}
    for name, notice in {notice.alert["incident"]: notice for notice in notices}.items():
        if notice.alert["state"] != "resolved":
            groups["opened" if name in opened else "updated"].append(notice.alert)
        elif name in opened:
            groups["opened and resolved"].append(notice.first)
        else:
            groups["resolved"].append(notice.alert)
    lines = []
    for event, alerts in groups.items():
        if alerts:
            alerts.sort(key=lambda alert: -(alert["score"] or 0))
            lines.append(_HEADINGS[event].format(counted(len(alerts), "incident")))
            lines += [_line(alert, public_url) for alert in alerts[:_MOST_LINES]]
            if rest := Counter(alert["stream"] for alert in alerts[_MOST_LINES:]):
                streams = ", ".join(_code(stream) for stream, _ in rest.most_common(3)) + ", …" * (len(rest) > 3)
                lines.append(f"and <{public_url}/|{rest.total():,} more> in {streams}")
    return {"text": "\n".join(lines), "unfurl_links": False, "unfurl_media": False}


def _line(alert: Alert, public_url: str) -> str:
    subject = " ".join(_code(name) for name in (alert["stream"], alert["key"]) if name)
    score = "" if alert["score"] is None or alert["state"] == "resolved" else f" (score {alert['score']:.1f})"
    return f"• <{incident_url(public_url, alert)}|{alert['kind']}> {subject}: {_code(alert['message'])}{score}"


def _code(text: str) -> str:
    """Inside backticks, Slack makes neither emphasis nor emoji of a name."""
    text = " ".join(text.split())
    return f"`{(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + '…').translate(_PLAIN)}`"
