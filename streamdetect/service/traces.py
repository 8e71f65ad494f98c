"""The scores and bands that are stored beside records, for drawing them later.

They make a batch with these fields: `score/D` and `anomaly/D` for each detector D, and for each field F the first
detector's band as `low/F` and `high/F`. A band is kept as its distance from the value, so that two digits serve.
"""

import numpy as np

from streamdetect.arrays import Array, Floats
from streamdetect.kernels import kernel
from streamdetect.pipeline import Result
from streamdetect.pipeline.columns import sources
from streamdetect.records.batch import Batch


def traces_of(records: Batch, result: Result, fields: tuple[str, ...]) -> Batch:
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
