"""From any raw statistic to the common score: -log10 of the chance that normal behaviour gives as much.

The past is summed up by a few observed values, the knots, each with the weight of the records at or above it. Knots
crowd towards the top, where precision matters. Now and then they are turned into a ladder of the raw values at
scores 0, 0.5, ... 5, so that scoring is one interpolation. Where too few records have been seen, the ladder follows
a generalised Pareto tail.

A kernel keeps one `CALIBRATION` for each statistic, calls `score_of` and then, if it may learn, `learn_raw`.
Raw values are finite, at most 1e300 in size, and higher when stranger.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

WARM_UP = 24  # values learnt before the first score

_KNOTS = 20
_RUNGS = 11
_STEP = 0.5  # the score between two rungs
_TOP = (_RUNGS - 1) * _STEP
_COMPRESSED = 10.0  # above this, scores grow by their logarithm, to stay readable
_MEMORY = 100_000  # records
_TRUSTED = 8.0  # a quantile is read from the knots only with this much weight above it
_LN10 = math.log(10)

# A value with a score above _GROSS is an outlier and is not learnt, unless such values prove to be a habit of the
# stream: by recurring, where only the start of each run counts, or by lasting.
_GROSS = 6.0
_HABIT_SHARE = 0.03
_RUN_COUNTED = 20
_RUN_LASTING = 500

CALIBRATION = struct(
    knots=(np.float64, (_KNOTS,)),  # ascending
    ladder=(np.float64, (_RUNGS,)),  # strictly ascending
    slope=np.float64,  # raw per unit of score at the top rung
    growth=np.float64,  # the slope rises e-fold in 1 / growth units of score
    fence=np.float64,  # the raw value at _GROSS
    count=np.int64,  # values learnt
    fitted=np.int64,  # `count` at the last fit
    above=(np.float32, (_KNOTS,)),  # the weight at or above each knot
    wide=np.float32,  # two knots whose weights differ by more than this factor have room for another
    gross=np.float32,  # the weight of the outliers that were left out
    runs=np.float32,  # how many runs of them there have been
    run=np.int32,  # the length of the present one
)


@helper
def score_of(calibration: Struct, raw: float) -> float:
    """The score of a raw value: NaN in warm-up, and otherwise finite, at least 0, and rising with `raw`."""
    if calibration.count < WARM_UP:
        return math.nan
    ladder = calibration.ladder
    passed = 0
    for rung in range(_RUNGS):
        passed += raw > ladder[rung]
    if passed == 0:
        return 0.0
    if passed < _RUNGS:
        low = ladder[passed - 1]
        return float(_STEP * (passed - 1 + (raw - low) / (ladder[passed] - low)))
    scale = calibration.slope / calibration.growth
    return readable(_TOP + (math.log(raw - ladder[_RUNGS - 1] + scale) - math.log(scale)) / calibration.growth)


@helper
def readable(score: float) -> float:
    return score if score <= _COMPRESSED else _COMPRESSED * (1 + math.log(score / _COMPRESSED))


@helper
def raw_at(calibration: Struct, score: float) -> float:
    """The raw value with the given score, which is at least 0. NaN in warm-up."""
    if calibration.count < WARM_UP:
        return math.nan
    ladder = calibration.ladder
    if score < _TOP:
        rung = int(score / _STEP)
        return float(ladder[rung] + (score / _STEP - rung) * (ladder[rung + 1] - ladder[rung]))
    if score > _COMPRESSED:
        score = _COMPRESSED * math.exp(score / _COMPRESSED - 1)
    return float(ladder[_RUNGS - 1] + _rise(calibration.slope, calibration.growth, score - _TOP))


@helper
def learn_raw(calibration: Struct, raw: float, resolution: float) -> None:
    """Learn a raw value. NaN is ignored.

    `resolution` is the least rise in the raw value that may add 1 to the score. It keeps a statistic that hardly
    varies, as on a ramp or a constant, from making much of nothing. With 0, any new high counts.
    """
    if math.isnan(raw):
        return
    if calibration.count >= WARM_UP and raw > calibration.fence:
        calibration.run = min(calibration.run + 1, _RUN_LASTING)
        calibration.gross += calibration.run <= _RUN_COUNTED
        calibration.runs += calibration.run == 1
        habit = calibration.gross > _HABIT_SHARE * calibration.above[0] + _RUN_COUNTED / calibration.runs
        if not habit and calibration.run < _RUN_LASTING:
            return
    else:
        calibration.run = 0
    _count(calibration, raw)
    calibration.count += 1
    due = calibration.count - calibration.fitted >= min(calibration.fitted >> 3, 256)
    if due and calibration.count >= WARM_UP:
        _fade(calibration)
        _fit(calibration, resolution)


@helper
def forget_raws(calibration: Struct) -> None:
    calibration.count = calibration.fitted = calibration.run = 0
    calibration.above[:] = calibration.wide = calibration.gross = calibration.runs = 0.0


@helper
def _count(calibration: Struct, raw: float) -> None:
    knots, above = calibration.knots, calibration.above
    if calibration.count == 0:
        for knot in range(_KNOTS):
            knots[knot] = raw
    place = 0
    for knot in range(_KNOTS):
        reached = raw >= knots[knot]
        above[knot] += np.float32(reached)
        place += reached
    if place == 0:
        _insert(calibration, 0, raw, above[0] + 1.0)
    elif place == _KNOTS:
        if raw > knots[place - 1]:
            _insert(calibration, place, raw, 1.0)
    elif above[place - 1] > calibration.wide * (above[place] + 1) and raw > knots[place - 1]:
        position = (raw - knots[place - 1]) / (knots[place] - knots[place - 1])
        most, least = max(above[place - 1] - 1.0, above[place] + 1.0), above[place] + 1.0
        _insert(calibration, place, raw, min(most * (least / most) ** position, above[place - 1]))


@helper
def _insert(calibration: Struct, place: int, raw: float, weight: float) -> None:
    """Put a new knot before the one at `place`, and drop the one that is missed least."""
    knots, above = calibration.knots, calibration.above
    dropped, least = 1, math.inf
    for knot in range(1, _KNOTS - 1):
        repeated = knots[knot] == knots[knot - 1] or knots[knot] == knots[knot + 1]
        gap = 0.0 if repeated else (above[knot - 1] + 1.0) / (above[knot + 1] + 1.0)
        if gap < least:
            dropped, least = knot, gap
    if dropped < place:
        place -= 1
    step = 1 if dropped < place else -1
    for knot in range(dropped, place, step):
        knots[knot], above[knot] = knots[knot + step], above[knot + step]
    knots[place], above[place] = raw, weight


@helper
def _fade(calibration: Struct) -> None:
    """Weigh records in proportion to their number, since a young model's raw values say little about it later."""
    fresh = calibration.count - calibration.fitted
    if calibration.fitted:
        kept = 1 - fresh / min(calibration.count, _MEMORY)
        for knot in range(_KNOTS):
            calibration.above[knot] = max(calibration.above[knot] * kept, 1e-6)
        calibration.gross = max(calibration.gross * kept, 1e-6)
    calibration.fitted = calibration.count
    calibration.wide = calibration.above[0] ** (1.5 / _KNOTS)


@helper
def _fit(calibration: Struct, resolution: float) -> None:
    total = float(calibration.above[0])
    reach = math.log10(total / min(_TRUSTED, total / 6))  # the highest score that the knots can vouch for
    span = min((reach - 0.2) / 2, 1.0)
    low = _quantile(calibration, reach - 2 * span)
    middle = _quantile(calibration, reach - span)
    high = _quantile(calibration, reach)
    # Pickands' estimate of the tail's shape, shrunk by its noise. A tail is never taken as lighter than exponential.
    growth = 0.0
    if high > middle > low:
        growth = (math.log((high - middle) / (middle - low)) - 0.15 / span) / span
    growth = min(max(growth, 0.02), 2 * _LN10 * span)
    # The slope at `reach` of the curve through `low` and `high`, with a margin while records are few.
    slope = (high - low) * growth / -math.expm1(-2 * span * growth) * (1 + 3 / math.sqrt(total))
    least = max(resolution, 1e-3 * (high - low), 1e-12 * abs(high), 1e-280)
    slope = max(slope, least)

    ladder = calibration.ladder
    ladder[0] = _quantile(calibration, 0.01)
    for rung in range(1, _RUNGS):
        score = rung * _STEP
        raw = _quantile(calibration, score) if score <= reach else high + _rise(slope, growth, score - reach)
        ladder[rung] = max(raw, ladder[rung - 1] + _STEP * max(least, 1e-12 * abs(ladder[rung - 1])))
    calibration.slope = min(slope * math.exp(growth * (_TOP - reach)), 1e300)
    calibration.growth = growth
    calibration.fence = raw_at(calibration, _GROSS)


@helper
def _quantile(calibration: Struct, score: float) -> float:
    knots, above = calibration.knots, calibration.above
    weight = above[0] * math.exp(-_LN10 * score)
    for knot in range(1, _KNOTS):
        if above[knot] < weight:
            position = math.log(above[knot - 1] / weight) / math.log(float(above[knot - 1]) / above[knot])
            return float(knots[knot - 1] + min(position, 1.0) * (knots[knot] - knots[knot - 1]))
    return float(knots[_KNOTS - 1])


@helper
def _rise(slope: float, growth: float, score: float) -> float:
    return min(slope * math.expm1(growth * score) / growth, 1e305)
