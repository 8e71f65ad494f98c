"""Which alerts one receiver hears of, and when. It reads no clock, so a backlog is judged as it would have been live.

A receiver that has heard of an incident hears all the rest of it, whatever its filters say.

Alertmanager passes an incident on only after a wait, and not at all if it has ended by then. For such a receiver each
incident begins on hold: it is remembered, even if it resolves, until the receiver has had it for long enough.
"""

import heapq
import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from streamdetect.alerts import Alert, resolution
from streamdetect.integrations.patterns import matches
from streamdetect.settings.integrations import ReceiverSettings


class Waiting(msgspec.Struct, tag=True):
    """An incident that is announced at `until`, unless it resolves first."""

    until: float
    alerts: list[Alert]


class Announced(msgspec.Struct, tag=True):
    since: float
    first: Alert
    latest: Alert
    held: bool = False
    sent: float | None = None  # when the receiver took it, if it is held

    @property
    def notice(self) -> "Notice":
        return Notice(self.latest, self.since, self.first, self.held)


class Cooling(msgspec.Struct, tag=True):
    """A key whose next incident must wait."""

    until: float


class Notice(msgspec.Struct):
    """An alert to send, with the time and the alert that announced its incident."""

    alert: Alert
    since: float
    first: Alert
    held: bool


Reminder = Waiting | Announced | Cooling
_REMINDER = msgspec.json.Decoder(Reminder)


class ReceiverFilter:
    def __init__(self, settings: ReceiverSettings, saved: dict[str, bytes], *, holds: bool = False) -> None:
        self._settings, self._holds = settings, holds
        self._reminders: dict[str, Reminder] = {subject: _REMINDER.decode(each) for subject, each in saved.items()}
        self._timers = sorted(_timer(s, each) for s, each in self._reminders.items() if not isinstance(each, Announced))
        self._held: dict[str, Announced] = {}
        self._changed: set[str] = set()
        for name, reminder in list(self._reminders.items()):
            if isinstance(reminder, Announced) and reminder.held:
                # A receiver's name may pass from an Alertmanager to a webhook, which must not keep its holds.
                self._follow(name, replace(reminder, held=holds))

    @property
    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def held_since(self) -> float:
        """When the receiver took the first of the incidents that are on hold."""
        return min((each.sent for each in self._held.values() if each.sent is not None), default=math.inf)

    def announced(self) -> list[Notice]:
        """The incidents that the receiver has heard of, and that are open or on hold."""
        return [reminder.notice for reminder in self._reminders.values() if isinstance(reminder, Announced)]

    def admit(self, alert: Alert, now: float) -> list[Notice]:
        """What to send, given that `alert` was raised at `now`."""
        notices = self.release(now)
        name, ended = alert["incident"], alert["state"] == "resolved"
        match self._reminders.get(name):
            case Announced() as reminder:
                notices.append(self._follow(name, replace(reminder, latest=alert)))
            case Waiting(until, alerts):
                self._set(name, None if ended else Waiting(until, [*alerts, alert]))
            case _ if not ended and self._wants(alert):
                least = self._settings.min_duration
                self._wait(name, Waiting(now + (least.total_seconds() if least else 0), [alert]))
        return notices + self.release(now)

    def release(self, now: float) -> list[Notice]:
        """The incidents that have waited long enough by `now`."""
        notices = []
        while self.next_due <= now:
            due, _, subject = heapq.heappop(self._timers)
            match self._reminders.get(subject):
                case Cooling(until) if until == due:
                    self._set(subject, None)
                case Waiting(until, alerts) if until == due:
                    notices += self._announce(alerts, due)
        return notices

    def mark_sent(self, incidents: Iterable[str], now: float) -> None:
        """The receiver has taken these incidents, so their holds run from now, unless they run already."""
        for name in incidents:
            if (reminder := self._held.get(name)) and reminder.sent is None:
                self._set(name, replace(reminder, sent=now))

    def end_holds(self, sent_by: float, receiver_started: float) -> list[Notice]:
        """End the holds of what was sent by that time. What the receiver has lost in a restart is to be sent again."""
        notices = []
        for name, reminder in list(self._held.items()):
            if reminder.sent is not None and reminder.sent < receiver_started:
                notices.append(self._follow(name, replace(reminder, sent=None)))
            elif reminder.sent is not None and reminder.sent <= sent_by:
                notices.append(self._follow(name, replace(reminder, held=False, sent=None)))
        return notices

    def followed(self) -> list[str]:
        return [name for name, reminder in self._reminders.items() if not isinstance(reminder, Cooling)]

    def abandon(self, incidents: list[str]) -> list[Notice]:
        """End incidents that are known to be over, though their resolutions never came."""
        notices = []
        for name in incidents:
            match self._reminders.get(name):
                case Announced(latest=latest) as reminder if latest["state"] != "resolved":
                    ending = resolution(latest, "the incident is no longer open")
                    notices.append(self._follow(name, replace(reminder, latest=ending)))
                case Waiting():
                    self._set(name, None)
        return notices

    def changes(self) -> dict[str, bytes | None]:
        """What to save since the last call."""
        changed, self._changed = self._changed, set()
        return {s: msgspec.json.encode(self._reminders[s]) if s in self._reminders else None for s in changed}

    def _announce(self, alerts: list[Alert], now: float) -> list[Notice]:
        first = alerts[0]
        if cooldown := self._settings.cooldown:
            key = ascii((first["stream"], first["key"]))
            if isinstance(cooling := self._reminders.get(key), Cooling) and cooling.until > now:
                self._wait(first["incident"], Waiting(cooling.until, alerts))
                return []
            self._wait(key, Cooling(now + cooldown.total_seconds()))
        self._set(first["incident"], Announced(now, first, alerts[-1], self._holds))
        return [Notice(alert, now, first, self._holds) for alert in alerts]

    def _follow(self, name: str, reminder: Announced) -> Notice:
        """Remember an announced incident for as long as it is open or on hold."""
        self._set(name, reminder if reminder.held or reminder.latest["state"] != "resolved" else None)
        return reminder.notice

    def _wants(self, alert: Alert) -> bool:
        settings = self._settings
        return (
            any(matches(alert["stream"], pattern) for pattern in settings.streams or ("*",))
            and (settings.kinds is None or alert["kind"] in settings.kinds)
            and (alert["score"] is None or alert["score"] >= settings.min_score)
        )

    def _wait(self, subject: str, reminder: Waiting | Cooling) -> None:
        self._set(subject, reminder)
        heapq.heappush(self._timers, _timer(subject, reminder))

    def _set(self, subject: str, reminder: Reminder | None) -> None:
        self._changed.add(subject)
        if isinstance(reminder, Announced) and reminder.held:
            self._held[subject] = reminder
        else:
            self._held.pop(subject, None)
        if reminder is None:
            del self._reminders[subject]
        else:
            self._reminders[subject] = reminder


def _timer(subject: str, reminder: Waiting | Cooling) -> tuple[float, int, str]:
    """Incidents that fall due together keep the order of the log."""
    return reminder.until, reminder.alerts[0]["id"] if isinstance(reminder, Waiting) else 0, subject
