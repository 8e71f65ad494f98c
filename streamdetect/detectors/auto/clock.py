"""A key's sense of time: where a record falls in the day and the week, and how fast records come."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper
from streamdetect.records.batch import NO_TIME

_HOUR = 3_600_000_000
_QUARTER = _HOUR // 4
_PACE_MEMORY = 64
_GAP = 16  # paces

CLOCK = struct(
    newest=np.int64,
    steps=np.int64,
    pace=np.float64,  # the usual time between records; 0 if unknown
    quarter=np.int64,  # the record's quarter of an hour in local time, counted from 1970
    in_quarter=np.float64,  # from -0.5 to 0.5
    after_gap=np.bool_,
)


@helper
def tick(clock: Struct, row: Struct) -> None:
    """A record without a time is taken to be from the same moment as the last."""
    clock.after_gap = False
    if row.time == NO_TIME:
        return
    clock.quarter = row.local_time // _QUARTER
    clock.in_quarter = (row.local_time - clock.quarter * _QUARTER) * (1 / _QUARTER) - 0.5
    if clock.steps == 0:
        clock.newest, clock.steps = row.time, 1
    elif row.time >= clock.newest:
        clock.after_gap = row.time - clock.newest > _GAP * clock.pace > 0
        clock.pace += (row.time - clock.newest - clock.pace) / min(clock.steps, _PACE_MEMORY)
        clock.newest = row.time
        clock.steps += 1


@helper
def records_in_a_day(clock: Struct) -> float:
    return float(24 * _HOUR / clock.pace) if clock.pace > 0 else 0.0


@helper
def in_hour(quarter: int) -> float:
    """Where the middle of a quarter lies in its hour, from -0.5 to 0.5."""
    return ((quarter & 3) - 1.5) / 4
