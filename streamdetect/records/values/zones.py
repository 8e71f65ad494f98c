"""Local times to UTC, across daylight saving."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import Bools, Ints
from streamdetect.records.schema import RepeatedHour
from streamdetect.records.values.dates import DAY, HOUR, MINUTE

_STEP = 15 * MINUTE  # clocks change on a quarter of an hour


@lru_cache(maxsize=1024)
def _step_offsets(zone: ZoneInfo, step: int) -> tuple[int, int]:
    local = datetime(1970, 1, 1) + timedelta(microseconds=step * _STEP)
    first, second = (zone.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return first // timedelta.resolution, min(first, second) // timedelta.resolution


def offsets(zone: ZoneInfo, local_time: int) -> tuple[int, int]:
    """The zone's offset the first and the second time that its clocks show this. They differ once a year."""
    return _step_offsets(zone, local_time // _STEP)


def to_utc(
    times: Ints, local: Bools, zone: ZoneInfo, hour: RepeatedHour | None, key_at: Callable[[int], str]
) -> RepeatedHour | None:
    """Convert the `local` ones of `times` in place, and return how far the repeated hour has come.

    The first key to enter that hour speaks for all: its second pass begins when this key's time falls back.
    """
    rows = np.flatnonzero(local)
    clock = times[rows]
    steps, codes = np.unique(clock // _STEP, return_inverse=True)
    first, second = np.array([_step_offsets(zone, step) for step in steps.tolist()], np.int64).reshape(-1, 2)[codes].T
    times[rows] -= first
    repeated = first != second
    done = 0
    for at in [*np.flatnonzero(repeated).tolist(), len(rows)]:
        if hour and any(key_at(rows[i]) == hour.key or abs(clock[i] - hour.local_time) > DAY for i in range(done, at)):
            hour = None
        if at < len(rows):
            hour = _advance(hour, key_at(rows[at]), int(clock[at]))
            if hour.fell_back or hour.stood_still:
                times[rows[at]] += first[at] - second[at]
        done = at + 1
    return hour


def _advance(hour: RepeatedHour | None, key: str, time: int) -> RepeatedHour:
    if hour is None or abs(time - hour.local_time) > DAY:
        return RepeatedHour(key, time)
    if key != hour.key:
        return hour
    if time <= hour.local_time - _STEP:
        return RepeatedHour(key, time, fell_back=True)
    # Hourly records fall back onto the same time. If a later time in the hour follows, that was only a duplicate.
    return RepeatedHour(key, time, hour.fell_back, stood_still=time == hour.local_time and not time % HOUR)
