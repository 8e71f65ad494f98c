"""A field's recent past at five resolutions: means of 1, 4, 16, 128 and 1,024 values, and at two, their roughness."""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import within
from streamdetect.detectors.auto.breaks import WINDOW, unroll
from streamdetect.kernels import helper

BITS = np.array([0, 2, 4, 7, 10])  # a block holds 2**bits values
SCALES = len(BITS)
ROUGH_SCALES = 2  # those after the finest
_SEQ_BITS = 2**32 - 1
_SPIKE = 6.0  # usual differences; a value further than this beyond both of its neighbours is cut back
_ROUGHEST = 100.0  # usual differences, so that a huge step does not pass for noise
_HUGE = 4.0  # spreads
_MEMORY = 2048  # values

# The members that every record touches.
INTAKE = struct(
    count=np.int64,  # values, but for the newest, which waits to be compared with its successor
    newest=np.float64,
    previous=np.float64,
    seq=np.int64,
    waiting=np.bool_,
    origin=np.float64,  # taken from the means, so that single precision serves
    jitter=np.float64,  # the usual absolute difference between neighbours
    motion=np.float64,  # their mean squared difference
    centre=np.float64,
    variance=np.float64,
    sums=(np.float64, (SCALES,)),  # of the block being filled
    rough_sums=(np.float64, (ROUGH_SCALES + 1,)),
)
RINGS = struct(
    means=(np.float32, (SCALES, WINDOW)),
    roughness=(np.float32, (ROUGH_SCALES, WINDOW)),  # the log of the mean absolute difference between neighbours
    seqs=(np.uint32, (SCALES, WINDOW)),  # the low bits of each block's first seq
)


@helper
def add_value(intake: Struct, rings: Struct, following: float, seq: int, least: float) -> None:
    """Differences below `least` are rounding."""
    value, own_seq, count, previous = intake.newest, intake.seq, intake.count, intake.previous
    intake.newest, intake.seq = following, seq
    if not intake.waiting:
        intake.waiting, intake.previous, intake.centre, intake.origin = True, following, following, following
        return
    typical = max(min(previous, following), min(max(previous, following), value))
    if abs(value - typical) > _SPIKE * intake.jitter and count >= WINDOW:
        value = typical + within(value - typical, _SPIKE * (intake.jitter + abs(following - previous)))
    intake.previous, intake.count = value, count + 1
    if abs(value - intake.origin) > 1e4 * (abs(value - previous) + intake.jitter + least):
        _move_origin(intake, rings, value)
    place = np.uint64(count) % np.uint64(WINDOW)
    rings.means[0, place], rings.seqs[0, place] = value - intake.origin, own_seq & _SEQ_BITS
    rate = 1 / _MEMORY if count >= _MEMORY else 1 / (count + 1)
    intake.variance += rate * ((value - intake.centre) ** 2 - intake.variance)
    intake.motion += rate * ((value - previous) ** 2 - intake.motion)
    intake.centre += rate * (value - intake.centre)
    intake.sums[1] += value
    intake.rough_sums[1] += abs(value - previous)
    if count & 3 == 3:
        _end_blocks(intake, rings, least)


@helper
def _move_origin(intake: Struct, rings: Struct, origin: float) -> None:
    for scale in range(SCALES):
        for place in range(WINDOW):
            rings.means[scale, place] += intake.origin - origin
    intake.origin = origin


@helper
def _end_blocks(intake: Struct, rings: Struct, least: float) -> None:
    count = intake.count
    rough = intake.rough_sums[1] / 4
    rough = min(rough, _ROUGHEST * intake.jitter) if count > WINDOW and intake.jitter > least else rough
    intake.jitter += (rough - intake.jitter) * (1 / 256 if count >= 1024 else 4 / count)
    for scale in range(1, SCALES):
        if count & (1 << BITS[scale]) - 1:
            break
        block, ratio_bits = (count >> BITS[scale]) - 1, BITS[scale] - BITS[scale - 1]
        place, mean = np.uint64(block) % np.uint64(WINDOW), intake.sums[scale] * (0.25 if ratio_bits == 2 else 0.125)
        rings.means[scale, place], intake.sums[scale] = mean - intake.origin, 0.0
        rings.seqs[scale, place] = rings.seqs[scale - 1, np.uint64(block << ratio_bits) % np.uint64(WINDOW)]
        if scale + 1 < SCALES:
            intake.sums[scale + 1] += mean
        if scale <= ROUGH_SCALES:
            rough, intake.rough_sums[scale] = intake.rough_sums[scale] / 4, 0.0
            rings.roughness[scale - 1, place] = _rough_log(rough + 0.03 * intake.jitter + least)
            if scale < ROUGH_SCALES:
                intake.rough_sums[scale + 1] += rough


@helper
def _rough_log(positive: float) -> float:
    """The logarithm to within 0.06, from the bits of the float."""
    return float((np.float64(positive).view(np.int64) - (1023 << 52)) * (math.log(2) / 2**52))


@helper
def memory_of(intake: Struct) -> float:
    """For about how many records a value stays what it is, whatever changes have been accepted."""
    return float(max(4 * intake.variance / (intake.motion + 1e-300) - 1, 1.0))


@helper
def forget_step(intake: Struct, level: float, spread: float) -> None:
    """Keep a huge step out of the variance, where it would hide the next changes."""
    intake.centre, intake.variance = level, min(intake.variance, (_HUGE * spread) ** 2)
    intake.motion = min(intake.motion, 2 * intake.variance)


@helper
def first_seq(rings: Struct, scale: int, block: int, seq: int) -> int:
    """The seq of a block's first record, given a later one."""
    return int(seq - (seq - np.int64(rings.seqs[scale, block % WINDOW]) & _SEQ_BITS))


@helper
def clear_intake(intake: Struct) -> None:
    intake.count, intake.waiting = 0, False
    intake.jitter = intake.variance = intake.motion = 0.0
    for scale in range(SCALES):
        intake.sums[scale] = intake.rough_sums[min(scale, ROUGH_SCALES)] = 0.0


@helper
def recent_values(intake: Struct, rings: Struct, length: int, search: Struct) -> float:
    """Put the last values in `search.values`, oldest first, and in `search.sums` by size. Returns their median."""
    values, ordered = search.values, search.sums
    unroll(rings.means[0], intake.count, length, values)
    for index in range(length):
        values[index] += intake.origin
        place = index
        while place and ordered[place - 1] > values[index]:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = values[index]
    return float(ordered[length // 2] + ordered[(length - 1) // 2]) / 2
