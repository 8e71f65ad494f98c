"""The first step for every record: count it, check it against the rules, and describe it for the detectors."""

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, struct
from streamdetect.kernels import helper, kernel
from streamdetect.records.batch import NO_TIME

REFUSED = -1  # in place of a slot, for a key past the limit

KEY = struct(
    next_seq=np.int64,  # the state includes every record before this one
    count=np.int64,  # records that the models have seen
    dropped=np.int64,  # records that feedback has taken from them
    drop_before=np.int64,
    taught=np.int64,
    owed=np.int64,  # records that it learns even when frozen, because feedback made it start again
    newest_time=np.int64,
    timed=np.bool_,
)
# Not saved with the key.
RESIDENCE = struct(profile=np.int32, unsaved=np.bool_)

# Positions in a stream's tally. A count of present values follows for each field.
LATE, INVALID, UNSCORED, PRESENT = range(4)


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
        slot = slots[min(index, len(slots) - 1)]
        profile = 0 if slot == REFUSED else residences[slot].profile
        for field, source in enumerate(sources):
            value = given[index, source] if source >= 0 else np.nan
            rule = field_rules[profile, field]
            present = abs(value) < np.inf
            valid = rule.valid_low <= value <= rule.valid_high
            tally[PRESENT + field] += present
            tally[INVALID] += present and not valid
            values[admitted, field] = value if present and valid else np.nan
        if slot == REFUSED:
            tally[UNSCORED] += 1
            continue
        key = keys[slot]
        if seq < key.next_seq:
            continue
        key.next_seq = seq + 1
        residences[slot].unsaved = True
        if seq < key.drop_before:
            key.dropped += 1
            continue

        row = rows[admitted]
        admitted += 1
        row.slot, row.seq, row.count, row.category = slot, seq, key.count, 0
        row.profile, row.threshold = profile, profiles[profile].threshold
        row.time = row.local_time = times[index] if len(times) else NO_TIME
        row.quiet = False
        if row.time != NO_TIME:
            period = periods[_period_at(periods, row.time)]
            row.local_time += period.offset
            row.quiet = period.maintenance
            if key.timed and row.time <= key.newest_time:
                tally[LATE] += 1
            else:
                key.newest_time, key.timed = row.time, True
        row.learn = not row.quiet and key.taught < max(profiles[profile].lessons, key.owed)
        key.taught += row.learn
        key.count += 1
    return admitted


@helper
def _period_at(periods: Array, time: int) -> int:
    low, high = 0, len(periods)
    while high - low > 1:
        middle = (low + high) // 2
        if periods[middle].start <= time:
            low = middle
        else:
            high = middle
    return low
