"""The ways in which one value is compared with its field's past, and the band that they leave it.

Every channel rises with the value's distance from some forecast, so its limit is a bound on the value itself.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import BLEND, fit_blend, learn_blend
from streamdetect.detectors.auto.shape import SHAPE, analogue, follow_shape
from streamdetect.detectors.auto.watch import (
    DOWN,
    MEAN_TO_SIGMA,
    UP,
    WATCH,
    clip,
    fit_watch,
    observe,
    open_watch,
)
from streamdetect.kernels import helper

# POINT is the error against the baseline, and SHORT, MEDIUM and LONG are its running means. JUMP is the error against
# a forecast from the last value and the shape. ODD is the running size of what the shape leaves unexplained.
SHORT, MEDIUM, LONG, ODD, POINT, JUMP, RELATED, WATCHES = range(8)

_FIRST_SPAN = 4.0  # records; each running mean is four times as long as the one before
_ODD_SPAN = 16.0
_ODD_CLIP = 6.0
_MEMORY = 1000.0
_DOUBT = 4.0
_SAMPLING_DOUBT = 1.0
_RUNNING_FLOOR = 1.0

CHANNELS = struct(
    watches=(WATCH, (WATCHES,)),
    running=(np.float64, (ODD + 1,)),
    odd_size=np.float64,  # the usual size of what the shape leaves unexplained
    last=np.float64,  # the previous error
    clean=np.float64,  # the last error that was no jump
    carry=BLEND,  # how much of one error is left in the next, after the shape
    persistence=BLEND,  # the same before the shape
    count=np.float64,  # errors learnt
    doubt=np.float64,
    # The current record's band, as errors.
    forecast=np.float64,
    low=np.float64,
    high=np.float64,
    shape=SHAPE,
)


@helper
def start_channels(channels: Struct, errors: Struct, count: int, least: float, base: float) -> None:
    """Begin with the errors of the warm-up, from which spikes have been removed."""
    for index in range(WATCHES):
        open_watch(channels.watches[index])
    point = channels.watches[POINT]
    channels.carry.cross = channels.carry.square = channels.persistence.cross = channels.persistence.square = 0.0
    for index in range(count):
        observe(point, errors[index], base, True)
        if index:
            learn_blend(channels.persistence, errors[index - 1], errors[index])
    channels.count, channels.odd_size = count, point.total / count
    channels.last = channels.clean = errors[count - 1]
    restart_running(channels)
    fit_channels(channels, least, True, 0.0)


@helper
def restart_running(channels: Struct) -> None:
    for index in range(ODD + 1):
        channels.running[index] = 0.0


@helper
def compare(channels: Struct, error: float, base: float, learn: bool, evidence: bool) -> float:
    """The highest score of an error, whose band is left in `channels`. Without `evidence`, running means ignore it."""
    watches, running, shape = channels.watches, channels.running, channels.shape
    point, jump, odd = watches[POINT], watches[JUMP], watches[ODD]
    score = observe(point, error, base, learn)
    low, high = -point.limit[DOWN], point.limit[UP]
    clipped = min(max(error, min(low, -point.alarm[DOWN])), max(high, point.alarm[UP]))
    if not evidence:
        channels.forecast, channels.low, channels.high = 0.0, low, high
        return score

    span = _FIRST_SPAN
    for index in range(ODD):
        watch, before = watches[index], running[index]
        running[index] = before + (clipped - before) * (1 / span)
        score = max(score, observe(watch, running[index], base, learn))
        high = min(high, _tipping(watch.limit[UP], before, span))
        low = max(low, -_tipping(watch.limit[DOWN], -before, span))
        span *= 4
    channels.forecast, channels.low, channels.high = 0.0, low, high
    inside = low <= error <= high

    like, liked = analogue(shape, 0), shape.blend.weight * analogue(shape, 1)
    shaped = shape.blend.weight * like
    size, before = min(abs(error - shaped), _ODD_CLIP * channels.odd_size), running[ODD]
    running[ODD] = before + (size - channels.odd_size - before) * (1 / _ODD_SPAN)
    odd_score = observe(odd, running[ODD], base, learn)
    if running[ODD] > 0:
        score = max(score, odd_score)
    radius = _tipping(odd.limit[UP], before, _ODD_SPAN) + channels.odd_size
    if inside and radius < _ODD_CLIP * channels.odd_size:
        _narrow(channels, shaped, shaped - radius, shaped + radius)

    # After a jump, the field may as well stay as come back.
    stays = shaped + channels.carry.weight * (channels.last - liked)
    returns = shaped + channels.carry.weight * (channels.clean - liked)
    least, most = min(stays, returns), max(stays, returns)
    surprise = error - min(max(error, least), most)
    score = max(score, observe(jump, surprise, base, learn))
    if inside:
        _narrow(channels, stays, least - jump.limit[DOWN], most + jump.limit[UP])

    believed = clip(point, error)
    if learn:
        channels.count += 1
        previous = clip(point, channels.last)
        learn_blend(shape.blend, like, believed)
        learn_blend(channels.carry, previous - liked, believed - shaped)
        learn_blend(channels.persistence, previous, believed)
        channels.odd_size += (abs(believed - shaped) - channels.odd_size) / min(channels.count, _MEMORY)
    jumped = clip(jump, error - stays) != error - stays
    channels.clean = channels.last if jumped and channels.clean == channels.last else error
    channels.last = error
    follow_shape(shape, believed, learn)
    return score


@helper
def _tipping(limit: float, before: float, span: float) -> float:
    """The value that takes a running mean past its limit, or keeps it there."""
    return max(span * limit - (span - 1) * before, limit)


@helper
def _narrow(channels: Struct, forecast: float, low: float, high: float) -> None:
    low, high = max(channels.low, low), min(channels.high, high)
    if low <= high:
        channels.forecast, channels.low, channels.high = min(max(forecast, low), high), low, high


@helper
def fit_channels(channels: Struct, least: float, settled: bool, fresh: float) -> None:
    watches, count = channels.watches, channels.count
    point = watches[POINT]
    spread = max(point.spread if point.weight else MEAN_TO_SIGMA * channels.odd_size, least)
    kept = 1 - fresh / _MEMORY
    fit_blend(channels.shape.blend, spread, kept)
    fit_blend(channels.carry, 0.1 * spread, kept)
    fit_blend(channels.persistence, 0.1 * spread, kept)
    # A field that wanders has shown few independent values, and so little of its range.
    rho = min(channels.persistence.weight, 0.999)
    sampling = 1 + _SAMPLING_DOUBT / math.sqrt(count)
    channels.doubt = sampling + _DOUBT * 2 * rho / ((1 - rho) * count)
    span = _FIRST_SPAN
    for index in range(WATCHES):
        floor, doubt = least, channels.doubt
        if index < ODD:
            # The spread that a running mean has on first-order autoregressive noise.
            carried = rho * (1 - 1 / span)
            floor = max(_RUNNING_FLOOR * spread * math.sqrt((1 + carried) / (1 - carried) / (2 * span - 1)), least)
            doubt += span / count
            span *= 4
        elif index == ODD:
            floor = max(channels.odd_size / math.sqrt(2 * _ODD_SPAN), least)
        elif index == JUMP:
            doubt = 1 + 2 * (sampling - 1)
        elif index == RELATED:
            floor = 1.0
        fit_watch(watches[index], floor, doubt, settled)
