"""The report's timeline: the file scored in order, and drawn as the dashboard would draw it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamdetect.charts.bins import Selection
from streamdetect.charts.history import History, Window
from streamdetect.charts.timeline import USUAL_FIELDS, timeline
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.labels import Key
from streamdetect.records.batch import Batch, pieces
from streamdetect.service.backtest import IncidentTally, severity
from streamdetect.service.traces import traces_of
from streamdetect.settings import StreamSettings
from streamdetect.store.alerts import Incident
from streamdetect.store.database import Database
from streamdetect.store.log import BATCH_CELLS, Log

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
    pipeline, tally, timed = Pipeline(settings), IncidentTally(), False
    with TemporaryDirectory(prefix="streamdetect-report-") as folder, closing(Database(Path(folder))) as database:
        log = Log(database, "report")
        for batch in batches:
            writes = []
            for piece in pieces(batch, BATCH_CELLS // (len(batch.fields) + 1)):
                result = pipeline.process(piece, bands=True)
                tally.add(result.alerts)
                writes.append(log.append(result.first_seq, piece, traces_of(piece, result, pipeline.fields), 0))
            database.commit(*writes)
            timed |= batch.times is not None
        if not pipeline.fields:
            return None
        return _drawn(log, pipeline, sorted(tally.incidents, key=severity, reverse=True), timed)


def _drawn(log: Log, pipeline: Pipeline, incidents: list[Incident], timed: bool) -> Series:
    settings = pipeline.settings
    detectors = tuple(detector.label for detector in settings.detectors)

    def history(key: Key, leading: Iterable[str], most: int) -> History:
        fields = tuple(dict.fromkeys([*leading, *pipeline.fields]))[:most]
        return History(log, 1, len(pipeline.fields), Selection(settings.key_fields, key, fields, detectors, timed))

    def chart(source: History, window: Window, most: int) -> dict[str, Any]:
        bins = source.between(*window, most)
        low, high = bins.first_seq.min(), bins.last_seq.max()
        marked = [
            each
            for each in incidents
            if each.first["key"] == source.selection.key
            and each.last["start_seq"] <= high
            and low <= (each.last["end_seq"] or high)
        ]
        return timeline(bins, source.selection, window, marked[:_MOST_MARKS], settings)

    keys = list(dict.fromkeys([*(each.first["key"] for each in incidents), *pipeline.keys.slots]))[:_MOST_KEYS]
    blamed = Counter(field["name"] for each in incidents for field in each.first["fields"][:1])
    leading = [name for name, _ in blamed.most_common()] if len(pipeline.fields) > USUAL_FIELDS else []
    rows = min(len(pipeline.fields), USUAL_FIELDS) + len(detectors)
    overviews, close_ups = [], {}
    for key in keys:
        source = history(key, leading, USUAL_FIELDS)
        if window := source.whole():
            overviews.append(chart(source, window, min(_OVERVIEW_CELLS // rows // len(keys), _OVERVIEW_BINS)))
    for first, last, _ in incidents[:_CLOSE_UPS]:
        source = history(first["key"], (field["name"] for field in first["fields"]), _CLOSE_UP_FIELDS)
        if window := source.around(last["start_seq"], last["end_seq"] or last["seq"]):
            close_ups[first["incident"]] = chart(source, window, _CLOSE_UP_BINS)
    status = pipeline.status()
    return Series(status["keys"], status["warm_up_left"], incidents, overviews, close_ups)
