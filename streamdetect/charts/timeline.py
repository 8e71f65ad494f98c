"""Bins and incidents as the JSON that `web/timeline.js` draws. On the x axis, times are milliseconds since 1970."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from streamdetect.alerts import Alert, Incident
from streamdetect.arrays import Floats
from streamdetect.charts.bins import Bins, FieldBins, Selection
from streamdetect.charts.history import Window
from streamdetect.pipeline.rules import Rulebook
from streamdetect.settings import StreamSettings

MOST_FIELDS = 12
USUAL_FIELDS = 8


def unit_of(selection: Selection) -> int:
    """Positions in one step of the x axis."""
    return 1_000 if selection.timed else 1


def timeline(
    bins: Bins, selection: Selection, window: Window | None, incidents: Iterable[Incident], settings: StreamSettings
) -> dict[str, Any]:
    unit = unit_of(selection)
    scores = [bins.detector(index, selection) for index in range(len(selection.detectors))]
    return {
        "timed": selection.timed,
        "timezone": settings.timezone,
        "key": selection.key,
        "window": window and [end / unit for end in window],
        "records": int(bins.counts.sum()),
        "x": (bins.first / unit).tolist(),
        "counts": bins.counts.tolist(),
        "fields": [{"name": name, **_field(bins.field(index))} for index, name in enumerate(selection.fields)],
        "detectors": [
            {"name": name, "score": score.round(2).tolist(), "flagged": _sparse(flagged.round(2))}
            for name, (score, flagged) in zip(selection.detectors, scores, strict=True)
        ],
        "threshold": _threshold(settings, selection),
        "incidents": [mark for incident in incidents if (mark := _mark(incident, bins, selection))],
    }


def _threshold(settings: StreamSettings, selection: Selection) -> float:
    rules = Rulebook(settings, ("",))
    return float(rules.profiles["threshold"][rules.profile_of(selection.key)])


def _field(bins: FieldBins) -> dict[str, Any]:
    widths = bins.high - bins.low
    widths = widths[np.isfinite(widths) & (widths > 0)]
    decimals = min(2 - math.floor(math.log10(np.median(widths))), 30) if len(widths) else 6
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = bins.low.round(decimals), bins.high.round(decimals)
    return {
        "min": bins.min.tolist(),
        "max": bins.max.tolist(),
        "low": low.tolist(),
        "high": high.tolist(),
        "flagged": _sparse(bins.below) + _sparse(bins.above),
    }


def _sparse(values: Floats) -> list[tuple[int, float]]:
    present = np.flatnonzero(~np.isnan(values))
    return list(zip(present.tolist(), values[present].tolist(), strict=True))


def _mark(incident: Incident, bins: Bins, selection: Selection) -> dict[str, Any] | None:
    """Alerts name records by seq, so they are placed by the bins. `start` is null if it lies before them."""
    if not len(bins):
        return None
    first, last = incident.first, incident.last
    order = bins.first_seq.argsort()
    seqs, places = bins.first_seq[order], bins.first[order] / unit_of(selection)

    def place(seq: int) -> float:
        return float(places[max(int(seqs.searchsorted(seq, "right")) - 1, 0)])

    start: float | None
    if last["kind"] == "silence":
        start, end = _time(first) or place(first["seq"]), _time(last) if last["state"] == "resolved" else None
    else:
        start = place(last["start_seq"]) if last["start_seq"] >= seqs[0] else None
        end = None if last["end_seq"] is None else place(last["end_seq"])
    return {
        "incident": first["incident"],
        "kind": last["kind"],
        "detector": first["detector"],
        "start": start,
        "end": end,
        "field": next((field["name"] for field in last["fields"] or first["fields"]), None),
        "message": first["message"],
    }


def _time(alert: Alert) -> float | None:
    if alert["time"] is None:
        return None
    return (datetime.fromisoformat(alert["time"]) - datetime.fromtimestamp(0, UTC)) / timedelta(milliseconds=1)
