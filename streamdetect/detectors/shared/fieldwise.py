"""Scoring for the methods that judge each field alone, by its distance from a centre in units of a spread."""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.calibration import CALIBRATION
from streamdetect.detectors.shared.screen import bounded
from streamdetect.detectors.verdict import SQUARED_Z, score_and_learn, set_band
from streamdetect.kernels import helper

KEY = struct(calibration=CALIBRATION, count=np.int64)  # the count is that of the field with most values


@helper
def score_fields(key: Struct, fields: Array, record: Floats, row: Struct, finding: Struct, bands: Array) -> int:
    """Score a record by its largest z-score, which is left as `raw`. Returns that field, or -1 without a score.

    Each of `fields` has a `centre` and a `spread`, which is 0 until it is known.
    """
    worst, largest, size = -1, -1.0, 0
    for field in range(len(record)):
        if fields[field].spread > 0 and not math.isnan(record[field]):
            size += 1
            bands[field].share = ((bounded(record[field]) - fields[field].centre) / fields[field].spread) ** 2
            if bands[field].share > largest:
                worst, largest = field, bands[field].share
    if size == 0:
        return -1
    allowance = 2 * math.log(size)  # how much larger the largest of several squared z-scores tends to be
    limit = score_and_learn(key.calibration, row, finding, math.sqrt(largest), largest - allowance, SQUARED_Z)
    if math.isnan(limit):
        return -1
    radius = math.sqrt(max(limit + allowance, 0.0))
    for field in range(len(record)):
        if fields[field].spread > 0:
            set_band(bands[field], fields[field].centre, radius * fields[field].spread)
    return worst
