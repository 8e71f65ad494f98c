"""Incidents for values outside their declared range."""

import numpy as np

from streamdetect.arrays import Array, Bools, Floats, Ints, struct
from streamdetect.kernels import kernel
from streamdetect.pipeline.incidents.tracker import NOTHING, OPENED, RESOLVED

BREACH = struct(open=np.bool_, number=np.int64, start=np.int64, end=np.int64, calm=np.int64)
_VALID_TO_RESOLVE = 10


@kernel
def track_breaches(
    begin: int,
    rows: Array,
    values: Floats,
    given: Floats,
    places: Ints,
    sources: Ints,
    breaches: Array,
    invalid: Bools,
) -> tuple[int, int]:
    """As `incidents.track`. A value that was given but not admitted is invalid; `invalid` marks its record.

    `places` gives each row's place in `given`.
    """
    for index in range(begin, len(rows)):
        row = rows[index]
        for field, source in enumerate(sources):
            if source >= 0 and np.isnan(values[index, field]) and np.isfinite(given[places[index], source]):
                invalid[index] = not row.quiet
        breach = breaches[row.slot]
        if invalid[index]:
            breach.calm, breach.end = 0, row.seq
            if not breach.open:
                breach.open, breach.number, breach.start = True, row.count, row.seq
                return index, OPENED
        elif breach.open and not row.quiet:
            breach.calm += 1
            if breach.calm >= _VALID_TO_RESOLVE:
                breach.open = False
                return index, RESOLVED
    return len(rows), NOTHING
