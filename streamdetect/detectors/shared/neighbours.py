"""The records that `lof` and `distance` keep, and the search among them.

Points are stored a field to a row, so that the distances to all of them vectorise. A record's distance is over the
fields that it has, and it is stored with its nearest neighbour's values for the rest.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.calibration import CALIBRATION
from streamdetect.detectors.shared.sample import place_for
from streamdetect.detectors.shared.screen import (
    FIRST,
    SCREEN,
    became_ready,
    bounded,
    noise,
    screen_value,
    screened_first,
)
from streamdetect.detectors.slab import FIELDS, Part
from streamdetect.kernels import helper

NEIGHBOUR = struct(squared=np.float64, place=np.int64)

_KEY = struct(
    calibration=CALIBRATION,
    count=np.int64,
    ready=np.int64,  # fields
    scaled=np.int64,  # `count` when the scales last changed
)
_FIELD = struct(screen=SCREEN, scale=np.float64)  # differences are multiplied by the scale; 0 until it is ready

Points = tuple[Struct, Array, Floats]  # key, fields, and values by field and place


def point_parts(size: int) -> dict[str, Part]:
    return {"keys": Part(_KEY), "fields": Part(_FIELD, FIELDS), "points": Part(np.float64, FIELDS, size)}


@helper
def point_count(points: Points) -> int:
    key, _, values = points
    return int(min(key.count, values.shape[1])) if key.ready else 0


@helper
def measure(points: Points, record: Floats, squared: Floats) -> int:
    """Write the record's squared distance to each point, and return the number of fields that it is over."""
    _, fields, values = points
    count, size = point_count(points), 0
    for place in range(count):
        squared[place] = 0.0
    for field in range(len(record)):
        value, scale = bounded(record[field]), fields[field].scale
        if scale > 0 and not math.isnan(value):
            size += 1
            column = values[field]
            for place in range(count):
                step = (column[place] - value) * scale
                squared[place] += step * step
    return size


@helper
def measure_from(points: Points, place: int, record: Floats, squared: Floats) -> None:
    """The same for a stored point, which is infinitely far from itself. `record` is scratch."""
    for field in range(len(record)):
        record[field] = points[2][field, place]
    measure(points, record, squared)
    squared[place] = math.inf


@helper
def select(points: Points, squared: Floats, nearest: Array) -> int:
    """Fill `nearest` in order, as far as there are points, and return how many. In a window, ties go to the oldest."""
    count = point_count(points)
    oldest = points[0].count % count
    found, bound = 0, math.inf
    for begin, end in (oldest, count), (0, oldest):
        for place in range(np.uint64(begin), np.uint64(end)):
            if squared[place] < bound:
                found = insert(nearest, found, squared[place], np.int64(place))
                if found == len(nearest):
                    bound = nearest[found - 1].squared
    return found


@helper
def insert(nearest: Array, found: int, squared: float, place: int | np.int64) -> int:
    """Add to the first `found` of `nearest`, in order. When it is full the farthest drops out. Returns the count."""
    rank = min(found, len(nearest) - 1)
    while rank > 0 and nearest[np.uint64(rank - 1)].squared > squared:
        nearest[np.uint64(rank)] = nearest[np.uint64(rank - 1)]
        rank -= 1
    nearest[rank].squared, nearest[rank].place = squared, place
    return min(found + 1, len(nearest))


@helper
def explain(points: Points, record: Floats, nearest: Array, bands: Array) -> None:
    """Expect the mean of the nearest points."""
    _, fields, values = points
    for field in range(len(record)):
        if fields[field].scale > 0 and not math.isnan(record[field]):
            total = 0.0
            for neighbour in nearest:
                total += values[field, neighbour.place]
            bands[field].expected = total / len(nearest)
            bands[field].share = ((bounded(record[field]) - bands[field].expected) * fields[field].scale) ** 2


@helper
def learn_scales(points: Points, record: Floats, sliding: bool, standardize: bool) -> bool:
    """Follow each field's spread. True if the distances between the stored points have changed."""
    key, fields, values = points
    room = values.shape[1]
    starting, changed = key.ready == 0, False
    # New scales are costly for `lof`, so they wait until one is off by a factor of two, and never come in a rush.
    may_rescale = standardize and key.count - key.scaled > room >> 5
    for place in range(len(record)):
        field = fields[place]
        screen = field.screen
        kept = screen_value(screen, record[place], room if sliding else math.inf)
        if starting:
            key.count = max(key.count, screen.count)
        if became_ready(screen, kept):
            key.ready += 1
            changed = True
            # The stored points lack the field, so they borrow its first values. In a new key those are their own.
            for point in range(room):
                values[place, point] = (
                    screen.first[point % FIRST] if starting else screened_first(screen, point % FIRST)
                )
        elif may_rescale and field.scale > 0:
            changed |= not 0.25 < (screen.variance + noise(screen.mean)) * field.scale**2 < 4
    if changed:
        key.scaled = key.count
        for field in fields:
            screen = field.screen
            if screen.count >= FIRST:
                field.scale = 1 / math.sqrt(screen.variance + noise(screen.mean)) if standardize else 1.0
    return changed


@helper
def choose_place(points: Points, sliding: bool) -> int:
    return place_for(points[0].count, points[2].shape[1], sliding)


@helper
def put(points: Points, place: int, record: Floats, nearest: int) -> None:
    _, fields, values = points
    for field in range(len(record)):
        if fields[field].scale > 0:
            values[field, place] = values[field, nearest] if math.isnan(record[field]) else bounded(record[field])
