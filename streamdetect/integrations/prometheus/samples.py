"""From Prometheus samples to records: counters become rates, late samples are kept, and repeats are left out.

Each sample is judged by its own series' past alone, so it makes no difference how samples are grouped into requests.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Ints, Struct, struct
from streamdetect.integrations.prometheus.metric_types import BY_VALUES, COUNTER, GAUGE
from streamdetect.integrations.prometheus.resets import EVIDENCE, is_constant, is_rounding, weigh
from streamdetect.integrations.prometheus.timeline import (
    ADJACENT,
    POINTS,
    TIMELINE,
    follows_gap,
    insert,
    is_new,
    is_repeat,
    make_room,
    place_of,
    value_before,
)
from streamdetect.kernels import helper, kernel

OUTCOMES = ("stored", "stale", "no_value", "repeated", "too_late", "unwatched", "invalid")
# The first three change a series' state, and the others do not.
STORED, STALE, NO_VALUE, REPEATED, TOO_LATE, UNWATCHED, INVALID = range(len(OUTCOMES))

# These two are part of the stored format.
SAMPLE = struct(
    fingerprint="<u8",
    time="<i8",  # in milliseconds
    value="<f8",
    heard="<u4",  # when it arrived, in seconds
    type=np.uint8,
    stale=np.bool_,
)
STATE = struct(
    timeline=TIMELINE,
    evidence=EVIDENCE,
    values_from="<i8",  # the samples before this time need no more record under the gauge's key
    begun=(np.uint8, 2),  # by key: it has had a record, and so has a model
    live=(np.uint8, 2),  # by key: it may expect more records
)
_RECORD = struct(series=np.int64, time=np.int64, value=np.float64, key=np.int64)


def advance(samples: Array, series: Ints, states: Array) -> tuple[Array, Ints]:
    """Update `states`, in which `series` has each sample's place. Returns the records, and each sample's outcome."""
    # A sample makes at most one record under each key, now or when its series turns out to be a gauge.
    records = np.empty(2 * len(samples) + POINTS * len(states), _RECORD)
    outcomes = np.empty(len(samples), np.int64)
    return records[: _advance(samples, series, states, records, outcomes)], outcomes


@kernel
def _advance(samples: Array, series: Ints, states: Array, records: Array, outcomes: Ints) -> int:
    count = 0
    for index, sample in enumerate(samples):
        state = states[series[index]]
        line = state.timeline
        place = place_of(line, sample.time)
        if not is_new(line, place, sample.time):
            outcomes[index] = REPEATED if is_repeat(line, place, sample.time) else TOO_LATE
            continue
        first, newest = count, place == line.size
        insert(line, place, sample.time, sample.value)
        if sample.stale:
            if newest:
                state.live[GAUGE] = state.live[COUNTER] = False
        elif newest:
            count = _add_newest(state, sample.type, records, count)
        else:
            count = _add(state, _key(state, sample.type), place, records, count)
        make_room(line)
        for row in range(first, count):
            records[row].series = series[index]
        outcomes[index] = STALE if sample.stale else STORED if count > first else NO_VALUE
    return count


@helper
def _add_newest(state: Struct, type: int, records: Array, count: int) -> int:
    line, evidence = state.timeline, state.evidence
    newest = line.size - 1
    undecided = type == BY_VALUES and not evidence.gauge
    before = value_before(line, newest)
    if type == BY_VALUES and before >= 0 and math.isfinite(line.values[newest]):
        weigh(evidence, line.values[before], line.values[newest], follows_gap(line, newest))
    key = _key(state, type)
    state.live[COUNTER] = key == COUNTER
    # If a constant is a gauge, its first move is the news, and by then its values' key must have a model.
    state.live[GAUGE] = key == GAUGE or (undecided and is_constant(evidence) and line.values[newest] != 0)
    if state.live[COUNTER]:
        count = _add(state, COUNTER, newest, records, count)
    if state.live[GAUGE]:
        for point in range(_first_unstored(state) if undecided else newest, newest + 1):
            count = _add(state, GAUGE, point, records, count)
        state.values_from = line.times[newest] + 1
    return count


@helper
def _key(state: Struct, type: int) -> int:
    return GAUGE if type == GAUGE or (type == BY_VALUES and state.evidence.gauge) else COUNTER


@helper
def _first_unstored(state: Struct) -> int:
    """Where the last run of points begins that were taken only as a counter's."""
    line = state.timeline
    point = int(line.size - 1)
    while point > 0 and line.steps[point] == ADJACENT and line.times[point - 1] >= state.values_from:
        point -= 1
    return point


@helper
def _add(state: Struct, key: int, point: int, records: Array, count: int) -> int:
    """Make a point's record under one key. Returns the new count of records."""
    line = state.timeline
    if key == COUNTER and point == 0 and line.size > 1:
        point = 1  # a late first sample has no rate, but gives one to the sample that was first until now
    value = _rate(line, point) if key == COUNTER else line.values[point]
    # A key gets a model with its first value. From then on, a missing one shows that it is still alive.
    state.begun[key] |= math.isfinite(value)
    if not state.begun[key]:
        return count
    record = records[count]
    record.time, record.value, record.key = line.times[point], value, key
    return count + 1


@helper
def _rate(line: Struct, point: int) -> float:
    """A second. Unknown across a reset: counting from 0, as PromQL does, would make each restart look like a dip."""
    before = value_before(line, point)
    if before < 0 or not math.isfinite(line.values[point]):
        return math.nan
    rate = (line.values[point] - line.values[before]) * 1e3 / (line.times[point] - line.times[before])
    if rate < 0:
        return 0.0 if is_rounding(line.values[before], line.values[point]) else math.nan
    return float(rate)
