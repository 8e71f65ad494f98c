"""How far a record lies from the key's ordinary records, over all its fields at once.

The distance is the mean, over eight small samples of those records, of the distance to the nearest. Small samples
seldom hold an outlier, so outliers that come in groups do not vouch for each other.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Struct, struct
from streamdetect.detectors.auto.blend import within
from streamdetect.kernels import helper

SAMPLE = 64
_GROUPS = 8
_LEFT_OUT = 0.2  # the share of records, furthest from their expected values, that are not remembered
_LONGEST_STRIDE = 32.0
_REACH = 8.0  # scales. A field counts no further, so that one with wild values cannot drown the others.

JOINT = struct(
    count=np.int64,
    stored=np.int64,
    due=np.float64,  # `count` at which the next ordinary record is remembered
    ordinary=np.float64,  # the size up to which a record is ordinary
    turns=np.int64,  # relations fitted
)


@helper
def distance(joint: Struct, fields: Array, distances: Struct) -> float:
    """The current record's distance, summed over the fields that it has."""
    for place in range(SAMPLE):
        distances[place] = 0
    size = 0.0
    for index in range(len(fields)):
        field = fields[index]
        if field.judged:
            z, sample = np.float32(within(field.z, _REACH)), field.sample
            size += abs(z)  # type: ignore[assignment]
            for place in range(SAMPLE):
                distances[place] += abs(sample[place] - z)
    if joint.stored < _GROUPS:
        return size
    for place in range(joint.stored, SAMPLE):
        distances[place] = np.inf
    for group in range(_GROUPS):
        nearest = distances[group]
        for member in range(1, SAMPLE // _GROUPS):
            other = distances[group + _GROUPS * member]
            nearest = other if other < nearest else nearest
        distances[SAMPLE + group] = nearest
    total = np.float32(0)
    for group in range(_GROUPS):
        total += distances[SAMPLE + group]
    return float(total) / _GROUPS


@helper
def remember(joint: Struct, fields: Array) -> None:
    size, present = 0.0, 0
    for index in range(len(fields)):
        if fields[index].judged:
            size += min(abs(fields[index].z), _REACH)
            present += 1
    joint.count += 1
    if joint.ordinary == 0:
        joint.ordinary = 1.5
    ordinary = size <= joint.ordinary * present
    step = max(0.02, 1 / math.sqrt(joint.count + 4))
    joint.ordinary = max(joint.ordinary * (1 + step * (1 - _LEFT_OUT - ordinary)), 1e-3)
    if ordinary and joint.count >= joint.due:
        for index in range(len(fields)):
            field = fields[index]
            field.sample[joint.stored % SAMPLE] = within(field.z, _REACH) if field.judged else 0.0
        joint.stored += 1
        joint.due = joint.count + min(joint.count / (2 * SAMPLE), _LONGEST_STRIDE)
