"""A stream's detectors and rules with the state of all its keys, and the one way that rows are scored."""

from collections.abc import Callable, Sequence

import numpy as np

from streamdetect.arrays import Array, Bools, Floats, Ints
from streamdetect.detectors.base import BAND
from streamdetect.pipeline.activity import Activity
from streamdetect.pipeline.admission import PRESENT, REFUSED
from streamdetect.pipeline.buckets.gathering import Gatherer
from streamdetect.pipeline.incidents.watchers import DetectorWatcher, Event, RangeWatcher
from streamdetect.pipeline.keys.column import key_column
from streamdetect.pipeline.keys.table import KeyTable
from streamdetect.pipeline.result import Result
from streamdetect.pipeline.rules import Rulebook
from streamdetect.records.batch import Batch
from streamdetect.settings import StreamSettings


class Models:
    def __init__(self, settings: StreamSettings, max_keys: int) -> None:
        self.watchers = [DetectorWatcher(options) for options in settings.detectors]
        self.ranges = RangeWatcher()
        self.activity = Activity(settings, settings.active_when) if settings.active_when else None
        self.gatherer = Gatherer(settings, settings.step, self.activity) if settings.step else None
        states = [state for watcher in self.watchers for state in (watcher.detector.state, watcher.state)]
        if self.gatherer:
            states = [*map(self.gatherer.by_measure, states), self.gatherer.state]
        states += [self.activity.state] if self.activity else []
        self.keys = KeyTable([self.ranges.state, *states], max_keys)
        self.tally = np.zeros(PRESENT, np.int64)  # what the kernels count, by the positions in `admission`
        self.prepare(settings, settings.fields or ())

    def prepare(self, settings: StreamSettings, fields: tuple[str, ...]) -> None:
        """Take the present rules, and make room for these fields."""
        width = max(len(fields), 1)
        self.keys.widen(width)
        self.key_fields = settings.key_fields
        self.fields = self.measures = fields  # the measures are what the detectors see
        if self.gatherer:
            self.gatherer.prepare(settings, fields)
            self.measures = self.gatherer.names
        self.tally = np.pad(self.tally, (0, PRESENT + width - len(self.tally)))
        self.rules = Rulebook(settings, fields or ("",), self.gatherer.measures if self.gatherer else ())
        self.keys.assign_profiles(self.rules.profile_of)

    def label_fields(self, batch: Batch) -> set[str]:
        """The text fields that are no part of the key."""
        return batch.texts.keys() - {*self.key_fields, *batch.evident_key}

    def slots(self, batch: Batch, first_seq: int, result: Result) -> Ints:
        """Each record's slot, marked if it is paused; or one for them all."""
        keys = key_column(batch, self.key_fields)
        slots = np.array([self.keys.slot(None)]) if keys is None else self.keys.slots_of(keys)
        if self.keys.known >= self.keys.limit:
            result.refused += (first_seq + np.flatnonzero(np.broadcast_to(slots, len(batch)) == REFUSED)).tolist()
        if self.activity:
            slots = self.activity.mark(batch, slots, first_seq, self.keys.counters, self.rules.periods, result.advice)
        return slots

    def score(
        self,
        rows: Array,
        values: Floats,
        invalid: Bools | None,
        outputs: Sequence[tuple[Array, Array]],
        *,
        order: Ints | None = None,
        categories: Callable[[DetectorWatcher], Ints] | None = None,
    ) -> list[Event]:
        """Run each detector over admitted records or closed buckets, and follow its incidents.

        `outputs` are each detector's findings and bands, to fill in. With `order`, a detector sees each row's values
        in that order.
        """
        events: list[Event] = []
        rules = self.rules.measures if self.gatherer else self.rules.fields
        for watcher, (findings, bands) in zip(self.watchers, outputs, strict=True):
            if categories and watcher.detector.categorical != ():
                rows["category"] = categories(watcher)
            if order is None:
                watcher.detector.run(rows, values, findings, bands)
            else:
                places, ordered_bands = (np.arange(len(order))[:, None], order), np.empty(order.shape, BAND)
                watcher.detector.run(rows, np.ascontiguousarray(values[places]), findings, ordered_bands)
                bands[places] = ordered_bands
            events += watcher.watch(rows, values, findings, bands, rules, self.measures)
            if invalid is not None:
                findings["anomaly"] |= invalid
        return events
