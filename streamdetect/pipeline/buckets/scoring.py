"""Scoring the buckets that records close."""

from operator import attrgetter

import numpy as np

from streamdetect.detectors.base import BAND, FINDING
from streamdetect.pipeline.admission import INVALID
from streamdetect.pipeline.buckets import dropouts
from streamdetect.pipeline.buckets.gathering import Closed, Gatherer
from streamdetect.pipeline.incidents.alerts import Raised
from streamdetect.pipeline.models import Models
from streamdetect.pipeline.result import NO_FINDING, Buckets, Result, Scores, fill
from streamdetect.records.batch import NO_TEXT, Batch, Text


def score_buckets(
    models: Models, gatherer: Gatherer, batch: Batch, first_seq: int, result: Result, bands: bool
) -> tuple[list[Raised], Buckets]:
    """Take in the records. Each gets, in `result`, the scores of the bucket that it closed."""
    slots = models.slots(batch, first_seq, result) if len(batch) else np.empty(0, np.int64)
    raised, parts = [], []
    for closed in gatherer.gather(batch, slots, first_seq, models.keys, models.rules, models.tally):
        parts.append(_as_buckets(models, closed, bands))
        if len(closed.rows) or not first_seq:  # a new pipeline goes on, so that one record compiles every kernel
            raised += _score(models, gatherer, closed, parts[-1])
    buckets = Buckets.joined(parts)
    _show_on_closers(buckets, first_seq, result.scores)
    return raised, buckets


def _score(models: Models, gatherer: Gatherer, closed: Closed, buckets: Buckets) -> list[Raised]:
    events = dropouts.events_of(closed.rows, closed.news, models.fields, models.keys.names, gatherer.step)
    invalid = None
    if models.tally[INVALID]:  # a bucket is invalid if any value in it was
        count, width = closed.breaches.shape
        given = np.full((count, width), np.nan), closed.breaches, np.arange(count), np.arange(width)
        invalid, breaches = models.ranges.watch(closed.rows, *given, models.rules.fields, models.fields)
        events += breaches
    outputs = [
        (scores.findings, buckets.bands[name] if buckets.bands else np.empty(closed.values.shape, BAND))
        for name, scores in buckets.scores.items()
    ]
    events += models.score(closed.rows, closed.values, invalid, outputs, order=gatherer.own_order(closed.rows["slot"]))
    return [
        Raised(event._replace(seq=int(closed.closers[event.row])), int(closed.rows[event.row].time), {})
        for event in sorted(events, key=attrgetter("row"))
    ]


def _as_buckets(models: Models, closed: Closed, bands: bool) -> Buckets:
    """The buckets as users get them, with room for their scores."""
    code_of: dict[str, int] = {}
    keys = [models.keys.names[slot] for slot in closed.rows["slot"].tolist()]
    codes = np.array([NO_TEXT if key is None else code_of.setdefault(key, len(code_of)) for key in keys], np.int64)
    values = closed.values[:, : len(models.measures)].copy()
    records = Batch(models.measures, values, closed.rows["time"].copy(), {"key": Text(codes, list(code_of))})
    scores = {watcher.name: Scores(np.empty(len(values), FINDING)) for watcher in models.watchers}
    room = {name: np.empty(closed.values.shape, BAND) for name in scores if bands}
    return Buckets(records, closed.rows["seq"].copy(), closed.closers, scores, room)


def _show_on_closers(buckets: Buckets, first_seq: int, scores: dict[str, Scores]) -> None:
    """A record that closed several buckets gets the scores of the most abnormal."""
    for name, own in buckets.scores.items():
        fill(scores[name].findings, NO_FINDING)
        if len(buckets.seqs):
            order = np.lexsort((np.nan_to_num(own.score, nan=-np.inf), own.anomaly, buckets.seqs))
            worst = order[np.diff(buckets.seqs, append=-1) != 0]
            scores[name].findings[buckets.seqs[worst] - first_seq] = own.findings[worst]
