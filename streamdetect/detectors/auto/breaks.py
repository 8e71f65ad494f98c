"""The best place to break a short series in two: a likelihood-ratio search for a step or a bend in a straight line."""

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.kernels import helper

WINDOW = 48
SCRATCH_ROWS = 3
_LEAST_BEFORE = 6
_LEAST_AFTER = 4
_STEP_PREFERENCE = 6.0  # noise variances; a plain step has two parameters fewer than two lines

BREAK = struct(
    gain=np.float64,  # the fall in the sum of squares from one line to two
    noise=np.float64,  # the variance that is left
    after=np.int64,  # values from the break on
    old=np.float64,  # where the first part would be by now
    new=np.float64,  # where the second part is
)

_COUNTS = np.maximum(np.arange(WINDOW + 1.0), 2)
_PER_COUNT = 1 / _COUNTS
_PER_MOMENT = 12 / (_COUNTS**3 - _COUNTS)  # the inverse sum of squares of that many centred positions


@helper
def median_of_three(first: float, second: float, third: float) -> float:
    return max(min(first, second), min(max(first, second), third))


@helper
def unroll(ring: Array, written: int, length: int, target: Floats) -> None:
    """Copy the last `length` values of a ring, oldest first."""
    place = (written - length) % WINDOW
    for index in range(length):
        target[index] = ring[place]
        place = place + 1 if place < WINDOW - 1 else 0


@helper
def find_break(length: int, scratch: Floats, found: Struct) -> bool:
    """Search the first `length` values of `scratch[0]`, if they are enough. A median of three removes lone spikes."""
    size = length - 1
    if size < _LEAST_BEFORE + _LEAST_AFTER:
        return False
    values, sums, moments = scratch[0], scratch[1], scratch[2]
    origin = median_of_three(values[0], values[1], values[2])
    total = moment = squares = 0.0
    for index in range(1, size):
        sums[index], moments[index] = total, moment
        value = median_of_three(values[index - 1], values[index], values[index + 1]) - origin
        total += value
        moment += value * index
        squares += value * value
    whole = total * total * _PER_COUNT[size] + (moment - total * (size - 1) / 2) ** 2 * _PER_MOMENT[size]
    best = best_step = -np.inf
    split = step_split = _LEAST_BEFORE
    for before in range(_LEAST_BEFORE, size - _LEAST_AFTER + 1):
        after, head = size - before, sums[before]
        tail = total - head
        step = head * head * _PER_COUNT[before] + tail * tail * _PER_COUNT[after]
        lines = step + (moments[before] - head * (before - 1) / 2) ** 2 * _PER_MOMENT[before]
        lines += (moment - moments[before] - tail * (before + size - 1) / 2) ** 2 * _PER_MOMENT[after]
        if lines > best:
            best, split = lines, before
        if step > best_step:
            best_step, step_split = step, before
    found.noise = max(squares - best, 0.0) / (size - 4)
    found.gain = best - whole
    is_step = best_step + _STEP_PREFERENCE * found.noise >= best
    split = step_split if is_step else split
    after, head = size - split, sums[split]
    found.after, found.old, found.new = after + 1, origin + head / split, origin + (total - head) / after
    if not is_step:
        slope = (moments[split] - head * (split - 1) / 2) * _PER_MOMENT[split]
        found.old += slope * (size - (split + 1) / 2)
        slope = (moment - moments[split] - (total - head) * (split + size - 1) / 2) * _PER_MOMENT[after]
        found.new += slope * (after - 1) / 2
    return True
