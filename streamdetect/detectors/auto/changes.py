"""Changes of level, trend and variance, with their start.

Each resolution is searched for a break. A break is a change when it stands out from the noise around it, from the
field's overall spread, and from the breaks that the search has met before at that resolution. The last makes it safe on
wandering, bursty and periodic fields.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.breaks import WINDOW, find_break, unroll
from streamdetect.detectors.auto.scales import BITS, ROUGH_SCALES, SCALES
from streamdetect.kernels import helper

_TESTS = SCALES + ROUGH_SCALES
_OVER_NOISE = 35.0  # the gain that a step needs, in variances of the noise; a bend needs twice as much
_FEW = 5.0  # values, for how little a short window knows of its noise
_DEPENDENCE = 1.5
_MOST_DEPENDENCE = 30.0
_OVER_SPREAD = 1.5  # and in variances of the field
_LEAST_LOG_GAIN = 2.0
_OVER_PEAK = 3.0
_MATURE = 3000.0  # blocks in the peak's memory, over which the margin above it grows from nothing
_PEAK_MEMORY = 40000.0  # values
_TURN = 32  # blocks. A break joins the peak after two turns, once it is clear that it was no change.
_STEP_CONFIRMED = 7.0  # values after the break
_BEND_CONFIRMED = 9.0
_BLOCKS_CONFIRMED = 0.7
_ROUGH_CONFIRMED = 14.0  # blocks
_SOON = 100  # blocks; changes that follow each other sooner are a habit
_FREE_STEPS = 3  # of those, before they too join the peak

_HABIT = struct(peak=np.float64, earlier=np.float64, latest=np.float64, turn=np.int64)  # gains, in one test
CHANGES = struct(
    since=np.int64,  # the intake's count where the current segment began
    strength=np.float64,  # of the last change: how many times the evidence needed
    scale=np.int32,
    hurried=np.int16,
    of_variance=np.bool_,
    lively=np.bool_,  # if the field is mostly flat, its roughness says nothing
    habits=(_HABIT, (_TESTS,)),
)


@helper
def find_change(
    intake: Struct, rings: Struct, changes: Struct, search: Struct, least: float, eager: bool, learn: bool
) -> bool:
    """Whether there is a change, which `search` then describes. An `eager` search is made more often."""
    count = intake.count
    for test in range(_TESTS if changes.lively else SCALES):
        of_variance = test >= SCALES
        scale = test - SCALES + 1 if of_variance else test
        bits = BITS[scale]
        every = 2 if eager or scale == SCALES - 1 else 16 if scale else 128  # blocks
        if count & (every << bits) - 1:
            continue
        habit, written = changes.habits[test], count >> bits
        length = min(written - (changes.since + (1 << bits) - 1 >> bits), WINDOW)
        if of_variance:
            unroll(rings.roughness[scale - 1], written, length, search.values)
            floor = _LEAST_LOG_GAIN
        else:
            unroll(rings.means[scale], written, length, search.values)
            floor = _OVER_SPREAD * (intake.variance + least * least) / math.sqrt(1 << bits)
        memory = _PEAK_MEMORY / (1 << bits)
        if learn and written >= habit.turn:
            habit.peak = max(habit.peak * memory / (memory + written - habit.turn + _TURN), habit.earlier)
            habit.earlier, habit.latest, habit.turn = habit.latest, 0.0, written + _TURN
        if not find_break(search, length, max(floor, habit.peak)):
            continue
        usual = habit.peak * (1 + (_OVER_PEAK - 1) * min(min(written, memory) / _MATURE, 1.0))
        needed = max(_needed(search, length, floor), usual)
        confirmed = _STEP_CONFIRMED if search.is_step else _BEND_CONFIRMED
        confirmed = _ROUGH_CONFIRMED if of_variance else confirmed * _BLOCKS_CONFIRMED if scale else confirmed
        if search.gain > needed and search.after >= confirmed:
            changes.strength, changes.scale, changes.of_variance = search.gain / needed, scale, of_variance
            origin = 0.0 if of_variance else intake.origin
            search.old, search.was, search.new = origin + search.old, origin + search.was, origin + search.new
            _begin_segment(changes, search, written - search.after << bits, learn)
            return True
        if learn and search.after >= confirmed / 2:
            habit.latest = max(habit.latest, search.gain)
    return False


@helper
def _needed(search: Struct, length: int, floor: float) -> float:
    """Noise that hangs together, as on a field that wanders, makes breaks by chance; bends more than steps."""
    dependence = min(max(2 * search.noise / (search.jitter + 1e-300) - 1, 1.0), _MOST_DEPENDENCE)
    noise = search.noise * dependence**_DEPENDENCE * (1 + _FEW / length)
    return float((_OVER_NOISE * noise + floor) * (1 if search.is_step else 2))


@helper
def _begin_segment(changes: Struct, search: Struct, since: int, learn: bool) -> None:
    soon = changes.since > 0 and since - changes.since >> BITS[changes.scale] < _SOON
    changes.since, changes.hurried = since, min(changes.hurried + 1, 100) if soon else 0
    habitual = learn and changes.hurried > _FREE_STEPS * search.is_step
    for test in range(_TESTS):
        habit = changes.habits[test]
        if search.is_step:
            habit.latest = habit.earlier = 0.0
        # The next resolution would see the same.
        if habitual and 0 <= test - (changes.scale + (SCALES - 1) * changes.of_variance) <= 1 - (test == SCALES):
            habit.peak = max(habit.peak, 2 * search.gain)


@helper
def clear_changes(changes: Struct) -> None:
    changes.since = changes.hurried = 0
    for habit in changes.habits:
        habit.peak = habit.earlier = habit.latest = 0.0
        habit.turn = 0
