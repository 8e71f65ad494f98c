"""The limits of one signed statistic, learnt from its own past, and its score against them.

Each side has an alarm level: a margin above the highest value that it has had lately, but never so low that Gaussian
noise would reach it. Scores follow a power-law tail from twice the spread up to that level and beyond.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.base import ALARM
from streamdetect.kernels import helper

MEAN_TO_SIGMA = math.sqrt(math.pi / 2)  # from mean absolute deviation to standard deviation, on Gaussian data
UP, DOWN = range(2)

_ANCHOR = 2.0  # spreads
_FLOOR = 5.3  # spreads
_MARGIN = 1.3
_PEAK_MEMORY = 15000.0  # records
_SPREAD_MEMORY = 1000.0
_GROSS = 3.0  # alarm levels; one excursion raises a peak no further
_CEILING = 1.15  # floors; the highest alarm level for a statistic whose tail is Gaussian
_GAUSSIAN_SHOULDER = 0.1
_HEAVINESS = 8.0
_STEEPNESS = 8.5  # beyond the alarm level, a Gaussian tail gains this much score in an e-fold, and a wide one less
_WIDEST = 30.0  # the largest ratio of alarm level to anchor

WATCH = struct(
    spread=np.float64,  # 0 until the first fit
    per_anchor=np.float64,
    total=np.float64,  # of clipped sizes since the last fit
    high=(np.float64, (2,)),  # by side: the largest size that is not yet part of `peak`
    peak=(np.float64, (2,)),
    gross=(np.float64, (2,)),  # the peak without clipping; a second excursion like it is believed
    alarm=(np.float64, (2,)),
    limit=(np.float64, (2,)),  # the size at the record's threshold
    width=(np.float32, (2,)),  # the log of alarm level over anchor
    fresh=np.float32,  # values in `total`
    weight=np.float32,  # values in `spread`
    near=np.float32,  # recent values between 1 and 1.5 anchors
    far=np.float32,  # and between 1.5 and 2.5
)


@helper
def open_watch(watch: Struct) -> None:
    """Have no limits until the next fit."""
    watch.spread = watch.per_anchor = watch.total = 0.0
    watch.fresh = watch.weight = watch.near = watch.far = 0.0
    for side in range(2):
        watch.high[side] = watch.peak[side] = watch.gross[side] = 0.0
        watch.alarm[side] = watch.limit[side] = math.inf


@helper
def observe(watch: Struct, value: float, base: float, learn: bool) -> float:
    """The score of a value, given the score `base` that the anchor has."""
    side, size = int(value < 0), abs(value)
    anchors = size * watch.per_anchor
    if learn:
        watch.total += min(size, watch.alarm[side])
        watch.fresh += np.float32(1)
        watch.high[side] = max(watch.high[side], size)
    if anchors <= 1:
        return float(base + _ANCHOR * (anchors - 1))
    if learn:
        watch.near += np.float32(anchors <= 1.5)
        watch.far += np.float32(1.5 < anchors <= 2.5)
    beyond = math.log(size / watch.alarm[side]) / watch.width[side]
    return float(max(ALARM + beyond * (ALARM - base if beyond < 0 else _STEEPNESS / watch.width[side]), base))


@helper
def clip(watch: Struct, value: float) -> float:
    """A value as a model may learn it."""
    return float(min(max(value, -watch.alarm[DOWN]), watch.alarm[UP]))


@helper
def fit_watch(watch: Struct, least: float, doubt: float, settled: bool) -> None:
    """Take in the values since the last fit.

    `least` is a floor for the spread, and `doubt` a factor for how little is known of it. Peaks wait until the field
    is `settled`, so that an event does not become normal while it lasts.
    """
    fresh = float(watch.fresh)
    if fresh == 0:
        return
    weight = min(watch.weight + fresh, _SPREAD_MEMORY)
    watch.spread += (MEAN_TO_SIGMA * watch.total - fresh * watch.spread) / weight
    watch.weight, watch.total, watch.fresh = weight, 0.0, 0.0
    spread = max(watch.spread, least)
    watch.per_anchor = 1 / (_ANCHOR * spread)
    kept = 1 - fresh / _PEAK_MEMORY
    watch.near *= kept
    watch.far *= kept
    floor = _FLOOR * spread * doubt
    # Where values thin out as fast as a Gaussian's, those far beyond are outliers however often they come.
    shoulder = (watch.far + 0.5) / (watch.near + 0.5)
    ceiling = _CEILING * floor * math.exp(min(_HEAVINESS * max(shoulder - _GAUSSIAN_SHOULDER, 0.0), 30.0))
    for side in range(2):
        watch.peak[side] *= kept
        watch.gross[side] *= kept
        if settled:
            high = watch.high[side]
            watch.peak[side] = max(watch.peak[side], min(high, max(_GROSS * watch.alarm[side], watch.gross[side])))
            watch.gross[side] = max(watch.gross[side], high)
            watch.high[side] = 0.0
        watch.alarm[side] = alarm = max(floor, min(_MARGIN * watch.peak[side], ceiling))
        watch.width[side] = math.log(min(alarm * watch.per_anchor, _WIDEST))


@helper
def set_limits(watch: Struct, score: float, base: float) -> None:
    if watch.per_anchor > 0:
        for side in range(2):
            slope = ALARM - base if score < ALARM else _STEEPNESS / watch.width[side]
            watch.limit[side] = watch.alarm[side] * math.exp((score - ALARM) / slope * watch.width[side])


@helper
def rescale(watch: Struct, factor: float) -> None:
    """Follow a change in the size of the noise, from the next fit on."""
    watch.spread *= factor
    watch.total *= factor
    for side in range(2):
        watch.peak[side] *= min(factor, 1.0)


@helper
def forget_event(watch: Struct) -> None:
    """Keep the way to a new normal out of the peaks."""
    watch.high[UP] = watch.high[DOWN] = 0.0
