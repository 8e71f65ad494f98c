"""How far a record lies from the key's ordinary records, over all its fields at once.

The distance is the mean, over eight small samples of those records, of the distance to the nearest. Small samples
seldom hold an outlier, so outliers that come in groups do not vouch for each other.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Struct, struct
from streamdetect.detectors.auto.blend import within
from streamdetect.kernels import helper

SAMPLE = 128
LEAST_SAMPLE = 32
_GROUPS = 8
_LEFT_OUT = 0.15  # the share of records, furthest from their expected values, that are not remembered
_LONGEST_STRIDE = 32.0
_REMEMBERED_REACH = 8.0
_SCALE_CLIP = 4.0
_SCALE_MEMORY = 1000.0

JOINT = struct(
    count=np.int64,
    stored=np.int64,
    due=np.float64,  # `count` at which the next ordinary record is remembered
    ordinary=np.float64,  # the size up to which a record is ordinary
)
# One field's part.
COLUMN = struct(
    z=np.float64,  # the current record's error, in scales; NaN if it has none
    scale=np.float64,
    sample=(np.float32, (SAMPLE,)),
)


@helper
def set_error(column: Struct, error: float, spread: float, weight: float, learn: bool) -> None:
    # A scale that ignores the tail lets rare values stand out, but on a field that is mostly flat it would vanish.
    scale = max(column.scale, 0.25 * spread)
    column.z = within(error / scale, 1e15)
    if learn:
        column.scale += (min(abs(error), _SCALE_CLIP * scale) - column.scale) / min(weight, _SCALE_MEMORY)


@helper
def distance(joint: Struct, fields: Array, distances: Array) -> float:
    """The current record's distance, per field that it has. It leaves those to each remembered record."""
    for place in range(SAMPLE):
        distances[place] = 0
    present = 0
    for index in range(len(fields)):
        column = fields[index].column
        if fields[index].judged:
            present += 1
            z, sample = np.float32(column.z), column.sample
            for place in range(SAMPLE):
                distances[place] += abs(sample[place] - z)
    for place in range(joint.stored, SAMPLE):
        distances[place] = np.inf
    nearest = distances[SAMPLE:]
    for place in range(SAMPLE // 4):
        first, second = distances[place], distances[place + SAMPLE // 4]
        third, fourth = distances[place + SAMPLE // 2], distances[place + 3 * SAMPLE // 4]
        nearest[place] = min(min(first, second), min(third, fourth))
    total = 0.0
    for group in range(_GROUPS):
        total += min(min(nearest[group], nearest[group + 8]), min(nearest[group + 16], nearest[group + 24]))
    return total / (_GROUPS * present)


@helper
def nearest_place(distances: Array) -> int:
    best = 0
    for place in range(SAMPLE):
        if distances[place] < distances[best]:
            best = place
    return best


@helper
def remember(joint: Struct, fields: Array) -> None:
    size, present = 0.0, 0
    for index in range(len(fields)):
        if fields[index].judged:
            size += abs(fields[index].column.z)
            present += 1
    size /= present
    joint.count += 1
    if joint.ordinary == 0:
        joint.ordinary = 1.5
    ordinary = size <= joint.ordinary
    step = max(0.02, 1 / math.sqrt(joint.count + 4))
    joint.ordinary = max(joint.ordinary * (1 + step * (1 - _LEFT_OUT - ordinary)), 1e-3)
    if ordinary and joint.count >= joint.due:
        for index in range(len(fields)):
            column = fields[index].column
            column.sample[joint.stored % SAMPLE] = within(column.z, _REMEMBERED_REACH) if fields[index].judged else 0.0
        joint.stored += 1
        joint.due = joint.count + min(joint.count / (2 * SAMPLE), _LONGEST_STRIDE)
