"""The scores and bands that are stored beside records, for drawing them later.

They make a batch with these fields: `score/D` and `anomaly/D` for each detector D, and for each field F the first
detector's band as `low/F` and `high/F`. A band is kept as its distance from the value, so that two digits serve.

Under `interval` or `align` the records' traces have no fields. The buckets have a batch of their own, with their times,
the text field `key`, the first record as `first_seq`, the closing one as `seq`, each measure M as `value/M`, and the
fields above.
"""

from itertools import compress

import numpy as np

from streamdetect.arrays import Array, Floats
from streamdetect.kernels import kernel
from streamdetect.pipeline import Result
from streamdetect.pipeline.fields import sources
from streamdetect.pipeline.result import Buckets
from streamdetect.records.batch import Batch


def traces_of(records: Batch, result: Result, fields: tuple[str, ...]) -> tuple[Batch, Batch | None]:
    """Those of the records, and of the buckets that they closed."""
    if result.buckets:
        return Batch((), np.empty((len(records), 0))), _bucket_traces(result.buckets)
    return _traces(records, result, fields), None


def _bucket_traces(buckets: Buckets) -> Batch | None:
    """Without the measures that none of these buckets has."""
    if not len(records := buckets.records):
        return None
    traces = _traces(records, buckets, records.fields)
    names = ("first_seq", "seq", *(f"value/{name}" for name in records.fields), *traces.fields)
    values = np.column_stack([buckets.first_seqs, buckets.seqs, records.values, traces.values])
    kept = ~np.isnan(values).all(axis=0) | [name.startswith("score/") for name in names]
    return Batch(tuple(compress(names, kept)), np.ascontiguousarray(values[:, kept]), records.times, records.texts)


def _traces(records: Batch, result: Result | Buckets, fields: tuple[str, ...]) -> Batch:
    names = [f"{part}/{name}" for name in result.scores for part in ("score", "anomaly")]
    first_band = len(names)
    names += [f"{part}/{name}" for name in fields for part in ("low", "high")]
    traces: Array = np.empty((len(records), len(names)), np.float32)
    for index, scores in enumerate(result.scores.values()):
        traces[:, 2 * index], traces[:, 2 * index + 1] = scores.score, scores.anomaly
    bands = next(iter(result.bands.values()))
    _write_bands(records.values, sources(records, fields)[: len(fields)], bands, traces, first_band)
    return Batch(tuple(names), traces)


@kernel
def _write_bands(values: Floats, columns: Array, bands: Array, traces: Array, first: int) -> None:
    for row in range(len(values)):
        for field, column in enumerate(columns):
            value = values[row, column] if column >= 0 else np.nan
            traces[row, first + 2 * field] = bands[row, field].low - value
            traces[row, first + 2 * field + 1] = bands[row, field].high - value
