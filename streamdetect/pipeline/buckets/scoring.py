"""Running the detectors over closed buckets."""

from collections.abc import Sequence

import numpy as np

from streamdetect.arrays import Array, Bools, Ints
from streamdetect.detectors.base import BAND, FINDING
from streamdetect.pipeline.buckets.gathering import Closed
from streamdetect.pipeline.incidents.watchers import DetectorWatcher, Event, RangeWatcher
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.result import Buckets, Scores
from streamdetect.records.batch import NO_TEXT, Batch, Text


def judge(watcher: DetectorWatcher, closed: Closed, order: Ints, findings: Array, bands: Array | None) -> Array:
    """Write one detector's findings and bands, and return the bands. It sees each bucket's measures in `order`."""
    own_bands = np.empty(order.shape, BAND)
    places = np.arange(len(order))[:, None], order
    watcher.detector.run(closed.rows, np.ascontiguousarray(closed.values[places]), findings, own_bands)
    bands = np.empty_like(own_bands) if bands is None else bands
    bands[places] = own_bands
    return bands


def watch_ranges(
    ranges: RangeWatcher, closed: Closed, field_rules: Array, fields: Sequence[str]
) -> tuple[Bools, list[Event]]:
    """A bucket is invalid if any value in it was."""
    count, width = closed.breaches.shape
    admitted = np.full((count, width), np.nan)
    return ranges.watch(closed.rows, admitted, closed.breaches, np.arange(count), np.arange(width), field_rules, fields)


def as_buckets(
    closed: Closed, measures: tuple[str, ...], names: Sequence[Key], watchers: list[DetectorWatcher], bands: bool
) -> Buckets:
    """The buckets as users get them, with room for their scores."""
    code_of: dict[str, int] = {}
    keys = [names[slot] for slot in closed.rows["slot"].tolist()]
    codes = np.array([NO_TEXT if key is None else code_of.setdefault(key, len(code_of)) for key in keys], np.int64)
    values = closed.values[:, : len(measures)].copy()
    records = Batch(measures, values, closed.rows["time"].copy(), {"key": Text(codes, list(code_of))})
    scores = {watcher.name: Scores(np.empty(len(values), FINDING)) for watcher in watchers}
    room = {name: np.empty(closed.values.shape, BAND) for name in scores if bands}
    return Buckets(records, closed.rows["seq"].copy(), closed.closers, scores, room)


def show_on_closers(buckets: Buckets, first_seq: int, scores: dict[str, Scores]) -> None:
    """Give each record the verdict of the bucket that it closed; of the most abnormal, if it closed several."""
    if not len(buckets.seqs):
        return
    for name, own in buckets.scores.items():
        order = np.lexsort((np.nan_to_num(own.score, nan=-np.inf), own.anomaly, buckets.seqs))
        worst = order[np.diff(buckets.seqs, append=-1) != 0]
        scores[name].findings[buckets.seqs[worst] - first_seq] = own.findings[worst]
