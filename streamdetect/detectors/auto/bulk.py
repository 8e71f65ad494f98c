"""The score of ordinary records, which the channels leave at 0.

One statistic is calibrated on the key's own history: the size of the error for one field, and the joint distance for
several. A history of n records cannot vouch for a chance far below 1 in n, so beyond that the score rises slowly.
"""

import math

from streamdetect.arrays import Struct
from streamdetect.detectors.calibration import WARM_UP, learn_raw, raw_at, score_of
from streamdetect.kernels import helper

_RESOLUTION = 0.1  # scales
_LONGEST_HISTORY = 20_000
_SLOPE = 0.2
_MOST_BEYOND = 3.0


@helper
def bulk_score(calibration: Struct, raw: float) -> float:
    if calibration.count < WARM_UP:
        return raw / (1 + raw)
    score = score_of(calibration, raw)
    if score <= 1:
        return score
    vouched = _vouched(calibration)
    beyond = _SLOPE * (score - vouched)
    return score if score <= vouched else vouched + beyond / (1 + beyond / _MOST_BEYOND)


@helper
def bulk_limit(calibration: Struct, threshold: float) -> float:
    """The statistic at which the score is `threshold`."""
    if calibration.count < WARM_UP:
        return math.inf
    vouched = _vouched(calibration)
    if threshold <= vouched:
        return raw_at(calibration, threshold)
    beyond = threshold - vouched
    if beyond >= 0.9 * _MOST_BEYOND:
        return math.inf
    return raw_at(calibration, vouched + beyond / (1 - beyond / _MOST_BEYOND) / _SLOPE)


@helper
def learn_bulk(calibration: Struct, raw: float) -> None:
    learn_raw(calibration, raw, _RESOLUTION)


@helper
def _vouched(calibration: Struct) -> float:
    return math.log10(_LONGEST_HISTORY) if calibration.count > _LONGEST_HISTORY else math.log10(calibration.count)
