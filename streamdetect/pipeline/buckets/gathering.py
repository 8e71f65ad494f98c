"""The step between records and detectors under `interval` or `align`."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamdetect.alerts import AlertField
from streamdetect.arrays import Array, Floats, Ints
from streamdetect.detectors.base import ROW
from streamdetect.detectors.slab import FIELDS, KeyedState, Part, Slab
from streamdetect.pipeline import fields
from streamdetect.pipeline.activity import ALWAYS, Activity
from streamdetect.pipeline.buckets.kernel import BUCKET, BY_SENSOR, CELL, GATHERING, MOST_ROWS, PLAN, TRACK, gather
from streamdetect.pipeline.buckets.measures import PER_FIELD, measures_of
from streamdetect.pipeline.buckets.sensors import LEARNT, NEVER, NEWS
from streamdetect.pipeline.buckets.sketch import BINS, SKETCH
from streamdetect.pipeline.incidents.wording import duration_in_words
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.keys.table import KeyTable
from streamdetect.pipeline.rules import Measure, Rulebook
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.settings import StreamSettings
from streamdetect.settings.base import microseconds

_ROUND_CELLS = 16_384  # buckets times measures
_NO_SENSORS = np.empty(0, np.int64)
_NO_FIELD = -2


class Closed(NamedTuple):
    """Buckets to score. Each member has an entry for each."""

    rows: Array  # `seq` is a bucket's first record, and `time` its start
    closers: Ints  # the seq of the record that closed it
    values: Floats  # by measure
    breaches: Floats  # by field: a value outside the valid range, or NaN
    news: Array  # by sensor


class Gatherer:
    def __init__(self, settings: StreamSettings, step: timedelta, activity: Activity | None) -> None:
        self.step = step
        self.aligned = settings.align is not None
        self._activity = activity
        ring = self._intervals(settings.wait) + 1
        self.state = Slab(
            1,
            gathering=Part(GATHERING),
            buckets=Part(BUCKET, ring),
            cells=Part(CELL, ring, FIELDS),
            sketches=Part(SKETCH, 0 if self.aligned else ring, FIELDS),
            tracks=Part(TRACK, FIELDS),
        )
        self._scratch = np.empty(BINS, np.uint32)

    def prepare(self, settings: StreamSettings, fields: tuple[str, ...]) -> None:
        """Take the present settings and fields."""
        self._settings, self._field_of = settings, {name: field for field, name in enumerate(fields)}
        self._width = max(len(fields), 1)
        named = fields or ("",)
        self.measures = [Measure(name, name) for name in named] if self.aligned else measures_of(named)
        self.names = tuple(measure.name for measure in self.measures[: self._measures_for(len(fields))])
        stale_after = self._intervals(settings.align.stale_after if settings.align else "auto")
        settle = self._activity.settle if self._activity else 0
        times = microseconds(self.step), microseconds(settings.wait), settle
        self._plans = np.array([(*times, stale_after, self._intervals(settings.silence_after), self.aligned)], PLAN)

    def by_measure(self, state: KeyedState) -> KeyedState:
        """`state`, sized by measures when it is told of fields."""
        return _Widened(state, self._measures_for)

    def sensors(self, slot: int) -> Array:
        return self.state.arrays[-1]["sensor"][slot]  # type: ignore[no-any-return]

    def gather(
        self, batch: Batch, slots: Ints, first_seq: int, keys: KeyTable, rules: Rulebook, tally: Ints
    ) -> Iterator[Closed]:
        """Take in the records, and yield the buckets that they close, some at a time."""
        times = np.full(len(batch), NO_TIME) if batch.times is None else batch.times
        records = (batch.values, times, slots, *self._layout(batch))
        tables = (rules.profiles, rules.fields, rules.periods, self._activity.week if self._activity else ALWAYS)
        gatherings, buckets, cells, sketches, tracks = self.state.arrays
        state = (gatherings, buckets, cells, sketches, tracks)
        room = MOST_ROWS + min(len(batch), _ROUND_CELLS // len(self.measures) + 16)
        begin = 0
        while True:
            out = (
                np.empty(room, ROW),
                np.empty(room, np.int64),
                np.empty((room, len(self.measures))),
                np.empty((room, self._width)),
                np.empty((room, self._width * self.aligned), NEWS),
            )
            arguments = (records, first_seq, self._plans, tables, keys.counters, keys.residences, tally, state, out)
            begin, count = gather(begin, *arguments, self._scratch)
            yield Closed._make(part[:count] for part in out)
            if begin == len(batch):
                return

    def own_order(self, slots: Ints) -> Ints:
        """For each slot, the measures in the order in which that key met them, on which other keys have no effect."""
        ranks = self.state.arrays[-1]["rank"][slots]
        order: Ints = np.where(ranks > 0, ranks, self._width + 1).argsort(kind="stable")
        if self.aligned:
            return order
        measures = 1 + PER_FIELD * order[:, :, None] + np.arange(PER_FIELD)
        return np.hstack([np.zeros((len(slots), 1), np.int64), measures.reshape(len(slots), PER_FIELD * self._width)])

    def in_words(self, fields: list[AlertField], key: Key) -> list[AlertField]:
        """The fields, named as a sentence should name them."""
        words = {measure.name: measure.words for measure in self.measures}
        named = [field | {"name": words.get(field["name"], field["name"])} for field in fields]
        if named:
            named[0]["name"] += f" on {key}" if key else ""
            if fields[0]["name"] == "count" and not self.aligned:
                named[0]["name"] += f" (records in {duration_in_words(self.step.total_seconds())})"
        return named

    def warnings(self, batch: Batch) -> list[str]:
        """What keeps the batch's records out of every bucket."""
        warnings, align = [], self._settings.align
        if len(batch) and (batch.times is None or batch.times.min() == NO_TIME):
            warnings.append("records without a time are kept but not scored, since they fit no bucket; see time_field")
        if align and align.sensor_field and len(batch):
            long = fields.sensor_readings(batch, self._settings)
            if not (long and long[0].labels):
                warnings.append(f"no record has both {align.sensor_field!r} and a number in {align.value_field!r}")
            elif not self._settings.fields and (left := [n for n in long[0].labels if n not in self._field_of]):
                warnings.append(f"sensor {left[0][:80]!r} is not scored: it has had no number, or is past the limits")
        return warnings

    def _layout(self, batch: Batch) -> tuple[Ints, Ints]:
        """Each long record's field; and the columns to read, with their fields, in an order that no batch changes."""
        others = fields.unscored(self._settings)
        named = sorted((name, column) for column, name in enumerate(batch.fields) if name not in others)
        pairs = [(column, self._field_of[name]) for name, column in named if name in self._field_of]
        sensors = _NO_SENSORS
        if long := fields.sensor_readings(batch, self._settings):
            text, column = long
            pairs.append((column, BY_SENSOR))
            sensors = np.array([*(self._field_of.get(name, _NO_FIELD) for name in text.labels), _NO_FIELD])[text.codes]
        return sensors, np.array(pairs, np.int64).reshape(len(pairs), 2)

    def _measures_for(self, fields: int) -> int:
        return fields if self.aligned else 1 + PER_FIELD * fields

    def _intervals(self, duration: timedelta | str) -> int:
        if isinstance(duration, timedelta):
            return -(-duration // self.step)
        return NEVER if duration == "never" else LEARNT


class _Widened:
    def __init__(self, state: KeyedState, width_for: Callable[[int], int]) -> None:
        self._state, self._width_for = state, width_for

    def resize(self, slots: int, fields: int) -> None:
        self._state.resize(slots, self._width_for(fields))

    def clear(self, slot: int) -> None:
        self._state.clear(slot)

    def save(self, slot: int) -> bytes:
        return self._state.save(slot)

    def load(self, slot: int, saved: bytes, fields: int) -> None:
        self._state.load(slot, saved, self._width_for(fields))

    def key_bytes(self, fields: int) -> int:
        return self._state.key_bytes(self._width_for(fields))

    def signature(self) -> str:
        return self._state.signature()
