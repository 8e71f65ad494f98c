"""The report's timeline: the file scored in order, and drawn as the dashboard would draw it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from streamdetect.alerts import Incident, follow, severity
from streamdetect.charts.bins import Selection
from streamdetect.charts.history import History, Window
from streamdetect.charts.parts import Source
from streamdetect.charts.timeline import USUAL_FIELDS, timeline
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.keys.column import Key
from streamdetect.records.batch import Batch, pieces
from streamdetect.settings import StreamSettings
from streamdetect.store.database import Database
from streamdetect.store.log import BATCH_CELLS, Arrival, Log
from streamdetect.store.traces import traces_of

# These bound the page's size, however long the file is.
_MOST_KEYS = 8
_MOST_MARKS = 500
_CLOSE_UPS = 30
_CLOSE_UP_FIELDS = 3
_CLOSE_UP_BINS = 600
_OVERVIEW_CELLS = 36_000  # bins times rows, over all keys
_OVERVIEW_BINS = 4_000


@dataclass(frozen=True)
class Series:
    keys: int
    warm_up_left: int | None
    incidents: list[Incident]  # the most severe first
    overviews: list[dict[str, Any]]  # of the keys with the most severe incidents
    close_ups: dict[str, dict[str, Any]]  # by incident


def scan_series(batches: Iterable[Batch], settings: StreamSettings) -> Series | None:
    """None if there is no number to draw. The scores go through a temporary store, so memory stays bounded."""
    pipeline, timed = Pipeline(settings), False
    found: dict[str, Incident] = {}
    with TemporaryDirectory(prefix="streamdetect-report-") as folder, closing(Database(Path(folder))) as database:
        log = Log(database, "report")
        for batch in batches:
            writes = []
            for piece in pieces(batch, BATCH_CELLS // (len(batch.fields) + 1)):
                result = pipeline.process(piece, bands=True)
                follow(found, result.alerts)
                arrival = Arrival(result.first_seq, piece, np.zeros(len(piece), np.bool_), 0)
                writes.append(log.append(arrival, *traces_of(piece, result, pipeline.fields)))
            database.commit(*writes)
            timed |= batch.times is not None
        if not pipeline.fields:
            return None
        return _drawn(log, pipeline, sorted(found.values(), key=severity, reverse=True), timed)


def _drawn(log: Log, pipeline: Pipeline, incidents: list[Incident], timed: bool) -> Series:
    settings = pipeline.settings
    detectors = tuple(detector.label for detector in settings.detectors)

    source = Source.of(log, settings)
    known = source.measures() if source.bucketed else pipeline.fields

    def history(key: Key, leading: Iterable[str], most: int) -> History:
        fields = tuple(dict.fromkeys([*leading, *known]))[:most]
        return History(source, 1, len(known), Selection(source.key_fields, key, fields, detectors, timed))

    def chart(drawn: History, window: Window, most: int) -> dict[str, Any]:
        bins = drawn.between(*window, most)
        low, high = bins.first_seq.min(), bins.last_seq.max()
        marked = [
            each
            for each in incidents
            if each.first["key"] == drawn.selection.key
            and each.last["start_seq"] <= high
            and low <= (each.last["end_seq"] or high)
        ]
        return timeline(bins, drawn.selection, window, marked[:_MOST_MARKS], settings)

    keys = list(dict.fromkeys([*(each.first["key"] for each in incidents), *pipeline.snapshots.in_memory]))[:_MOST_KEYS]
    blamed = Counter(field["name"] for each in incidents for field in each.first["fields"][:1])
    leading = [name for name, _ in blamed.most_common()] if len(known) > USUAL_FIELDS else []
    rows = min(len(known), USUAL_FIELDS) + len(detectors)
    overviews, close_ups = [], {}
    for key in keys:
        drawn = history(key, leading, USUAL_FIELDS)
        if window := drawn.whole():
            overviews.append(chart(drawn, window, min(_OVERVIEW_CELLS // rows // len(keys), _OVERVIEW_BINS)))
    for first, last, _ in incidents[:_CLOSE_UPS]:
        drawn = history(first["key"], (field["name"] for field in first["fields"]), _CLOSE_UP_FIELDS)
        if window := drawn.around(last["start_seq"], last["end_seq"] or last["seq"]):
            close_ups[first["incident"]] = chart(drawn, window, _CLOSE_UP_BINS)
    status = pipeline.status()
    return Series(status["keys"], status["warm_up_left"], incidents, overviews, close_ups)
