"""The incidents that a stream's stored records would have raised under other settings."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from streamdetect.alerts import Incident, follow
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.history.feedback import Feedback
from streamdetect.pipeline.history.replay import Replay
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.progress import Progress
from streamdetect.records.batch import pieces
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store.catalogue import Definition
from streamdetect.store.log import Log
from streamdetect.store.search import Span

MOST_SECONDS = 120
MOST_LISTED = 1_000
_STEP_RECORDS = 4_096  # between looks at the clock


def backtest(
    log: Log,
    definition: Definition,
    settings: StreamSettings,
    limits: ServerSettings,
    stored_spans: Callable[[int, int], list[Span]],
    is_abandoned: Callable[[], bool],
) -> dict[str, Any]:
    """Replay the log on new models, with its feedback. Nothing is stored, and ingestion goes on meanwhile."""
    begin, end = definition.kept_from, log.boundary()
    width, empty = max(len(settings.fields or definition.schema.fields("number")), 1), Pipeline(settings)
    empty.check_width(width)
    max_keys = min(max(limits.model_memory // empty.snapshots.key_bytes(width), 1), limits.max_keys)
    pipeline = Pipeline(settings, stream=definition.name, generation=definition.generation, max_keys=max_keys)
    pipeline.resume(Progress(records=begin, counted_from=begin))
    replay = Replay(pipeline, [change for change in log.changes() if isinstance(change, Feedback)])
    found: dict[str, Incident] = {}
    deadline = time.monotonic() + MOST_SECONDS
    for piece in (piece for stored in log.read(begin, end) for piece in pieces(stored.records, _STEP_RECORDS)):
        follow(found, replay.feed(piece))
        if is_abandoned() or time.monotonic() > deadline:
            break

    status = pipeline.status()
    stored = [s for s in stored_spans(begin, pipeline.records) if not status["unscored"] or s.key in pipeline.snapshots]
    incidents = list(found.values())
    spans = [Span.of(incident.last) for incident in incidents]
    known = _overlapping(spans, stored)
    listed = [
        {"first": incident.first, "last": incident.last, "new": not was_known}
        for incident, was_known in zip(incidents[-MOST_LISTED:], known[-MOST_LISTED:], strict=True)
    ]
    return {
        "records": pipeline.records - begin,
        "stored_records": max(end - begin, 0),
        "unscored": status["unscored"],
        "count": len(incidents),
        "stored_count": len(stored),
        "new": known.count(False),
        "gone": _overlapping(stored, spans).count(False),
        "incidents": listed[::-1],
    }


def _overlapping(spans: list[Span], others: list[Span]) -> list[bool]:
    """For each span, whether one of the others has its key and shares a record with it."""
    starts: dict[Key, list[int]] = defaultdict(list)
    ends: dict[Key, list[int]] = defaultdict(list)
    for other in sorted(others, key=lambda span: span.start):
        starts[other.key].append(other.start)
        ends[other.key].append(other.end)
    reach = {key: [-1, *accumulate(each, max)] for key, each in ends.items()}
    return [key in reach and reach[key][bisect_right(starts[key], end)] >= start for key, start, end in spans]
