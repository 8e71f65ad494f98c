"""What a value usually is in each bin of a day or a week.

A bin learns once for each visit, when the visit ends, so a fast stream cannot teach it today's fault while that lasts.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import BLEND, within
from streamdetect.kernels import helper

_RATE = 0.2  # a visit's weight, once there have been a few
_LARGEST = 1e37

# The bins themselves are three arrays beside this: `usual`, `visits`, and `strays`, which notes the side and the
# size, in doublings, by which the last visit was out of reach.
_MEMBERS = {
    "blend": BLEND,
    "offset": np.float64,  # added to every bin, so that a change of level need not be learnt bin by bin
    "visit": np.int64,
    "here": np.float64,  # the current bin's value
    "tilt": np.float64,  # and its rise from start to end
    "total": np.float64,  # of this visit's values
    "count": np.float64,
    "sum": np.float64,  # of the known bins
    "mean": np.float64,
    "known": np.int32,
    "seen": np.bool_,  # whether the current bin is known
    "entered": np.bool_,
}


def cycle_of(bins: int) -> np.dtype[np.void]:
    return struct(**_MEMBERS, usual=(np.float32, (bins,)), visits=(np.uint8, (bins,)), strays=(np.int8, (bins,)))


@helper
def enter(cycle: Struct, visit: int, prior: float, reach: float) -> None:
    """End the last visit and begin this one, if it is new. A bin's first value stays within `reach` of `prior`."""
    if visit == cycle.visit and cycle.entered:
        return
    usual, visits = cycle.usual, cycle.visits
    bins = len(usual)
    if cycle.count:
        place = cycle.visit % bins
        before = float(usual[place]) if visits[place] else prior - cycle.offset
        move = cycle.total / cycle.count - before
        visits[place] = min(visits[place] + 1, 255)
        rate = max(1 / visits[place], _RATE)
        stray, cycle.strays[place] = cycle.strays[place], 0
        if abs(move) > reach:
            cycle.strays[place] = int(math.copysign(min(math.log2(abs(move) / reach) + 1, 120.0), move))
            if stray * move > 0:  # twice in a row is a pattern
                reach, rate = reach * 2.0 ** abs(stray), 1.0
        cycle.known += visits[place] == 1
        cycle.sum -= usual[place]
        usual[place] = within(before + rate * within(move, reach), _LARGEST)
        cycle.sum += usual[place]
        cycle.mean = cycle.sum / cycle.known
    place = visit % bins
    cycle.visit, cycle.entered, cycle.total, cycle.count = visit, True, 0.0, 0.0
    cycle.seen, cycle.here, cycle.tilt = visits[place] > 0, usual[place], 0.0
    following = (place + 1) % bins
    if cycle.seen and visits[place - 1] and visits[following]:
        # The gentler of the two slopes follows a smooth curve and leaves a sharp edge sharp.
        into, out = cycle.here - usual[place - 1], usual[following] - cycle.here
        if into * out > 0:
            cycle.tilt = into if abs(into) < abs(out) else out


@helper
def usual_at(cycle: Struct, phase: float) -> float:
    return float(cycle.offset + cycle.here + cycle.tilt * phase)


@helper
def learn_cycle(cycle: Struct, value: float, phase: float, records: float) -> None:
    cycle.total += records * (value - cycle.offset - cycle.tilt * phase)
    cycle.count += records
