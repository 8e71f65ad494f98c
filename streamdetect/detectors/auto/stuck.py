"""A field is stuck when it repeats one value for far longer than it ever has."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

_LEAST_RUN = 12
_RUN_MARGIN = 4
_LEAST_MOVES = 30
_REPORTED_FOR = 500  # records, if there are other fields, which one dead sensor must not hide for ever

FLATNESS = struct(
    last=np.float64,
    start=np.int64,  # the seq of the run's first record
    run=np.int64,  # repeats of the last value
    longest=np.int64,
    moves=np.int64,
    repeats=np.int64,
    reported=np.int64,  # records learnt while stuck
)


@helper
def follow_flatness(flatness: Struct, row: Struct, value: float) -> None:
    if value == flatness.last:
        flatness.run += 1
        flatness.reported += row.learn and overrun(flatness) >= 1
        return
    if row.learn:
        # A run that was reported counts for less, so that the sensor can stick again.
        run = min(flatness.run, _limit(flatness)) if is_lively(flatness) else flatness.run
        flatness.longest = max(flatness.longest, run)
        flatness.repeats += run
        flatness.moves += 1
    flatness.last, flatness.start, flatness.run, flatness.reported = value, row.seq, 0, 0


@helper
def is_suspect(flatness: Struct) -> bool:
    """Whether the run is already too long to be evidence of anything but sticking."""
    return bool(flatness.run > flatness.longest + 1 and is_lively(flatness))


@helper
def overrun(flatness: Struct) -> float:
    """The run as a share of the length at which it is stuck."""
    return float(flatness.run / _limit(flatness)) if is_suspect(flatness) else 0.0


@helper
def is_given_up(flatness: Struct, width: int) -> bool:
    return bool(width > 1 and flatness.reported >= _REPORTED_FOR)


@helper
def is_lively(flatness: Struct) -> bool:
    return bool(flatness.moves >= max(_LEAST_MOVES, flatness.repeats))


@helper
def _limit(flatness: Struct) -> int:
    return int(_LEAST_RUN + _RUN_MARGIN * flatness.longest)
