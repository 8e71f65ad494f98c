"""A time zone as a table, so that a kernel can find local time."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import NO_TIME

_WEEK = 7 * 86_400
_YEARS = (1950, 2100)


@cache
def offset_table(name: str) -> tuple[Ints, Ints]:
    """When the offset from UTC changes, and what it becomes, in microseconds. The first entry is open-ended."""
    zone = ZoneInfo(name)
    epoch = datetime.fromtimestamp(0, UTC)

    def offset(second: int) -> timedelta:
        return (epoch + timedelta(seconds=second)).astimezone(zone).utcoffset() or timedelta()

    first, last = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in _YEARS)
    changes = []
    if zone.utcoffset(None) is None:  # a fixed zone gives its offset without a date
        weeks = [(second, offset(second)) for second in range(first, last, _WEEK)]
        for (begin, before), (end, after) in pairwise(weeks):
            if before != after:
                changes.append(begin + bisect_left(range(begin, end), True, key=lambda s, b=before: offset(s) != b))  # type: ignore[misc]
    offsets = [int(offset(second).total_seconds()) * 10**6 for second in (first, *changes)]
    return np.array([NO_TIME, *(second * 10**6 for second in changes)]), np.array(offsets)
