"""When a pipeline with no clock looks for keys to retire: by the times of all its records."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import NO_TIME
from streamdetect.settings.base import microseconds

MESSAGE = "the key has been retired"
SWEEPS = 10  # in each `retire_after`
_WINDOW = 8_192  # records searched at once


def sweeps(times: Ints, swept: int | None, after: timedelta) -> Iterator[tuple[int, int]]:
    """The index and time of each record that has moved on from the last sweep, or gone far back from it."""
    span, begin = microseconds(after), 0
    while begin < len(times):
        window = times[begin : begin + _WINDOW]
        due = window != NO_TIME
        if swept is not None:
            due &= (window >= swept + span // SWEEPS) | (window < swept - span)
        if due.any():
            begin += int(np.argmax(due))
            swept = int(times[begin])
            yield begin, swept
        else:
            begin += _WINDOW


def horizon(time: int, swept: int | None, after: timedelta) -> int:
    """Keys with nothing newer are due. It takes two sweeps to agree, so that one wild time retires nothing."""
    return NO_TIME if swept is None else min(time, swept) - microseconds(after)
