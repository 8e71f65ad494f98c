"""The kernel that gathers each key's records into time buckets, and writes a row for each bucket that closes.

Only a key's own record times move its buckets. They are numbered from 1970, and the open ones are kept in a ring.
"""

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.kernels import helper, kernel
from streamdetect.pipeline.activity import on_schedule_for
from streamdetect.pipeline.admission import (
    LATE,
    PAUSE,
    PAUSED,
    REFUSED,
    UNSCORED,
    UNTIMED,
    check_value,
    describe,
    is_new,
    move_on,
)
from streamdetect.pipeline.buckets.measures import CHARACTER, PER_FIELD, study, summarise
from streamdetect.pipeline.buckets.sensors import SENSOR, hold, is_fresh, listen
from streamdetect.pipeline.buckets.sketch import add_to_sketch, clear_sketch
from streamdetect.records.batch import NO_TIME

BY_SENSOR = -1  # in place of a field, for the column of a long record's reading
MOST_EMPTY = 30  # buckets scored of one gap: enough to alert on, and too few to become the new normal
MOST_ROWS = 64  # more than one record can close
_BUSY = 20  # records in a bucket, from which one alone is too little to show that time has leapt
_REWIND_AFTER = 3  # buckets of records that are all far too late, which show that the key's clock was wrong
_LARGEST = 1e150  # so that sums stay finite

PLAN = struct(
    interval=np.int64,  # times are in microseconds
    grace=np.int64,
    settle=np.int64,
    stale_after=np.int64,  # in intervals, as is the next
    silence_after=np.int64,
    aligned=np.bool_,
)
GATHERING = struct(
    running=np.bool_,  # false for a new key, and from a pause until the next record
    rested=np.bool_,
    leapt=np.bool_,  # its last record was far ahead
    straying=np.bool_,  # its last record was far behind
    rewound=np.bool_,  # so a leap forward is a return, and no gap
    oldest=np.int64,  # the first open bucket
    newest=np.int64,  # the last bucket with a record
    partial=np.int64,  # the bucket in which it began or paused
    stray=np.int64,  # the first bucket of a run of records far behind
    traffic=np.int64,  # records in the last bucket closed
    seq=np.int64,  # of the last row
    last_seq=np.int64,  # the last record of the buckets closed
    fields=np.int64,  # that have had a value
    time=np.int64,  # of the current record
    count=np.int64,  # records gathered
)
BUCKET = struct(records=np.int64, first_seq=np.int64, last_seq=np.int64)
# One field in one bucket.
CELL = struct(
    count=np.int64,  # of valid values
    total=np.float64,
    rise=np.float64,  # of a counter, over `span`
    span=np.float64,
    heard=np.bool_,  # it has a value, valid or not; the next four are of the newest
    valid=np.bool_,
    last=np.float64,
    time=np.int64,
    seq=np.int64,
    breached=np.bool_,
    breach=np.float64,  # an invalid value
)
# One field of one key. `rank` counts from 1 in the order of the key's own first values.
TRACK = struct(rank=np.int64, character=CHARACTER, sensor=SENSOR, scored=np.bool_)

Records = tuple[Floats, Ints, Ints, Ints, Ints]  # values, times, slots, long records' fields, (column, field) pairs
Rules = tuple[Array, Array, Array, Ints]  # profiles, field rules, periods, and the schedule's week
State = tuple[Array, Array, Array, Array, Array]  # by slot: a GATHERING, BUCKETs, CELLs, SKETCHes and TRACKs
Output = tuple[Array, Ints, Floats, Floats, Array]  # by row: a ROW, the closing seq, measures, invalid values, NEWS


@kernel
def gather(
    begin: int,
    records: Records,
    first_seq: int,
    plans: Array,
    rules: Rules,
    keys: Array,
    residences: Array,
    tally: Ints,
    state: State,
    out: Output,
    scratch: Array,
) -> tuple[int, int]:
    """Gather records from `begin` while `out` has room. Returns the next record's index and the number of rows."""
    return _gather(begin, records, first_seq, plans[0], rules, keys, residences, tally, state, out, scratch)


@helper
def _gather(
    begin: int,
    records: Records,
    first_seq: int,
    plan: Struct,
    rules: Rules,
    keys: Array,
    residences: Array,
    tally: Ints,
    state: State,
    out: Output,
    scratch: Array,
) -> tuple[int, int]:
    given, times, slots, sensors, columns = records
    gatherings, buckets, cells, sketches, tracks = state
    field_rules, written = rules[1], 0
    for index in range(begin, len(given)):
        if written + MOST_ROWS > len(out[0]):
            return index, written
        seq, time, marked = first_seq + index, times[index], slots[min(index, len(slots) - 1)]
        slot = max(marked, PAUSE - marked)
        profile = 0 if slot == REFUSED else residences[slot].profile
        number, inside, overdue = time // plan.interval, False, False
        if slot == REFUSED:
            tally[UNSCORED] += 1
        elif is_new(keys[slot], residences[slot], seq):
            key, gathering = keys[slot], gatherings[slot]
            if time == NO_TIME:
                tally[UNTIMED] += 1
            elif marked <= PAUSE or seq < key.drop_before:
                tally[PAUSED] += marked <= PAUSE
                key.dropped += MOST_ROWS * (seq < key.drop_before)
                if not gathering.running or number >= gathering.oldest:
                    gathering.running, gathering.rested, gathering.partial = False, True, number
            elif not gathering.running:
                _begin(state, slot, max(number, gathering.partial) if gathering.rested else number, seq)
            elif number < gathering.oldest:
                overdue = number != gathering.partial
                tally[LATE] += overdue
                if _has_rewound(gathering, number):
                    _begin(state, slot, number, seq)
                    gathering.rewound = True
            elif number > gathering.newest + 1 and not gathering.leapt and _is_busy(gathering, buckets[slot]):
                gathering.leapt = True
                tally[LATE] += 1
            else:
                if gathering.leapt or time - plan.grace >= (gathering.oldest + 1) * plan.interval:
                    written = _advance(plan, rules, key, profile, state, slot, time, seq, out, written)
                inside = number >= gathering.oldest
                gathering.newest = max(gathering.newest, number)
                gathering.leapt = gathering.straying = False
                gathering.time, gathering.count = time, gathering.count + 1
            if time != NO_TIME:
                move_on(key, time)

        place = number % buckets.shape[1]
        if inside:
            bucket = buckets[slot, place]
            if bucket.records == 0:
                bucket.first_seq = seq
            bucket.records, bucket.last_seq = bucket.records + 1, seq
        for pair in range(len(columns)):
            value, field = given[index, columns[pair, 0]], columns[pair, 1]
            field = sensors[index] if field == BY_SENSOR else field
            if field < 0 or not abs(value) < np.inf:
                continue
            valid = check_value(value, field_rules[profile, field], field, tally)
            value = min(max(value, -_LARGEST), _LARGEST)
            if inside:
                track, cell = tracks[slot, field], cells[slot, place, field]
                _rank(gatherings[slot], track)
                _add(cell, value, valid, time, seq)
                if valid and not plan.aligned:
                    study(track.character, cell, gatherings[slot], value)
                    add_to_sketch(sketches[slot, place, field], value, scratch)
            elif overdue and plan.aligned:
                _hold_late(gatherings[slot], tracks[slot, field], value, valid, number, seq)
    return len(given), written


@helper
def _rank(gathering: Struct, track: Struct) -> None:
    if track.rank == 0:
        gathering.fields += 1
        track.rank = gathering.fields


@helper
def _add(cell: Struct, value: float, valid: bool, time: int, seq: int) -> None:
    if valid:
        cell.count += 1
        cell.total += value
    else:
        cell.breached, cell.breach = True, value
    if not cell.heard or time >= cell.time:
        cell.heard, cell.valid, cell.last, cell.time, cell.seq = True, valid, value, time, seq


@helper
def _hold_late(gathering: Struct, track: Struct, value: float, valid: bool, number: int, seq: int) -> None:
    """A reading that has missed its own vector still serves the next, and shows that its sensor is alive."""
    if number > gathering.partial and (not track.sensor.held or number >= track.sensor.bucket):
        _rank(gathering, track)
        hold(track.sensor, value, valid, number, seq)


@helper
def _is_busy(gathering: Struct, buckets: Array) -> bool:
    return bool(min(gathering.traffic, _BUSY) + buckets[gathering.newest % len(buckets)].records > _BUSY)


@helper
def _has_rewound(gathering: Struct, number: int) -> bool:
    if number >= gathering.oldest - MOST_EMPTY:
        return False
    gathering.stray = min(gathering.stray, number) if gathering.straying else number
    gathering.straying = True
    return bool(number >= gathering.stray + _REWIND_AFTER)


@helper
def _begin(state: State, slot: int, partial: int, seq: int) -> None:
    """Start afresh after bucket `partial`, which would look like a drop."""
    gathering, tracks = state[0][slot], state[4][slot]
    gathering.running, gathering.rested, gathering.leapt, gathering.straying = True, False, False, False
    gathering.oldest, gathering.newest, gathering.partial = partial + 1, partial, partial
    gathering.traffic, gathering.last_seq = 0, seq
    for place in range(state[1].shape[1]):
        _empty(state, slot, place)
    for field in range(len(tracks)):
        sensor = tracks[field].sensor
        tracks[field].character.counter.begun = sensor.held = False
        if not sensor.silent:
            sensor.quiet = 0


@helper
def _advance(
    plan: Struct,
    rules: Rules,
    key: Struct,
    profile: int,
    state: State,
    slot: int,
    time: int,
    seq: int,
    out: Output,
    written: int,
) -> int:
    """Close the buckets whose wait is over at `time`. Returns the number of rows now written."""
    profiles, _, periods, week = rules
    gathering, buckets = state[0][slot], state[1][slot]
    number, oldest = time // plan.interval, (time - plan.grace) // plan.interval
    long_gap = number > gathering.newest + MOST_EMPTY
    resumed = gathering.leapt and number > gathering.newest + 1  # part of the way through a bucket
    oldest = number if resumed else oldest
    last = gathering.newest if long_gap and gathering.rewound else gathering.newest + MOST_EMPTY
    for closing in range(gathering.oldest, min(oldest, last + 1)):
        place, start = closing % len(buckets), closing * plan.interval
        bucket = buckets[place]
        on_for = on_schedule_for(week, periods, start + plan.interval - 1)
        if on_for >= plan.settle + plan.interval - 1 and (bucket.records or not plan.aligned):
            gathering.seq = max(gathering.seq, bucket.first_seq if bucket.records else gathering.last_seq)
            describe(out[0][written], key, slot, gathering.seq, start, profile, profiles, periods)
            out[1][written] = seq
            _write(plan, state, slot, closing, out, written)
            written += 1
        gathering.traffic = bucket.records
        if bucket.records:
            gathering.last_seq = max(gathering.last_seq, bucket.last_seq)
            _empty(state, slot, place)
    if resumed:
        gathering.partial, oldest = number, number + 1
    gathering.oldest = max(gathering.oldest, oldest)
    gathering.rewound &= not long_gap
    return written


@helper
def _write(
    plan: Struct,
    state: State,
    slot: int,
    number: int,
    out: Output,
    row: int,
) -> None:
    place = number % state[1].shape[1]
    records, cells, tracks = state[1][slot, place].records, state[2][slot, place], state[4][slot]
    measures, breaches = out[2][row], out[3][row]
    measures[:] = np.nan
    if not plan.aligned:
        measures[0] = records
    for field in range(len(tracks)):
        cell, sensor = cells[field], tracks[field].sensor
        breaches[field] = cell.breach if cell.breached else np.nan
        if not plan.aligned:
            if cell.heard or tracks[field].scored:
                tracks[field].scored = True
                own = measures[1 + PER_FIELD * field :]
                summarise(tracks[field].character, cell, state[3][slot, place, field], records, own)
        elif cell.heard:
            hold(sensor, cell.last, cell.valid, number, cell.seq)
            if cell.count:
                measures[field] = cell.total / cell.count
        elif is_fresh(sensor, number, plan.stale_after):
            (measures if sensor.valid else breaches)[field] = sensor.value
    if plan.aligned:
        listen(tracks, out[0][row], plan.silence_after, out[4][row])


@helper
def _empty(state: State, slot: int, place: int) -> None:
    state[1][slot, place].records = 0
    cells, sketches = state[2][slot, place], state[3][slot]
    for field in range(len(cells)):
        cell = cells[field]
        cell.count, cell.total, cell.rise, cell.span, cell.heard, cell.breached = 0, 0.0, 0.0, 0.0, False, False
        if len(sketches):
            clear_sketch(sketches[place, field])
