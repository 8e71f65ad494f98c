"""The first step for every record: count it, check it against the rules, and describe it for the detectors."""

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.kernels import helper, kernel, prefetch
from streamdetect.records.batch import NO_TIME

REFUSED = -1  # in place of a slot, for a key past the limit
PAUSE = -2  # `PAUSE - slot` stands in place of the slot of a record that `active_when` sets aside
_AHEAD = 16  # records

KEY = struct(
    next_seq=np.int64,  # the state includes every record before this one
    count=np.int64,  # records, or buckets, that the models have seen
    dropped=np.int64,  # added to `count` in incidents' names, which must not recur after feedback or retirement
    drop_before=np.int64,
    learnt=np.int64,
    to_relearn=np.int64,  # records that it learns even when frozen, because feedback made it start again
    newest_time=np.int64,
    timed=np.bool_,
)
# What stores call these members. A change to the signature would rebuild every model.
STORED_NAMES = {"learnt": "taught", "to_relearn": "owed"}
# Not saved with the key.
RESIDENCE = struct(profile=np.int32, unsaved=np.bool_)

# Positions in a stream's tally. A count of present values follows for each field.
LATE, INVALID, UNSCORED, PAUSED, UNTIMED, PRESENT = range(6)


@kernel
def admit(
    given: Floats,
    times: Ints,
    slots: Ints,
    first_seq: int,
    sources: Ints,
    keys: Array,
    residences: Array,
    profiles: Array,
    field_rules: Array,
    periods: Array,
    tally: Ints,
    rows: Array,
    values: Floats,
) -> int:
    """Fill `rows` and `values` with the records to score. Returns how many there are.

    `times` is empty for records without time, and `slots` has one entry if they share a key. `sources` gives each
    field's column in `given`, or -1.
    """
    admitted = 0
    for index in range(len(given)):
        seq = first_seq + index
        place = slots[min(index, len(slots) - 1)]
        slot = max(place, PAUSE - place)
        if index + _AHEAD < len(slots):
            prefetch(keys, slots[index + _AHEAD], 0, keys.itemsize)
            prefetch(residences, slots[index + _AHEAD], 0, 1)
        profile = 0 if slot == REFUSED else residences[slot].profile
        for field, source in enumerate(sources):
            value = given[index, source] if source >= 0 else np.nan
            values[admitted, field] = value if check_value(value, field_rules[profile, field], field, tally) else np.nan
        if slot == REFUSED:
            tally[UNSCORED] += 1
            continue
        key = keys[slot]
        if not is_new(key, residences[slot], seq):
            continue
        if seq < key.drop_before:
            key.dropped += 1
            continue
        time = times[index] if len(times) else NO_TIME
        if time != NO_TIME and not move_on(key, time):
            tally[LATE] += 1
        if place <= PAUSE:
            tally[PAUSED] += 1
            continue
        describe(rows[admitted], key, slot, seq, time, profile, profiles, periods)
        admitted += 1
    return admitted


@helper
def check_value(value: float, rule: Struct, field: int, tally: Ints) -> bool:
    """Count a value. Returns whether it can be scored."""
    present = abs(value) < np.inf
    valid = rule.valid_low <= value <= rule.valid_high
    tally[PRESENT + field] += present
    tally[INVALID] += present and not valid
    return bool(present and valid)


@helper
def is_new(key: Struct, residence: Struct, seq: int) -> bool:
    """Take note of a record, unless the key's state came from a checkpoint that includes it."""
    if seq < key.next_seq:
        return False
    key.next_seq = seq + 1
    residence.unsaved = True
    return True


@helper
def move_on(key: Struct, time: int) -> bool:
    """Make `time` the key's newest, if it is."""
    if key.timed and time <= key.newest_time:
        return False
    key.newest_time, key.timed = time, True
    return True


@helper
def describe(
    row: Struct, key: Struct, slot: int, seq: int, time: int, profile: int, profiles: Array, periods: Array
) -> None:
    """Fill in the key's next row for the detectors."""
    row.slot, row.seq, row.count, row.category = slot, seq, key.count, 0
    row.profile, row.threshold = profile, profiles[profile].threshold
    row.time = row.local_time = time
    row.quiet = False
    if time != NO_TIME:
        period = periods[period_at(periods, time)]
        row.local_time += period.offset
        row.quiet = period.maintenance
    row.learn = not row.quiet and key.learnt < max(profiles[profile].most_learnt, key.to_relearn)
    key.learnt += row.learn
    key.count += 1


@helper
def period_at(periods: Array, time: int) -> int:
    low, high = 0, len(periods)
    while high - low > 1:
        middle = (low + high) // 2
        if periods[middle].start <= time:
            low = middle
        else:
            high = middle
    return low
