"""Keeps extreme values, such as a 1e12 glitch, out of a model that they would blind. They are still scored.

A value is extreme when it lies more than 20 standard deviations from its field's mean. Extreme values that last or that
are common are the field's real behaviour, and are let in. A field is ready once it has had `FIRST` values, which
are then judged by their median.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.kernels import helper

FIRST = 16

_LARGEST = 1e100  # values are cut off here, so that their squares can be summed
_EXTREME = 20.0
_PRESSURE_LIMIT = 12.0  # extreme values in a row, or with _PRESSURE_DECAY about 6% of all values, are let in
_PRESSURE_DECAY = 0.995
_LEAST_MEMORY = 1000

SCREEN = struct(
    count=np.int64,
    mean=np.float64,
    variance=np.float64,
    pressure=np.float64,  # a fading count of extreme values
    first=(np.float64, (FIRST,)),
)


@helper
def bounded(value: float) -> float:
    return value if math.isnan(value) else max(-_LARGEST, min(value, _LARGEST))


@helper
def noise(level: float) -> float:
    """The variance that rounding alone can give to values near `level`. Never 0."""
    return 1e-26 * level * level + 1e-60


@helper
def is_extreme(screen: Struct, value: float) -> bool:
    return bool((value - screen.mean) ** 2 > _EXTREME**2 * (screen.variance + noise(screen.mean)))


@helper
def least_variance(screen: Struct, flat_at: int, length: int) -> float:
    """The least variance to judge by, for a field whose window of `length` was last flat at its `flat_at`th value.

    A field that idles, such as a sub-meter at night, would be an outlier every time that it wakes. So until the
    window has turned over again, the screen's longer memory stands in.
    """
    return float(screen.variance) if flat_at and screen.count - flat_at < length else 0.0


@helper
def ready_fields(screens: Array, values: Floats, present: Ints) -> int:
    """List in `present` the ready fields that have a value, and return their number."""
    size = 0
    for field in range(len(values)):
        present[size] = field
        size += screens[field].count >= FIRST and not math.isnan(values[field])
    return size


@helper
def screen_record(screens: Array, values: Floats, memory: float, kept: Floats) -> int:
    """`screen_value` for a record. Returns how many fields it made ready."""
    readied = 0
    for field in range(len(values)):
        kept[field] = screen_value(screens[field], values[field], memory)
        readied += became_ready(screens[field], kept[field])
    return readied


@helper
def screen_value(screen: Struct, value: float, memory: float) -> float:
    """Learn a value, and return it, or NaN if it is to be left out. `memory` is in records."""
    if math.isnan(value):
        return value
    value = bounded(value)
    if screen.count < FIRST:
        screen.first[screen.count] = value
        screen.count += 1
        if screen.count == FIRST:
            _start_moments(screen)
        return value
    extreme = is_extreme(screen, value)
    screen.pressure = screen.pressure * _PRESSURE_DECAY + extreme if extreme or screen.pressure > 1e-3 else 0.0
    if extreme and screen.pressure < _PRESSURE_LIMIT:
        return math.nan
    screen.count += 1
    rate = 1 / min(screen.count, max(memory, _LEAST_MEMORY))
    step = value - screen.mean
    screen.mean += rate * step
    screen.variance = (1 - rate) * (screen.variance + rate * step * step)
    return value


@helper
def became_ready(screen: Struct, kept: float) -> bool:
    """Whether the `screen_value` that returned `kept` made the field ready."""
    return bool(screen.count == FIRST) and not math.isnan(kept)


@helper
def screened_first(screen: Struct, place: int) -> float:
    """One of a ready field's first values, or their mean if it was extreme."""
    return float(screen.mean if is_extreme(screen, screen.first[place]) else screen.first[place])


@helper
def _start_moments(screen: Struct) -> None:
    """Take the mean and variance of the first values, without the extreme ones."""
    first = screen.first
    # Leaving out two values at each end leaves a range of a little over two standard deviations.
    screen.mean = _ranked(first, FIRST // 2)
    screen.variance = ((_ranked(first, FIRST - 3) - _ranked(first, 2)) / 2) ** 2
    count, mean, scatter = 0, 0.0, 0.0
    for place in range(FIRST):
        if not is_extreme(screen, first[place]):
            count += 1
            step = first[place] - mean
            mean += step / count
            scatter += step * (first[place] - mean)
    screen.mean, screen.variance = mean, scatter / count


@helper
def _ranked(first: Floats, rank: int) -> float:
    """The value that sorting would put at `rank`."""
    found = -math.inf
    for place in range(FIRST):
        below = 0
        for other in range(FIRST):
            below += first[other] < first[place]
        if below <= rank:
            found = max(found, first[place])
    return found
