"""Which of a stream's keys are the most anomalous now."""

from typing import Any

import numpy as np

from streamdetect.charts.parts import Source
from streamdetect.pipeline.keys.column import key_column
from streamdetect.records.batch import NO_TEXT, Text, concatenate

_NOW_RECORDS = 10  # of each key
_SPARK_RECORDS = 120
_LEAST_RECORDS = 5_000
_MOST_CELLS = 2**20


def hottest_keys(source: Source, keys: int, width: int, most: int) -> list[dict[str, Any]]:
    """Keys by the highest score among their last few records, each with the latest values of its oddest field.

    Only the end of the log is read: enough for those records, if the `keys` send in turn and are not too many.
    """
    wanted = min(max(_NOW_RECORDS * keys, _LEAST_RECORDS if keys > 1 else _SPARK_RECORDS), _MOST_CELLS // (width + 1))
    if not (parts := source.newest(_SPARK_RECORDS * min(keys, 10) if source.bucketed else wanted)):
        return []
    records = concatenate([part.rows for part in parts])
    traces = concatenate([part.traces for part in parts])
    column = key_column(records, source.key_fields) or Text(np.full(len(records), NO_TEXT), [])
    codes, labels = column.codes, column.labels
    scores = traces.columns(tuple(name for name in traces.fields if name.startswith("score/")))
    score = np.fmax.reduce(scores, axis=1, initial=-1.0)

    by_key = codes.argsort(kind="stable")
    distinct, starts, counts = np.unique(codes[by_key], return_index=True, return_counts=True)
    from_end = np.repeat(starts + counts, counts) - np.arange(len(codes))
    highest = np.maximum.reduceat(np.where(from_end <= _NOW_RECORDS, score[by_key], -1.0), starts)

    fields = tuple(name for name in records.fields if f"low/{name}" in traces.fields)
    found = []
    for index in (-highest).argsort(kind="stable")[:most].tolist():
        rows = by_key[starts[index] : starts[index] + counts[index]][-_SPARK_RECORDS:]
        entry = {
            "key": None if distinct[index] == NO_TEXT else labels[distinct[index]],
            "score": None if highest[index] < 0 else round(float(highest[index]), 2),
        }
        if fields:
            peak = traces.take(rows[-_NOW_RECORDS:][[score[rows[-_NOW_RECORDS:]].argmax()]])
            low, high = (peak.columns(tuple(f"{end}/{name}" for name in fields))[0] for end in ("low", "high"))
            with np.errstate(divide="ignore", invalid="ignore"):
                field = fields[np.nan_to_num(np.abs(low + high) / (high - low)).argmax()]
            entry |= {"field": field, "values": records.values[rows, records.fields.index(field)].tolist()}
        found.append(entry)
    return found
