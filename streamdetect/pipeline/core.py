"""The pipeline that the library, the commands, the service and Spark all run."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from streamdetect.alerts import Alert, incident_name
from streamdetect.arrays import Array, Ints
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.detectors.needs import unmet_need
from streamdetect.limits import MAX_KEYS, MAX_NAME_LENGTH
from streamdetect.pipeline import fields
from streamdetect.pipeline.activity import Activity
from streamdetect.pipeline.admission import INVALID, LATE, PAUSED, PRESENT, REFUSED, UNSCORED, UNTIMED, admit
from streamdetect.pipeline.buckets import dropouts, scoring
from streamdetect.pipeline.buckets.gathering import Closed, Gatherer
from streamdetect.pipeline.buckets.kernel import MOST_ROWS
from streamdetect.pipeline.incidents.watchers import DetectorWatcher, Event, RangeWatcher
from streamdetect.pipeline.incidents.wording import sentence
from streamdetect.pipeline.keys import retirement
from streamdetect.pipeline.keys.column import Key, categories, key_column
from streamdetect.pipeline.keys.table import KeyTable
from streamdetect.pipeline.progress import Progress
from streamdetect.pipeline.result import Buckets, Result, Scores, StraySummary, unscored_warning
from streamdetect.pipeline.role_warnings import Doubts
from streamdetect.pipeline.rules import Rulebook
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.writing.export import iso_time
from streamdetect.settings import StreamSettings

_CHUNK_CELLS = 16_384  # records times fields in one round of kernel calls, so that the round stays in the CPU's cache
_COUNTS = [LATE, INVALID, UNSCORED, PAUSED, UNTIMED]
_NO_TIMES = np.empty(0, np.int64)
_NO_FINDING = np.array((np.nan, np.nan, 0, False, 0), FINDING)
_NO_BAND = np.array((np.nan,) * 4, BAND)


class Pipeline:
    """Scores records in the order given, learns from them, and raises alerts.

    `settings` are a stream's settings, as a dict or a `StreamSettings`. `stream` and `generation` go into the alerts
    and their incidents' names. Records of keys beyond `max_keys` are counted but not scored. Unless `retires` is
    false, `retire_after` runs by the stream's record times. Use it from one thread at a time.
    """

    def __init__(
        self,
        settings: StreamSettings | Mapping[str, Any] | None = None,
        *,
        stream: str = "default",
        generation: int = 1,
        max_keys: int = MAX_KEYS,
        retires: bool = True,
    ) -> None:
        self.settings = StreamSettings.read({} if settings is None else settings)
        self.stream = stream
        self.generation = generation
        self.records = 0
        self.fields: tuple[str, ...] = ()
        self.watchers = [DetectorWatcher(options) for options in self.settings.detectors]
        self._ranges = RangeWatcher()
        states = [state for watcher in self.watchers for state in (watcher.detector.state, watcher.state)]
        rule, step = self.settings.active_when, self.settings.step
        self._activity = Activity(self.settings, rule) if rule else None
        self.gatherer = Gatherer(self.settings, step, self._activity) if step else None
        if self.gatherer:
            states = [*map(self.gatherer.by_measure, states), self.gatherer.state]
        states += [self._activity.state] if self._activity else []
        self.keys = KeyTable([self._ranges.state, *states], max_keys)
        self._decoder = Decoder(self.settings)
        self._tally = np.zeros(PRESENT, np.int64)
        self._unreadable = self._counted_from = self._retired = 0
        self._retires = retires
        self._swept: int | None = None
        self._needs: list[str] = []
        self._doubts = Doubts(self.settings)
        self._alerts_raised = 0
        self._set_fields(self.settings.fields or ())

    @property
    def retired_at(self) -> int:
        """The seq before which keys were last retired."""
        return self.keys.first_number // MOST_ROWS

    @retired_at.setter
    def retired_at(self, seq: int) -> None:
        self.keys.first_number = seq * MOST_ROWS  # above any number that an earlier life can have reached

    def process(self, table: Any, *, bands: bool = False) -> Result:
        """Score and learn a NumPy array, a pandas or polars frame, an Arrow table or a list of dicts."""
        if isinstance(table, Batch):
            batch, decoder = table, self._decoder
        else:
            batch, decoder = self._decoder.table(table)
        if batch.fields != self._settled_columns or self._needs:
            self._meet_columns(batch)
        self._decoder = decoder
        count, width = len(batch.values), len(self._sources)
        result = Result(self.records, {}, [], [], {})
        for watcher in self.watchers:
            result.scores[watcher.name] = Scores(np.empty(count, FINDING))
            if bands and not self.gatherer:
                result.bands[watcher.name] = np.empty((count, width), BAND)
        if self.gatherer:
            self._process_buckets(self.keyed(batch), self.gatherer, result, bands)
        elif not count:
            return result
        elif self._retire_after:
            for part in self._between_retirements(batch, result):
                self._process_records(batch.take(part), result.part(part))
        else:
            self._process_records(batch, result)
        if batch.strays:
            self._unreadable += len(batch.strays)
            result.warnings += StraySummary().add(batch.strays).warnings()
        if self._needs:
            result.advice += self._needs
        if batch.texts:
            result.advice += self._doubts.about(batch)
        if result.advice:
            result.warnings += dict.fromkeys(result.advice)
        if result.refused:
            result.warnings.append(unscored_warning(len(result.refused), self.keys.limit))
        return result

    def keyed(self, batch: Batch) -> Batch:
        """The batch, but without the sensor of long records among the fields that evidently tell keys apart."""
        if (sensor := self.settings.sensor_field) not in batch.evident_key:
            return batch
        return replace(batch, evident_key=tuple(name for name in batch.evident_key if name != sensor))

    def score(self, table: Any) -> Result:
        """Score records against the models as they are, and leave everything unchanged."""
        result = self.trial().process(table)
        result.alerts = []
        return result

    def trial(self) -> "Pipeline":
        """A frozen copy, which takes each key's state from this pipeline when it first needs it."""
        trial = Pipeline(self.settings.without_learning(), stream=self.stream, max_keys=self.keys.limit, retires=False)
        trial.resume(self.progress())
        trial.keys.use_shelf(self.keys)
        trial._decoder = self._decoder
        return trial

    def configure(self, settings: StreamSettings | Mapping[str, Any]) -> None:
        """Change the rules, such as `frozen` or `sensitivity`, from the next record on. The models stay as they are."""
        settings = StreamSettings.read(settings)
        settings.require_models_of(self.settings)
        self.settings, self._doubts = settings, Doubts(settings)
        self._decoder = Decoder(settings, self._decoder.schema)
        self._set_fields(self.fields)

    def close_incidents(
        self, key: Key, detector: str | None = None, sensors: Collection[str] | None = None
    ) -> list[Alert]:
        """Resolve the key's open incidents, or only that of one detector, or of some silent sensors."""
        if (slot := self.keys.slot(key)) == REFUSED:
            return []
        self.keys.residences[slot].unsaved = True
        counters = self.keys.counters[slot]
        watchers: list[DetectorWatcher | RangeWatcher] = [self._ranges, *self.watchers]
        seq = int(counters.next_seq) - 1
        events = [watcher.close(seq, slot, self.measures) for watcher in watchers if detector in (None, watcher.name)]
        if self.gatherer and detector in (None, dropouts.DETECTOR):
            events += dropouts.close(self.gatherer.sensors(slot), seq, slot, self.fields, sensors)
        return [
            self._alert(event, int(counters.newest_time) if counters.timed else NO_TIME, {})
            for event in events
            if event
        ]

    def retire(self, keys: Iterable[Key]) -> list[Alert]:
        """Resolve these keys' incidents and free their state. One that comes back is new."""
        alerts = []
        for key in filter(self.keys.has, keys):
            alerts += [alert | {"message": retirement.MESSAGE} for alert in self.close_incidents(key)]
            self.keys.forget(key)
            self._retired += 1
        self.retired_at = self.records
        return alerts

    def active_for(self, key: Key, time: int) -> float:
        """For how many microseconds `active_when` has let the key be watched at `time`; not above 0 in a pause."""
        if self._activity is None or not self.keys.has(key):
            return np.inf
        return self._activity.active_for(self.keys.slot(key), time, self.rules.periods)

    def warm_up_left(self, key: Key = None) -> int:
        """How many more records, or buckets, the key needs before every detector scores it."""
        return max(watcher.detector.warm_up_left(self.keys.slots[key]) for watcher in self.watchers)

    def status(self) -> dict[str, Any]:
        progress = self.progress()
        counted = self.records - self._counted_from
        newest = self.keys.newest()
        missing = {name: counted - count for name, count in zip(self.fields, progress.present, strict=True)}
        return {
            "records": progress.records,
            "keys": self.keys.known,
            "fields": list(self.fields),
            "measures": list(self.measures),
            "missing": {} if self.settings.align else missing,
            "late": progress.late,
            "invalid": progress.invalid,
            "unreadable": progress.unreadable,
            "unscored": progress.unscored,
            "paused": progress.paused,
            "untimed": progress.untimed,
            "retired": progress.retired,
            "needs": self._needs,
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
            tally[PAUSED],
            tally[UNTIMED],
            self._retired,
            self.retired_at,
            self._swept,
        )

    def resume(self, progress: Progress) -> None:
        """Carry on from another pipeline's progress. Its keys come from the shelf, or from `keys.restore`."""
        self._set_fields(progress.fields or self.fields)
        self.records, self._unreadable, self._counted_from = (
            progress.records,
            progress.unreadable,
            progress.counted_from,
        )
        self._retired, self.retired_at, self._swept = progress.retired, progress.retired_at, progress.swept
        self._tally[_COUNTS] = progress.late, progress.invalid, progress.unscored, progress.paused, progress.untimed
        self._tally[PRESENT : PRESENT + len(progress.present)] = progress.present

    def _set_fields(self, fields: tuple[str, ...]) -> None:
        width = max(len(fields), 1)
        self.keys.widen(width)
        self.fields = self.measures = fields
        if self.gatherer:
            self.gatherer.prepare(self.settings, fields)
            self.measures = self.gatherer.names
        self._retire_after = self.settings.retire_after if self._retires else None
        self._tally = np.pad(self._tally, (0, PRESENT + width - len(self._tally)))
        self.rules = Rulebook(self.settings, fields or ("",), self.gatherer.measures if self.gatherer else ())
        self.keys.assign_profiles(self.rules.profile_of)
        self._key_fields = self.settings.key_fields
        self._settled_columns: tuple[str, ...] | None = None

    def _meet_columns(self, batch: Batch) -> None:
        if joining := fields.newcomers(batch, self.fields, self.settings):
            self._set_fields(self.fields + joining)
        self._sources = fields.sources(batch, self.fields)
        # A column that has had no value yet must be looked at again in the next batch.
        settled = self.settings.fields or set(batch.fields) <= {*self.fields, *self._key_fields}
        self._settled_columns = batch.fields if settled and not self.settings.sensor_field else None
        if len(batch):
            texts = () if self.gatherer else tuple(batch.texts.keys() - {*self._key_fields, *batch.evident_key})
            needs = (unmet_need(options, self.measures, texts) for options in self.settings.detectors)
            self._needs = [need for need in needs if need]

    def _between_retirements(self, batch: Batch, result: Result) -> Iterator[slice]:
        """Runs of the batch. Before each, the keys that are due by then are retired."""
        begin = 0
        if self._retire_after and batch.times is not None:
            for end, time in retirement.sweeps(batch.times, self._swept, self._retire_after):
                if end > begin:
                    yield slice(begin, end)
                if idle := self.keys.quiet_since(retirement.horizon(time, self._swept, self._retire_after)):
                    endings = self.retire(sorted(idle, key=str))
                    result.alerts += [alert | {"seq": self.records, "time": iso_time(time)} for alert in endings]
                begin, self._swept = end, time
        yield slice(begin, len(batch))

    def _slots(self, batch: Batch, result: Result) -> Ints:
        """Each record's slot, marked if it is paused; or one for them all."""
        keys = key_column(batch, self._key_fields)
        slots = np.array([self.keys.slot(None)]) if keys is None else self.keys.slots_of(keys)
        if self.keys.known >= self.keys.limit:
            result.refused += (self.records + np.flatnonzero(np.broadcast_to(slots, len(batch)) == REFUSED)).tolist()
        if self._activity:
            slots = self._activity.mark(
                batch, slots, self.records, self.keys.counters, self.rules.periods, result.advice
            )
        return slots

    def _process_records(self, batch: Batch, result: Result) -> None:
        slots, count = self._slots(batch, result), len(batch.values)
        step = max(_CHUNK_CELLS // len(self._sources), 64)
        for begin in range(0, count, step):
            part = slice(begin, begin + step)
            self._process_part(batch, part, slots if len(slots) == 1 else slots[part], result)
        self.records += count

    def _process_buckets(self, batch: Batch, gatherer: Gatherer, result: Result, bands: bool) -> None:
        parts = []
        for run in self._between_retirements(batch, result):
            records = batch if run.stop - run.start == len(batch) else batch.take(run)
            slots = self._slots(records, result) if len(records) else _NO_TIMES
            for closed in gatherer.gather(records, slots, self.records, self.keys, self.rules, self._tally):
                parts.append(self._score_buckets(closed, gatherer, result, bands))
            self.records += len(records)
        result.buckets = Buckets.joined(parts)
        for scores in result.scores.values():
            _fill(scores.findings, _NO_FINDING)
        scoring.show_on_closers(result.buckets, result.first_seq, result.scores)
        result.advice += gatherer.warnings(batch)

    def _score_buckets(self, closed: Closed, gatherer: Gatherer, result: Result, bands: bool) -> Buckets:
        buckets = scoring.as_buckets(closed, self.measures, self.keys.names, self.watchers, bands)
        if not len(closed.rows) and self.records:  # a new pipeline goes on, so that one record compiles every kernel
            return buckets
        events = dropouts.events_of(closed.rows, closed.news, self.fields, self.keys.names, gatherer.step)
        invalid = None
        if self._tally[INVALID]:
            invalid, breaches = scoring.watch_ranges(self._ranges, closed, self.rules.fields, self.fields)
            events += breaches
        order = gatherer.own_order(closed.rows["slot"])
        for watcher in self.watchers:
            findings = buckets.scores[watcher.name].findings
            own_bands = scoring.judge(watcher, closed, order, findings, buckets.bands.get(watcher.name))
            events += watcher.watch(closed.rows, closed.values, findings, own_bands, self.rules.measures, self.measures)
            if invalid is not None:
                findings["anomaly"] |= invalid
        for event in sorted(events, key=attrgetter("row")):
            raised = event._replace(seq=int(closed.closers[event.row]))
            result.alerts.append(self._alert(raised, int(closed.rows[event.row].time), {}))
        return buckets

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
                rows, values, given, rows["seq"] - first_seq, self._sources, rules.fields, self.fields
            )
        for watcher in self.watchers:
            kept_findings = result.scores[watcher.name].findings[part]
            kept_bands = result.bands[watcher.name][part] if result.bands else None
            findings = kept_findings if whole else np.empty(admitted, FINDING)
            bands = kept_bands if whole and kept_bands is not None else np.empty(values.shape, BAND)
            if watcher.detector.categorical != ():
                rows["category"] = self._categories(batch.take(part), watcher)[rows["seq"] - first_seq]
            watcher.detector.run(rows, values, findings, bands)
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
        named = self.gatherer.in_words(event.fields, key) if self.gatherer else event.fields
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
            message=event.message or sentence(event.state, event.kind, named, event.manner),
            backfill=False,
        )


def _fill(target: Array, filler: Array) -> None:
    """As opaque items, since NumPy copies a struct member by member."""
    whole = np.dtype((np.void, target.itemsize))
    target.view(whole)[...] = filler.view(whole)


def _scatter(found: Array, positions: Ints, target: Array, filler: Array) -> None:
    _fill(target, filler)
    target[positions] = found
