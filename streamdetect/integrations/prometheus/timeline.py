"""A few of a series' samples, from which a late sample is told from a repeated one and gets its rate.

A sender with parallel queues may hold back one batch while it sends all of an outage's backlog, so the newest samples
are not enough. A timeline also keeps those on both sides of each gap, and of the others only how they were spaced.
"""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

POINTS = 20
ADJACENT, UNEVEN = 1, 0

# This is part of the stored format. Points are in the order of their times, which are in milliseconds.
TIMELINE = struct(
    times=("<i8", POINTS),
    values=("<f8", POINTS),  # NaN for a stale marker
    steps=("<i4", POINTS),  # from the point before: ADJACENT, more if samples between are forgotten, or UNEVEN
    size="<i4",
)
_NEWEST = 6  # points that are never forgotten
_JITTER = 0.1  # of a step
_GAPS_LAST = 86_400_000  # after that, a gap gives way to newer ones


@helper
def place_of(line: Struct, time: int) -> int:
    """The first point that is not before `time`."""
    place = int(line.size)
    while place > 0 and line.times[place - 1] >= time:
        place -= 1
    return place


@helper
def is_new(line: Struct, place: int, time: int) -> bool:
    """Whether it is certain that the series has had no sample of this time."""
    return bool(place == line.size or (line.times[place] != time and line.steps[place] == ADJACENT))


@helper
def is_repeat(line: Struct, place: int, time: int) -> bool:
    """Whether a time that is not new is that of a point, or of one of the evenly spaced samples before it."""
    if line.times[place] == time:
        return True
    if place == 0 or line.steps[place] <= UNEVEN:
        return False
    steps = (line.times[place] - time) / _step(line, place)
    return bool(abs(steps - round(steps)) <= _JITTER and 0 < round(steps) < line.steps[place])


@helper
def value_before(line: Struct, place: int) -> int:
    """The nearest earlier point with a value; -1 if there is none, or if forgotten samples lie between."""
    while place > 0 and line.steps[place] == ADJACENT:
        place -= 1
        if math.isfinite(line.values[place]):
            return place
    return -1


@helper
def follows_gap(line: Struct, place: int) -> bool:
    """Whether the sample before this one had no value, or seems to be missing."""
    if not math.isfinite(line.values[place - 1]):
        return True
    return bool(place > 1 and _span(line, place) > 1.5 * _span(line, place - 1))


@helper
def insert(line: Struct, place: int, time: int, value: float) -> None:
    """Add a new sample. Call `make_room` before the next."""
    for point in range(line.size, place, -1):
        _move(line, point - 1, point)
    line.times[place], line.values[place], line.steps[place] = time, value, ADJACENT
    line.size += 1


@helper
def make_room(line: Struct) -> None:
    """If the timeline is full, forget the point that is least needed, and of equals the oldest."""
    if line.size < POINTS:
        return
    usual = math.inf
    for point in range(1, POINTS):
        if line.steps[point] > UNEVEN:
            usual = min(usual, _step(line, point))
    chosen, least = 1, math.inf
    for point in range(1, POINTS - _NEWEST):
        loss = max(_room(line, point, usual), _room(line, point + 1, usual)) + 0.5 * (not _is_even(line, point))
        if loss < least:
            chosen, least = point, loss
            if loss == 0:
                break
    line.steps[chosen + 1] = line.steps[chosen] + line.steps[chosen + 1] if _is_even(line, chosen) else UNEVEN
    for point in range(chosen + 1, POINTS):
        _move(line, point, point - 1)
    line.size -= 1


@helper
def _room(line: Struct, point: int, usual: float) -> float:
    """How many samples may still come between a point and the one before."""
    if line.steps[point] != ADJACENT or line.times[line.size - 1] - line.times[point] > _GAPS_LAST:
        return 0.0
    return float(np.rint(_span(line, point) / usual) - 1)


@helper
def _is_even(line: Struct, point: int) -> bool:
    """Whether samples are spaced alike on both sides of a point."""
    if line.steps[point] <= UNEVEN or line.steps[point + 1] <= UNEVEN:
        return False
    return bool(abs(_step(line, point + 1) - _step(line, point)) <= _JITTER * _step(line, point))


@helper
def _span(line: Struct, point: int) -> int:
    return int(line.times[point] - line.times[point - 1])


@helper
def _step(line: Struct, point: int) -> float:
    return float(_span(line, point) / line.steps[point])


@helper
def _move(line: Struct, source: int, target: int) -> None:
    line.times[target] = line.times[source]
    line.values[target] = line.values[source]
    line.steps[target] = line.steps[source]
