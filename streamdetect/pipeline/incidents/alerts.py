"""From a change in an incident to the alert that tells of it."""

from collections.abc import Collection
from typing import NamedTuple

from streamdetect.alerts import Alert, incident_name
from streamdetect.pipeline.admission import REFUSED
from streamdetect.pipeline.buckets import dropouts
from streamdetect.pipeline.incidents.watchers import DetectorWatcher, Event, RangeWatcher
from streamdetect.pipeline.incidents.wording import sentence
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.models import Models
from streamdetect.records.batch import NO_TIME
from streamdetect.records.writing.export import iso_time


class Raised(NamedTuple):
    """An event, with the time and the labels of the record or the bucket that raised it."""

    event: Event
    time: int
    labels: dict[str, str]


class AlertMaker:
    def __init__(self, models: Models, stream: str, generation: int) -> None:
        self._models, self._stream, self._generation = models, stream, generation
        self._count = 0

    def alert(self, raised: Raised, *, backfill: bool = False) -> Alert:
        (event, time, labels), keys, gatherer = raised, self._models.keys, self._models.gatherer
        key = keys.names[event.slot]
        number = event.number + int(keys.counters[event.slot].dropped)
        named = gatherer.in_words(event.fields, key) if gatherer else event.fields
        self._count += 1
        return Alert(
            id=self._count,
            incident=incident_name(self._stream, self._generation, key, event.detector, number),
            state=event.state,
            kind=event.kind,
            stream=self._stream,
            key=key,
            detector=event.detector,
            seq=event.seq,
            start_seq=event.start,
            end_seq=event.end if event.state == "resolved" else None,
            time=iso_time(time),
            score=event.score,
            fields=event.fields,
            labels=labels,
            message=event.message or sentence(event.state, event.kind, named, event.manner),
            backfill=backfill,
        )

    def close(
        self, key: Key, why: str = "", detector: str | None = None, sensors: Collection[str] | None = None
    ) -> list[Alert]:
        """Resolve the key's open incidents, or only that of one detector, or of some silent sensors."""
        models = self._models
        if (slot := models.keys.slot(key)) == REFUSED:
            return []
        models.keys.residences[slot].unsaved = True
        counters = models.keys.counters[slot]
        seq, time = int(counters.next_seq) - 1, int(counters.newest_time) if counters.timed else NO_TIME
        watchers: list[DetectorWatcher | RangeWatcher] = [models.ranges, *models.watchers]
        events = [watcher.close(seq, slot, models.measures) for watcher in watchers if detector in (None, watcher.name)]
        if models.gatherer and detector in (None, dropouts.DETECTOR):
            events += dropouts.close(models.gatherer.sensors(slot), seq, slot, models.fields, sensors)
        return [self.alert(Raised(each._replace(message=why or each.message), time, {})) for each in events if each]
