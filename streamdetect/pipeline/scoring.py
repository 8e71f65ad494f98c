"""Scoring each record as it is, which is what a stream without `interval` or `align` does."""

from operator import attrgetter

import numpy as np

from streamdetect.arrays import Array, Ints
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.limits import MAX_NAME_LENGTH
from streamdetect.pipeline.admission import INVALID, admit
from streamdetect.pipeline.incidents.alerts import Raised
from streamdetect.pipeline.incidents.watchers import DetectorWatcher, Event
from streamdetect.pipeline.keys.column import categories
from streamdetect.pipeline.models import Models
from streamdetect.pipeline.result import NO_BAND, NO_FINDING, Result, fill
from streamdetect.records.batch import NO_TIME, Batch

_CHUNK_CELLS = 16_384  # records times fields in one round of kernel calls, so that the round stays in the CPU's cache
_NO_TIMES = np.empty(0, np.int64)


def score_records(models: Models, batch: Batch, sources: Ints, first_seq: int, result: Result) -> list[Raised]:
    """Fill in the result's scores and bands. `sources` gives each field's column in the batch."""
    slots, raised = models.slots(batch, first_seq, result), []
    step = max(_CHUNK_CELLS // len(sources), 64)
    for begin in range(0, len(batch.values), step):
        part = slice(begin, begin + step)
        its_slots = slots if len(slots) == 1 else slots[part]
        if events := _score_part(models, batch, part, its_slots, sources, first_seq + begin, result):
            for event in sorted(events, key=attrgetter("seq")):
                row = event.seq - first_seq
                time = NO_TIME if batch.times is None else int(batch.times[row])
                raised.append(Raised(event, time, _labels(models, batch, row)))
    return raised


def _score_part(
    models: Models, batch: Batch, part: slice, slots: Ints, sources: Ints, first_seq: int, result: Result
) -> list[Event]:
    given, rules, keys = batch.values[part], models.rules, models.keys
    times = _NO_TIMES if batch.times is None else batch.times[part]
    rows, values = np.empty(len(given), ROW), np.empty((len(given), len(sources)))
    admitted = admit(
        *(given, times, slots, first_seq, sources, keys.counters, keys.residences),
        *(rules.profiles, rules.fields, rules.periods, models.tally, rows, values),
    )
    outputs = wanted = [
        (scores.findings[part], result.bands[name][part] if result.bands else np.empty(values.shape, BAND))
        for name, scores in result.scores.items()
    ]
    if admitted < len(given):  # the detectors write a row for each admitted record, so theirs must be spread out
        rows, values = rows[:admitted], values[:admitted]
        outputs = [(np.empty(admitted, FINDING), np.empty(values.shape, BAND)) for _ in wanted]

    def categories_for(watcher: DetectorWatcher) -> Ints:
        names = watcher.detector.categorical
        hashes = categories(batch.take(part), models.label_fields(batch) if names is None else names)
        admitted_hashes: Ints = hashes[rows["seq"] - first_seq]
        return admitted_hashes

    events: list[Event] = []
    invalid = None
    if models.tally[INVALID]:
        places = rows["seq"] - first_seq
        invalid, events = models.ranges.watch(rows, values, given, places, sources, rules.fields, models.fields)
    events += models.score(rows, values, invalid, outputs, categories=categories_for)
    if outputs is not wanted:
        for (findings, bands), (all_findings, all_bands) in zip(outputs, wanted, strict=True):
            _spread(findings, rows["seq"] - first_seq, all_findings, NO_FINDING)
            if result.bands:
                _spread(bands, rows["seq"] - first_seq, all_bands, NO_BAND)
    return events


def _labels(models: Models, batch: Batch, row: int) -> dict[str, str]:
    key = models.key_fields or batch.evident_key
    texts = sorted(item for item in batch.texts.items() if item[0] not in key)
    return {name: label[:MAX_NAME_LENGTH] for name, text in texts if (label := text.at(row))}


def _spread(found: Array, places: Ints, target: Array, filler: Array) -> None:
    fill(target, filler)
    target[places] = found
