"""Changes of level, trend and variance, with their start.

A field is kept at four resolutions, as means of 1, 8, 64 and 512 records, and each is searched for a break. A break is
a change when it stands out from the noise around it, from the field's overall spread, and from the breaks that the
search usually finds at that resolution. The last makes it safe on wandering, bursty and periodic fields.
"""

import math

import numpy as np

from streamdetect.arrays import Floats, Struct, struct
from streamdetect.detectors.auto.breaks import BREAK, WINDOW, find_break, unroll
from streamdetect.kernels import helper

SCALES = 4
_BLOCK_BITS = 3
_SEQ_BITS = 2**32 - 1

_OVER_NOISE = 70.0
_OVER_SPREAD = 1.4
_OVER_USUAL = 10.0
_USUAL_MEMORY = 2000.0  # blocks
_USUAL_PRIOR = 20.0
_LEAST_LOG_GAIN = 3.0
_CONFIRMED = 7.0  # blocks after the break

# What the search usually finds, at one resolution.
_HABIT = struct(gain=np.float64, weight=np.float64)

CHANGES = struct(
    count=np.int64,  # values
    since=np.int64,  # `count` where the current segment began
    last=np.float64,
    jitter=np.float64,  # the usual absolute difference between neighbours
    found=BREAK,
    strength=np.float64,  # of the last change: how many times the evidence needed
    scale=np.int64,
    of_variance=np.bool_,
    sums=(np.float64, (SCALES,)),  # of the block being filled
    rough_sums=(np.float64, (SCALES,)),
    habits=(_HABIT, (2 * SCALES - 1,)),
    means=(np.float64, (SCALES, WINDOW)),
    roughness=(np.float32, (SCALES - 1, WINDOW)),  # the log of the mean absolute difference between neighbours
    seqs=(np.uint32, (SCALES, WINDOW + 1)),  # the low bits of each block's first seq
)


@helper
def add_value(changes: Struct, value: float, seq: int, least: float) -> None:
    """Add a value. Differences below `least` are rounding."""
    count = changes.count
    rough = abs(value - changes.last) if count else 0.0
    changes.last, changes.count = value, count + 1
    changes.means[0, count % WINDOW] = value
    changes.seqs[0, count % (WINDOW + 1)] = seq & _SEQ_BITS
    changes.sums[1] += value
    changes.rough_sums[1] += rough
    if (count + 1) & 7 > 1:
        return
    for scale in range(1, SCALES):
        size = 1 << _BLOCK_BITS * scale
        block = count >> _BLOCK_BITS * scale
        if count & size - 1 == 0:
            changes.seqs[scale, block % (WINDOW + 1)] = seq & _SEQ_BITS
        elif count + 1 & size - 1 == 0:
            mean, rough = changes.sums[scale] / 8, changes.rough_sums[scale] / 8
            changes.sums[scale] = changes.rough_sums[scale] = 0.0
            changes.means[scale, block % WINDOW] = mean
            if scale == 1:
                step = min(rough, 10 * changes.jitter) if changes.jitter > least and block > 4 else rough
                changes.jitter += (step - changes.jitter) / min(block + 1, 128)
            changes.roughness[scale - 1, block % WINDOW] = math.log(rough + 0.03 * changes.jitter + least)
            if scale + 1 < SCALES:
                changes.sums[scale + 1] += mean
                changes.rough_sums[scale + 1] += rough


@helper
def search(changes: Struct, spread: float, eager: bool, learn: bool, scratch: Floats) -> bool:
    """Whether there is a change, which `found` then describes. An `eager` search is made more often."""
    count = changes.count
    if count & 1 or (count & 15 and not eager):
        return False
    for test in range(2 * SCALES - 1):
        scale, of_variance = (test + 1) >> 1, test > 0 and test & 1 == 0
        bits = _BLOCK_BITS * scale
        routine = count & (16 << bits if scale == 0 else 2 << bits) - 1 == 0
        if scale and not routine:
            break
        written = count >> bits
        length = min(written - (changes.since + (1 << bits) - 1 >> bits), WINDOW)
        if of_variance:
            unroll(changes.roughness[scale - 1], written, length, scratch[0])
        else:
            unroll(changes.means[scale], written, length, scratch[0])
        found, habit = changes.found, changes.habits[test]
        if not find_break(length, scratch, found):
            continue
        least = _LEAST_LOG_GAIN if of_variance else _OVER_SPREAD * spread * spread
        usual = habit.gain * habit.weight / (habit.weight + _USUAL_PRIOR)
        needed = max(_OVER_NOISE * found.noise + least, _OVER_USUAL * usual)
        changed = found.gain > needed
        if changed and found.after < _CONFIRMED:
            continue
        if learn and (routine or changed):
            blocks = 2.0 if scale else 16.0
            habit.weight = min(habit.weight + blocks, _USUAL_MEMORY)
            habit.gain += (min(found.gain, 2 * needed) - habit.gain) * blocks / habit.weight
        if changed:
            changes.strength, changes.scale, changes.of_variance = found.gain / needed, scale, of_variance
            changes.since = written - found.after << bits
            return True
    return False


@helper
def start_of(changes: Struct, seq: int) -> int:
    """The seq of the first record of the change just found, given the current one."""
    block = changes.since >> _BLOCK_BITS * changes.scale
    return int(seq - (seq - np.int64(changes.seqs[changes.scale, block % (WINDOW + 1)]) & _SEQ_BITS))


@helper
def recent_median(changes: Struct, length: int, scratch: Floats) -> float:
    """The median of the last values. It leaves them in `scratch[0]`, oldest first."""
    values, ordered = scratch[0], scratch[1]
    unroll(changes.means[0], changes.count, length, values)
    for index in range(length):
        place = index
        while place and ordered[place - 1] > values[index]:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = values[index]
    return float(ordered[length // 2] + ordered[(length - 1) // 2]) / 2
