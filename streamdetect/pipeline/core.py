"""The pipeline that the library, the commands, the service and Spark all run."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamdetect.alerts import Alert, incident_name
from streamdetect.arrays import Array, Ints
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.limits import MAX_KEYS, MAX_NAME_LENGTH
from streamdetect.pipeline import columns
from streamdetect.pipeline.admission import INVALID, LATE, PRESENT, REFUSED, UNSCORED, admit
from streamdetect.pipeline.keys import KeyTable
from streamdetect.pipeline.labels import Key, categories, key_column
from streamdetect.pipeline.result import Result, Scores, stray_warnings, unscored_warning
from streamdetect.pipeline.rules import Rulebook
from streamdetect.pipeline.watchers import DetectorWatcher, Event, RangeWatcher
from streamdetect.pipeline.wording import sentence
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.export import iso_time
from streamdetect.settings import StreamSettings

_CHUNK_CELLS = 16_384  # records times fields in one round of kernel calls, so that the round stays in the CPU's cache
_NO_TIMES = np.empty(0, np.int64)
_NO_FINDING = np.array((np.nan, np.nan, 0, False, 0), FINDING)
_NO_BAND = np.array((np.nan,) * 4, BAND)


class Progress(msgspec.Struct, frozen=True):
    """What a pipeline knows of its stream as a whole. With the keys' snapshots, it is all of the state."""

    records: int = 0
    fields: tuple[str, ...] = ()
    present: tuple[int, ...] = ()  # values, by field
    late: int = 0
    invalid: int = 0
    unreadable: int = 0
    unscored: int = 0
    counted_from: int = 0  # the counts leave out earlier records, which had expired when the models were rebuilt


class Pipeline:
    """Scores records in the order given, learns from them, and raises alerts.

    `settings` are a stream's settings, as a dict or a `StreamSettings`. `stream` and `generation` go into the alerts
    and their incidents' names. Records of keys beyond `max_keys` are counted but not scored. Use it from one thread
    at a time.
    """

    def __init__(
        self,
        settings: StreamSettings | Mapping[str, Any] | None = None,
        *,
        stream: str = "default",
        generation: int = 1,
        max_keys: int = MAX_KEYS,
    ) -> None:
        self.settings = StreamSettings.read({} if settings is None else settings)
        self.stream = stream
        self.generation = generation
        self.records = 0
        self.fields: tuple[str, ...] = ()
        self.watchers = [DetectorWatcher(options) for options in self.settings.detectors]
        self._ranges = RangeWatcher()
        states = [state for watcher in self.watchers for state in (watcher.detector.state, watcher.state)]
        self.keys = KeyTable([self._ranges.state, *states], max_keys)
        self._decoder = Decoder(self.settings)
        self._tally = np.zeros(PRESENT, np.int64)
        self._unreadable = self._counted_from = 0
        self._alerts_raised = 0
        self._set_fields(self.settings.fields or ())

    def process(self, table: Any, *, bands: bool = False) -> Result:
        """Score and learn a NumPy array, a pandas or polars frame, an Arrow table or a list of dicts."""
        if isinstance(table, Batch):
            batch, decoder = table, self._decoder
        else:
            batch, decoder = self._decoder.table(table)
        if batch.fields != self._settled_columns:
            self._meet_columns(batch)
        self._decoder = decoder
        count, width = len(batch.values), len(self._sources)
        result = Result(self.records, {}, [], [], {})
        for watcher in self.watchers:
            result.scores[watcher.name] = Scores(np.empty(count, FINDING))
            if bands:
                result.bands[watcher.name] = np.empty((count, width), BAND)
        if not count:
            return result

        keys = key_column(batch, self._key_fields)
        slots = np.array([self.keys.slot(None)]) if keys is None else self.keys.slots_of(keys)
        unscored = self._tally[UNSCORED]
        step = max(_CHUNK_CELLS // width, 64)
        for begin in range(0, count, step):
            part = slice(begin, begin + step)
            self._process_part(batch, part, slots if keys is None else slots[part], result)
        self.records += count
        if batch.strays:
            self._unreadable += len(batch.strays)
            result.warnings = stray_warnings(batch.strays)
        if self._tally[UNSCORED] > unscored:
            result.unscored = np.flatnonzero(np.broadcast_to(slots, count) == REFUSED)
            result.warnings.append(unscored_warning(len(result.unscored), self.keys.limit))
        return result

    def score(self, table: Any) -> Result:
        """Score records against the models as they are, and leave everything unchanged."""
        trial = Pipeline(self.settings.without_learning(), stream=self.stream, max_keys=self.keys.limit)
        trial.resume(self.progress())
        trial.keys.use_shelf(self.keys)
        trial._decoder = self._decoder
        result = trial.process(table)
        result.alerts = []
        return result

    def configure(self, settings: StreamSettings | Mapping[str, Any]) -> None:
        """Change the rules, such as `frozen` or `sensitivity`, from the next record on. The models stay as they are."""
        settings = StreamSettings.read(settings)
        settings.require_models_of(self.settings)
        self.settings = settings
        self._decoder = Decoder(settings, self._decoder.schema)
        self._set_fields(self.fields)

    def close_incidents(self, key: Key, detector: str | None = None) -> list[Alert]:
        """Resolve the key's open incidents, or only that of one detector."""
        if (slot := self.keys.slot(key)) == REFUSED:
            return []
        self.keys.residences[slot].unsaved = True
        counters = self.keys.counters[slot]
        watchers: list[DetectorWatcher | RangeWatcher] = [self._ranges, *self.watchers]
        seq = int(counters.next_seq) - 1
        events = [watcher.close(seq, slot, self.fields) for watcher in watchers if detector in (None, watcher.name)]
        return [
            self._alert(event, int(counters.newest_time) if counters.timed else NO_TIME, {})
            for event in events
            if event
        ]

    def warm_up_left(self, key: Key = None) -> int:
        """How many more records the key needs before every detector scores it."""
        return max(watcher.detector.warm_up_left(self.keys.slots[key]) for watcher in self.watchers)

    def status(self) -> dict[str, Any]:
        progress = self.progress()
        counted = self.records - self._counted_from
        newest = self.keys.newest()
        return {
            "records": progress.records,
            "keys": self.keys.known,
            "fields": list(self.fields),
            "missing": {name: counted - count for name, count in zip(self.fields, progress.present, strict=True)},
            "late": progress.late,
            "invalid": progress.invalid,
            "unreadable": progress.unreadable,
            "unscored": progress.unscored,
            "warm_up_left": max(map(self.warm_up_left, newest), default=None),
        }

    def progress(self) -> Progress:
        tally = self._tally.tolist()
        present = tuple(tally[PRESENT : PRESENT + len(self.fields)])
        return Progress(
            self.records,
            self.fields,
            present,
            tally[LATE],
            tally[INVALID],
            self._unreadable,
            tally[UNSCORED],
            self._counted_from,
        )

    def resume(self, progress: Progress) -> None:
        """Carry on from another pipeline's progress. Its keys come from the shelf, or from `keys.restore`."""
        self._set_fields(progress.fields or self.fields)
        self.records, self._unreadable, self._counted_from = (
            progress.records,
            progress.unreadable,
            progress.counted_from,
        )
        self._tally[[LATE, INVALID, UNSCORED]] = progress.late, progress.invalid, progress.unscored
        self._tally[PRESENT : PRESENT + len(progress.present)] = progress.present

    def _set_fields(self, fields: tuple[str, ...]) -> None:
        width = max(len(fields), 1)
        self.keys.widen(width)
        self.fields = fields
        self._tally = np.pad(self._tally, (0, PRESENT + width - len(self._tally)))
        self.rules = Rulebook(self.settings, fields or ("",))
        self.keys.assign_profiles(self.rules.profile_of)
        self._key_fields = self.settings.key_fields
        self._settled_columns: tuple[str, ...] | None = None

    def _meet_columns(self, batch: Batch) -> None:
        if joining := columns.newcomers(batch, self.fields, self.settings):
            self._set_fields(self.fields + joining)
        self._sources = columns.sources(batch, self.fields)
        # A column that has had no value yet must be looked at again in the next batch.
        settled = self.settings.fields or set(batch.fields) <= {*self.fields, *self._key_fields}
        self._settled_columns = batch.fields if settled else None

    def _process_part(self, batch: Batch, part: slice, slots: Ints, result: Result) -> None:
        given, rules, keys = batch.values[part], self.rules, self.keys
        times = _NO_TIMES if batch.times is None else batch.times[part]
        first_seq = self.records + part.start
        shape = (len(given), len(self._sources))
        rows, values = np.empty(shape[0], ROW), np.empty(shape)
        admitted = admit(
            *(given, times, slots, first_seq, self._sources, keys.counters, keys.residences),
            *(rules.profiles, rules.fields, rules.periods, self._tally, rows, values),
        )
        whole = admitted == shape[0]
        if not whole:
            rows, values = rows[:admitted], values[:admitted]

        events: list[Event] = []
        invalid = None
        if self._tally[INVALID]:
            invalid, events = self._ranges.watch(
                rows, values, given, first_seq, self._sources, rules.fields, self.fields
            )
        for watcher in self.watchers:
            kept_findings = result.scores[watcher.name].findings[part]
            kept_bands = result.bands[watcher.name][part] if result.bands else None
            findings = kept_findings if whole else np.empty(admitted, FINDING)
            bands = kept_bands if whole and kept_bands is not None else np.empty(values.shape, BAND)
            if watcher.detector.categorical != ():
                rows["category"] = self._categories(batch.take(part), watcher)[rows["seq"] - first_seq]
            events += watcher.watch(rows, values, findings, bands, rules.fields, self.fields)
            if invalid is not None:
                findings["anomaly"] |= invalid
            if not whole:
                _scatter(findings, rows["seq"] - first_seq, kept_findings, _NO_FINDING)
                if kept_bands is not None:
                    _scatter(bands, rows["seq"] - first_seq, kept_bands, _NO_BAND)
        if events:
            for event in sorted(events, key=attrgetter("seq")):
                time = int(times[event.seq - first_seq]) if len(times) else NO_TIME
                result.alerts.append(self._alert(event, time, self._labels(batch, event.seq - self.records)))

    def _labels(self, batch: Batch, row: int) -> dict[str, str]:
        key_fields = self._key_fields or batch.evident_key
        texts = sorted(item for item in batch.texts.items() if item[0] not in key_fields)
        return {name: label[:MAX_NAME_LENGTH] for name, text in texts if (label := text.at(row))}

    def _categories(self, batch: Batch, watcher: DetectorWatcher) -> Ints:
        names = watcher.detector.categorical
        return categories(
            batch, batch.texts.keys() - {*self._key_fields, *batch.evident_key} if names is None else names
        )

    def _alert(self, event: Event, time: int, labels: dict[str, str]) -> Alert:
        key = self.keys.names[event.slot]
        number = event.number + int(self.keys.counters[event.slot].dropped)
        self._alerts_raised += 1
        return Alert(
            id=self._alerts_raised,
            incident=incident_name(self.stream, self.generation, key, event.detector, number),
            state=event.state,
            kind=event.kind,
            stream=self.stream,
            key=key,
            detector=event.detector,
            seq=event.seq,
            start_seq=event.start,
            end_seq=event.end if event.state == "resolved" else None,
            time=iso_time(time),
            score=event.score,
            fields=event.fields,
            labels=labels,
            message=sentence(event.state, event.kind, event.fields),
            backfill=False,
        )


def _scatter(found: Array, positions: Ints, target: Array, filler: Array) -> None:
    target[...] = filler
    target[positions] = found
