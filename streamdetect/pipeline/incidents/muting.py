"""Anomalies that users have said they do not care about: by direction, by size, or through feedback."""

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.base import NOISIER, STUCK
from streamdetect.kernels import helper

# What feedback has called normal, for one field of one key. `score` serves detectors that expect no value.
TOLERANCE = struct(fall=np.float64, rise=np.float64, score=np.float64, stuck=np.bool_)
_RESPONSIBLE = 0.5  # of the largest share


@helper
def matters(finding: Struct, values: Floats, bands: Array, rules: Array, tolerances: Array) -> bool:
    """Whether any of the fields most responsible for an anomaly departs in a way that is worth hearing of."""
    largest = 0.0
    for band in bands:
        if band.share > largest:
            largest = band.share
    if largest == 0:
        return not finding.score <= tolerances[0].score
    for field in range(len(values)):
        if not bands[field].share >= _RESPONSIBLE * largest:
            continue
        rule, tolerance = rules[field], tolerances[field]
        rise = values[field] - bands[field].expected
        if finding.kind == STUCK:
            if not tolerance.stuck:
                return True
        elif finding.kind >= NOISIER:  # it has no direction, and its size is about that of the band
            if not bands[field].high - bands[field].low < 2 * min(rule.min_rise, rule.min_fall):
                return True
        elif np.isnan(rise):
            if not finding.score <= tolerance.score:
                return True
        elif rise >= max(rule.min_rise, tolerance.rise) or -rise >= max(rule.min_fall, tolerance.fall):
            return True
    return False
