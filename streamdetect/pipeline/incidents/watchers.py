"""Each source of incidents, with its state: a detector, or the valid ranges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdetect import detectors
from streamdetect.alerts import AlertField, Kind, State
from streamdetect.arrays import Array, Bools, Floats, Ints
from streamdetect.detectors.base import CALMER, CHANGE, NOISIER, OUTLIER, STUCK
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.pipeline.incidents.muting import TOLERANCE
from streamdetect.pipeline.incidents.tracker import INCIDENT, NOTHING, OPENED, PEAK, RESOLVED, UPDATED, track
from streamdetect.pipeline.incidents.validity import BREACH, track_breaches
from streamdetect.pipeline.incidents.wording import finite, responsible_fields
from streamdetect.settings.detectors import DetectorOptions

_KINDS: dict[int, Kind] = {OUTLIER: "outlier", CHANGE: "change", STUCK: "stuck"}
_STATES: dict[int, State] = {OPENED: "open", UPDATED: "updated", RESOLVED: "resolved"}
_MANNERS = {NOISIER: "varies more than it did", CALMER: "varies less than it did"}
_TOLERANCE_MARGIN = 1.5  # "the like of it" is never exactly the same size


class Event(NamedTuple):
    """A change to an incident, from which the pipeline makes an alert."""

    seq: int
    slot: int
    detector: str
    number: int
    state: State
    kind: Kind
    start: int
    end: int
    score: float | None
    fields: list[AlertField]
    row: int = 0  # among those just watched
    message: str = ""  # if the fields do not tell the story
    manner: str = ""  # of a change that no one value shows


class DetectorWatcher:
    def __init__(self, options: DetectorOptions) -> None:
        self.name = options.label
        self.detector = detectors.build(options)
        self.state = Slab(1, incident=Part(INCIDENT), peaks=Part(PEAK, FIELDS), tolerances=Part(TOLERANCE, FIELDS))

    def watch(
        self, rows: Array, values: Floats, findings: Array, bands: Array, field_rules: Array, names: Sequence[str]
    ) -> list[Event]:
        """Follow the detector's findings."""
        events: list[Event] = []
        index = -1
        while True:
            index, change = track(index + 1, rows, values, findings, bands, field_rules, *self.state.arrays)
            if change == NOTHING:
                return events
            row = rows[index]
            if change == RESOLVED:
                event = self._resolution(int(row.seq), int(row.slot), names)
            else:
                fields = responsible_fields(names, values[index], bands[index])
                event = self._event(int(row.seq), int(row.slot), change, findings[index].score, fields)
                event = event._replace(manner=_MANNERS.get(findings[index].kind, ""))
            events.append(event._replace(row=index))

    def close(self, seq: int, slot: int, names: Sequence[str]) -> Event | None:
        incident = self.state.arrays[0][slot]
        if not incident.open:
            return None
        event = self._resolution(seq, slot, names)
        self.state.arrays[0][slot] = np.zeros((), INCIDENT)  # so that a fault which goes on opens another
        return event

    def tolerate(self, slot: int, kind: Kind, score: float, fields: list[AlertField], names: Sequence[str]) -> None:
        """Keep quiet from now on about the like of an incident with this peak."""
        tolerances = self.state.arrays[2][slot]
        if not fields:
            tolerances[0].score = max(tolerances[0].score, _TOLERANCE_MARGIN * score)
        for field in fields:
            if field["name"] not in names:
                continue
            tolerance = tolerances[names.index(field["name"])]
            if kind == "stuck":
                tolerance.stuck = True
            elif field["value"] is None or field["expected"] is None:
                tolerance.score = max(tolerance.score, _TOLERANCE_MARGIN * score)
            else:
                rise = _TOLERANCE_MARGIN * (field["value"] - field["expected"])
                tolerance.rise, tolerance.fall = max(tolerance.rise, rise), max(tolerance.fall, -rise)

    def _resolution(self, seq: int, slot: int, names: Sequence[str]) -> Event:
        incident, peaks = self.state.arrays[0][slot], self.state.arrays[1][slot]
        return self._event(seq, slot, RESOLVED, incident.score, responsible_fields(names, peaks["value"], peaks))

    def _event(self, seq: int, slot: int, change: int, score: float, fields: list[AlertField]) -> Event:
        incident = self.state.arrays[0][slot]
        number, start, end = int(incident.number), int(incident.start), int(incident.end)
        kind = _KINDS[incident.kind]
        return Event(seq, slot, self.name, number, _STATES[change], kind, start, end, finite(score), fields)


class RangeWatcher:
    name = "valid_range"

    def __init__(self) -> None:
        self.state = Slab(1, breach=Part(BREACH))

    def watch(
        self,
        rows: Array,
        values: Floats,
        given: Floats,
        places: Ints,
        sources: Ints,
        field_rules: Array,
        names: Sequence[str],
    ) -> tuple[Bools, list[Event]]:
        invalid = np.zeros(len(rows), np.bool_)
        events: list[Event] = []
        index = -1
        while True:
            index, change = track_breaches(
                index + 1, rows, values, given, places, sources, self.state.arrays[0], invalid
            )
            if change == NOTHING:
                return invalid, events
            row = rows[index]
            if change == RESOLVED:
                events.append(self._event(int(row.seq), int(row.slot), change, [])._replace(row=index))
                continue
            record = np.where(sources >= 0, given[places[index], sources], np.nan)
            outside = [
                field for field, value in enumerate(record) if np.isfinite(value) and np.isnan(values[index, field])
            ]
            rules = field_rules[row.profile]
            fields = [
                AlertField(
                    name=names[field],
                    value=float(record[field]),
                    expected=None,
                    low=finite(rules[field].valid_low),
                    high=finite(rules[field].valid_high),
                    share=1 / len(outside),
                )
                for field in outside
            ]
            events.append(self._event(int(row.seq), int(row.slot), change, fields)._replace(row=index))

    def close(self, seq: int, slot: int, names: Sequence[str]) -> Event | None:
        breach = self.state.arrays[0][slot]
        if not breach.open:
            return None
        breach.open = False
        return self._event(seq, slot, RESOLVED, [])

    def _event(self, seq: int, slot: int, change: int, fields: list[AlertField]) -> Event:
        breach = self.state.arrays[0][slot]
        number, start, end = int(breach.number), int(breach.start), int(breach.end)
        return Event(seq, slot, self.name, number, _STATES[change], "invalid", start, end, None, fields)
