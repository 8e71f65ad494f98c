"""How far each channel of a field usually goes, up and down, and the score of going further.

A side's alarm level is a margin above the highest value that it has had lately, and never so low that Gaussian noise
would reach it. That needs no model of the distribution, so it serves bursty, bounded and discrete fields alike.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.base import ALARM
from streamdetect.kernels import helper

CHANNELS = 8
SIDES = 2 * CHANNELS  # a channel's upper side has its number, and its lower side that plus CHANNELS
MEAN_TO_SIGMA = math.sqrt(math.pi / 2)  # from mean absolute deviation to standard deviation, on Gaussian data

_NOTABLE, _FLAG = 2.0, 4.0  # scores
_STEP = 0.88  # the size with a score lower by one
_FLOOR = 5.5  # spreads, which Gaussian noise passes once in 26 million values
_DOUBT = 2.0
_BOUNDED = 1.7  # a side that has stayed far below the floor has a bound, and its alarm is this many peaks
_BOUNDED_DOUBT = 6.0
_CEILING = 1.3  # floors
_GROSS = 3.0  # alarm levels; one excursion raises a peak no further
_PEAK_MEMORY = 20000.0  # records
_SPREAD_MEMORY = 1000.0
_YOUTH = 3.0  # a spread forgets at this over its age, since a young model's errors say little about it later

ENVELOPE = struct(
    notable=(np.float64, (SIDES,)),  # the sizes at which a side scores 2, 4 and 5: `notable`, `flag` and `alarm`
    high=(np.float64, (SIDES,)),  # the largest size that is not yet part of `peak`
    total=(np.float64, (CHANNELS,)),  # of clipped sizes since the last fit
    flag=(np.float64, (SIDES,)),
    alarm=(np.float64, (SIDES,)),
    spread=(np.float64, (CHANNELS,)),
    peak=(np.float32, (SIDES,)),
    recent=(np.float32, (SIDES,)),  # the peak since `begin_trial`
    gross=(np.float32, (SIDES,)),  # the peak without clipping; a second excursion like it is believed
    steepness=np.float64,  # the score that an e-fold adds beyond the alarm level
)
# How to set one channel's limits.
TEMPER = struct(
    least=np.float64,  # spread
    doubt=np.float64,  # the inverse root of the number of independent values seen
    margin=np.float64,  # above the peak
    room=np.float64,  # a factor for the floor
    # Where the noise is Gaussian, a value far beyond it is an outlier however many have come before. These are in
    # floors, and infinite where that does not hold.
    flag_ceiling=np.float64,
    alarm_ceiling=np.float64,
    may_be_bounded=np.bool_,
    echo=np.float64,  # the least flag level, as a share of the first channel's
    lowest=(np.float64, (2,)),  # and as a size, by side
)


@helper
def clear_envelope(envelope: Struct) -> None:
    """Have no limits until they are next set."""
    for side in range(SIDES):
        envelope.high[side] = envelope.peak[side] = envelope.recent[side] = envelope.gross[side] = 0.0
        envelope.notable[side] = envelope.flag[side] = envelope.alarm[side] = math.inf
    for channel in range(CHANNELS):
        envelope.total[channel] = envelope.spread[channel] = 0.0


@helper
def is_notable(envelope: Struct, readings: Struct) -> bool:
    notable = False
    for channel in range(CHANNELS):
        reading = readings[channel]
        notable |= (reading > envelope.notable[channel]) | (-reading > envelope.notable[CHANNELS + channel])
    return notable


@helper
def note_highs(envelope: Struct, readings: Struct) -> None:
    high = envelope.high
    for channel in range(CHANNELS):
        reading, above, below = readings[channel], high[channel], high[CHANNELS + channel]
        high[channel] = reading if reading > above else above
        high[CHANNELS + channel] = -reading if -reading > below else below


@helper
def learn_readings(envelope: Struct, readings: Struct, notable: bool) -> None:
    if notable:
        for channel in range(CHANNELS):
            envelope.total[channel] += abs(clip(envelope, channel, readings[channel]))
    else:
        for channel in range(CHANNELS):
            envelope.total[channel] += abs(readings[channel])


@helper
def clip(envelope: Struct, channel: int, reading: float) -> float:
    """A reading as a model may learn it."""
    return float(min(max(reading, -envelope.flag[CHANNELS + channel]), envelope.flag[channel]))


@helper
def score_at(envelope: Struct, side: int, size: float) -> float:
    """0 unless it is notable."""
    notable, flag, alarm = envelope.notable[side], envelope.flag[side], envelope.alarm[side]
    if size <= notable:
        return 0.0
    if size <= flag:
        return float(_NOTABLE + (_FLAG - _NOTABLE) * (size - notable) / (flag - notable))
    if size <= alarm:
        return float(_FLAG + (ALARM - _FLAG) * (size - flag) / (alarm - flag))
    return float(ALARM + envelope.steepness * math.log(size / alarm))


@helper
def size_at(envelope: Struct, side: int, score: float) -> float:
    notable, flag, alarm = envelope.notable[side], envelope.flag[side], envelope.alarm[side]
    if score <= _FLAG:
        return float(notable + (flag - notable) * (score - _NOTABLE) / (_FLAG - _NOTABLE))
    if score <= ALARM:
        return float(flag + (alarm - flag) * (score - _FLAG) / (ALARM - _FLAG))
    return float(alarm * math.exp((score - ALARM) / envelope.steepness))


@helper
def fit_spreads(envelope: Struct, fresh: float, age: float) -> None:
    rate, spread = min(fresh * max(_YOUTH / age, 1 / _SPREAD_MEMORY), 1.0), envelope.spread
    for channel in range(CHANNELS):
        spread[channel] += rate * (envelope.total[channel] * (MEAN_TO_SIGMA / fresh) - spread[channel])
        envelope.total[channel] = 0.0


@helper
def fit_peaks(envelope: Struct, waited: float) -> None:
    kept = 1 - waited / _PEAK_MEMORY
    for side in range(SIDES):
        high = min(envelope.high[side], 1e38)
        believed = min(high, max(_GROSS * envelope.alarm[side], envelope.gross[side]))
        envelope.peak[side] = max(kept * envelope.peak[side], believed)
        envelope.recent[side] = max(envelope.recent[side], believed)
        envelope.gross[side] = max(kept * envelope.gross[side], high)
        envelope.high[side] = 0.0


@helper
def set_limits(envelope: Struct, channel: int, temper: Struct) -> None:
    """The first channel goes first."""
    spread = max(envelope.spread[channel], temper.least)
    floor = _FLOOR * spread * (1 + _DOUBT * temper.doubt) * temper.room
    bounded = (_BOUNDED + _BOUNDED_DOUBT * temper.doubt) * temper.room**3 if temper.may_be_bounded else math.inf
    for down in range(2):
        side = channel + CHANNELS * down
        peak = envelope.peak[side]
        known = max(temper.margin * peak, min(floor, bounded * max(peak, spread)))
        flag = min(known, temper.flag_ceiling * floor)
        peak = min(peak, flag / temper.margin)
        flag = max(_STEP * flag, (flag + peak) / 2)
        lowest = max(temper.lowest[down], temper.echo * envelope.flag[CHANNELS * down] if channel else 0.0)
        envelope.alarm[side] = max(min(known, _CEILING * temper.alarm_ceiling * floor), lowest * (1 / _STEP))
        envelope.flag[side] = max(flag, lowest)
        envelope.notable[side] = max(_STEP * _STEP * flag, peak, _STEP * lowest)


@helper
def begin_trial(envelope: Struct) -> None:
    """The forecast has improved, so the peaks may be far too high. Collect new ones."""
    for side in range(SIDES):
        envelope.recent[side] = 0.0


@helper
def end_trial(envelope: Struct, first: int, last: int) -> None:
    for channel in range(first, last + 1):
        for side in range(channel, SIDES, CHANNELS):
            envelope.peak[side] = envelope.gross[side] = min(envelope.peak[side], envelope.recent[side])


@helper
def forget_event(envelope: Struct) -> None:
    """Keep the way to a new normal out of the peaks."""
    for side in range(SIDES):
        envelope.high[side] = 0.0


@helper
def rescale(envelope: Struct, channel: int, factor: float) -> None:
    """Follow a change in the size of the noise. Peaks may be outliers of another cause, and follow less."""
    envelope.spread[channel] *= factor
    envelope.total[channel] *= factor
    for side in range(channel, SIDES, CHANNELS):
        peak = envelope.peak[side]
        envelope.peak[side] = max(peak * math.sqrt(min(factor, 1.0)), min(peak * factor, 3 * envelope.spread[channel]))
