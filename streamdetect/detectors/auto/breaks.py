"""The best place to break a short series in two: a likelihood-ratio search for a step or a bend in a straight line."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

WINDOW = 48
_LEAST_BEFORE = 6
_LEAST_SLIDING = 14  # in a full window, so that an event on its way out is not taken for a break
_LEAST_AFTER = 3
_STEP_PREFERENCE = 6.0  # noise variances; a plain step has two parameters fewer than two lines
_STEP_GAIN = 0.75  # a line explains much of a step, so a step also counts against a flat line

SEARCH = struct(
    values=(np.float64, (WINDOW,)),
    sums=(np.float64, (WINDOW,)),
    moments=(np.float64, (WINDOW,)),
    gain=np.float64,  # the fall in the sum of squares from one line to two
    noise=np.float64,  # the variance that is left
    jitter=np.float64,  # the variance that differences between neighbours suggest
    after=np.int64,  # values from the break on
    old=np.float64,  # where the first part would be by now
    was=np.float64,  # and where it ended
    new=np.float64,  # where the second part is
    is_step=np.bool_,
)

_COUNTS = np.maximum(np.arange(WINDOW + 1.0), 2)
_PER_COUNT = 1 / _COUNTS
_PER_MOMENT = 12 / (_COUNTS**3 - _COUNTS)  # the inverse sum of squares of that many centred positions


@helper
def unroll(ring: Struct, written: int, length: int, target: Struct) -> None:
    """Copy the last `length` values of a ring, oldest first."""
    first = (written - length) % WINDOW
    head = min(length, WINDOW - first)
    for index in range(head):
        target[index] = ring[np.uint64(first + index)]
    for index in range(length - head):
        target[np.uint64(head + index)] = ring[index]


@helper
def find_break(search: Struct, size: int, least: float) -> bool:
    """Search the first `size` values, if they are enough and could gain at least `least`."""
    if size < _LEAST_BEFORE + _LEAST_AFTER + 1:
        return False
    values, sums, moments = search.values, search.sums, search.moments
    origin = values[0]
    total = moment = squares = steps = last = 0.0
    for index in range(size):
        sums[index], moments[index] = total, moment
        value = values[index] - origin
        total += value
        moment += value * index
        squares += value * value
        steps += (value - last) ** 2
        last = value
    flat = total * total * _PER_COUNT[size]
    if squares - flat < least:
        return False
    whole = flat + (moment - total * (size - 1) / 2) ** 2 * _PER_MOMENT[size]
    best = best_step = -np.inf
    split = step_split = np.uint64(0)
    for index in range(_LEAST_BEFORE if size < WINDOW else _LEAST_SLIDING, size - _LEAST_AFTER + 1):
        before, after = np.uint64(index), np.uint64(size - index)
        head = sums[before]
        tail = total - head
        step = head * head * _PER_COUNT[before] + tail * tail * _PER_COUNT[after]
        lines = step + (moments[before] - head * (index - 1) * 0.5) ** 2 * _PER_MOMENT[before]
        lines += (moment - moments[before] - tail * (index + size - 1) * 0.5) ** 2 * _PER_MOMENT[after]
        split, best = (before, lines) if lines > best else (split, best)
        step_split, best_step = (before, step) if step > best_step else (step_split, best_step)
    search.noise = max(squares - best, 0.0) / (size - 4)
    search.is_step = best_step + _STEP_PREFERENCE * search.noise >= best
    search.gain = max(best - whole, _STEP_GAIN * (best_step - flat) * search.is_step)
    at = int(np.int64(step_split if search.is_step else split))
    search.jitter = max(steps - (values[at] - values[at - 1]) ** 2, 0.0) / (2 * (size - 2))
    rest, head = size - at, sums[at]
    search.after, search.old, search.new = rest, origin + head / at, origin + (total - head) / rest
    search.was = search.old
    if not search.is_step:
        search.was = values[at - 1]
        search.old += (moments[at] - head * (at - 1) / 2) * _PER_MOMENT[at] * (size - (at + 1) / 2)
        search.new += (moment - moments[at] - (total - head) * (at + size - 1) / 2) * _PER_MOMENT[rest] * (rest - 1) / 2
    return True
