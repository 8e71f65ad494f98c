"""Incidents for sensors that fall silent while their machine goes on reporting."""

from collections.abc import Collection, Sequence
from datetime import timedelta

import numpy as np

from streamdetect.alerts import AlertField, State
from streamdetect.arrays import Array
from streamdetect.pipeline.incidents.pace import MARGIN
from streamdetect.pipeline.incidents.tracker import OPENED
from streamdetect.pipeline.incidents.watchers import Event
from streamdetect.pipeline.incidents.wording import duration_in_words
from streamdetect.pipeline.keys.column import Key
from streamdetect.wording import listed

DETECTOR = "sensor_silence"
_NAMES_SHOWN = 4


def events_of(rows: Array, news: Array, names: Sequence[str], keys: Sequence[Key], step: timedelta) -> list[Event]:
    groups: dict[tuple[int, int, int], list[int]] = {}
    for row, field in np.argwhere(news["change"]).tolist():
        groups.setdefault((row, int(news[row, field].number), int(news[row, field].change)), []).append(field)
    events = []
    for (row, number, change), fields in sorted(groups.items()):
        slot, items = int(rows[row].slot), news[row, fields]
        silent = sorted(names[field] for field in fields)
        who = _subject(silent, keys[slot])
        if change == OPENED:
            quiet, usual = (step.total_seconds() * max(round(items[part].max()), 1) for part in ("quiet", "longest"))
            message = f"no reading of {who} for {duration_in_words(quiet)}; usually one in {duration_in_words(usual)}"
        else:
            message = f"readings of {who} are arriving again"
        state: State = "open" if change == OPENED else "resolved"
        event = _event(int(rows[row].seq), slot, number, state, int(items["start"].min()), silent)
        events.append(event._replace(row=row, message=message))
    return events


def close(sensors: Array, seq: int, slot: int, names: Sequence[str], only: Collection[str] | None) -> list[Event]:
    """End a machine's silences, or those of some sensors. Each is timed again from its next reading."""
    events = []
    for number in np.unique(sensors["number"][sensors["silent"]]).tolist():
        members = sensors["silent"] & (sensors["number"] == number)
        silent = sorted(names[field] for field in np.flatnonzero(members).tolist())
        if only is None or any(name in only for name in silent):
            for flag in ("silent", "timed", "held"):
                sensors[flag][members] = False
            event = _event(seq, slot, number, "resolved", int(sensors["start"][members].min()), silent)
            events.append(event._replace(message=f"no longer waiting for {_subject(silent, None)}"))
    return events


def tolerate(sensors: Array, names: Sequence[str], silent: Collection[str]) -> None:
    """Allow these sensors a silence like their latest from now on."""
    for sensor, name in zip(sensors, names, strict=False):
        if name in silent:
            sensor.tolerated = max(sensor.tolerated, MARGIN * sensor.lasted)


def _event(seq: int, slot: int, number: int, state: State, start: int, silent: list[str]) -> Event:
    share = 1 / len(silent)
    fields = [AlertField(name=name, value=None, expected=None, low=None, high=None, share=share) for name in silent]
    return Event(seq, slot, DETECTOR, number, state, "silence", start, max(seq, start), None, fields)


def _subject(silent: list[str], key: Key) -> str:
    return listed(silent, _NAMES_SHOWN) + (f" on {key}" if key else "")
