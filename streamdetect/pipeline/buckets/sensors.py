"""What `align` keeps of each sensor: its last reading, its pace, and whether it has fallen silent.

A sensor's time is counted in its machine's scored vectors. So a pause, or an outage of the whole machine, neither
teaches a pace nor makes a sensor silent.
"""

import numpy as np

from streamdetect.arrays import Array, Struct, struct
from streamdetect.kernels import helper
from streamdetect.pipeline.incidents.pace import GAPS_TO_LEARN, PATIENCE, longest_gap
from streamdetect.pipeline.incidents.tracker import NOTHING, OPENED, RESOLVED

LEARNT, NEVER = 0, -1  # in place of a number of intervals
_HOLD = 1.5  # times the vectors that a sensor usually misses between readings

SENSOR = struct(
    value=np.float64,
    bucket=np.int64,  # of that reading
    seq=np.int64,
    valid=np.bool_,
    held=np.bool_,  # the reading is from the machine's present run
    timed=np.bool_,  # its silence would be reported
    silent=np.bool_,
    quiet=np.int64,  # vectors since the reading
    gaps=np.int64,
    longest=np.float64,
    tolerated=np.float64,  # a silence that feedback has called normal
    lasted=np.int64,  # its latest silence
    start=np.int64,  # the seq of the reading before it
    number=np.int64,  # of that incident, which sensors that fall silent together share
)
# A change to a sensor's incident at one vector.
NEWS = struct(change=np.int64, number=np.int64, start=np.int64, quiet=np.int64, longest=np.float64)


@helper
def hold(sensor: Struct, value: float, valid: bool, bucket: int, seq: int) -> None:
    """Take a reading as the sensor's latest."""
    if sensor.held and sensor.quiet and not sensor.silent:
        sensor.longest = longest_gap(sensor.longest, sensor.quiet, sensor.gaps, 0.0)
        sensor.gaps += 1
    sensor.value, sensor.valid, sensor.bucket, sensor.seq = value, valid, bucket, seq
    sensor.held, sensor.timed, sensor.quiet = True, True, 0


@helper
def is_fresh(sensor: Struct, bucket: int, stale_after: int) -> bool:
    longest = _HOLD * (sensor.longest - 1) if stale_after == LEARNT else stale_after
    return bool(sensor.held and bucket - sensor.bucket <= longest)


@helper
def listen(tracks: Array, row: Struct, silence_after: int, news: Array) -> None:
    """Count one more vector for each of a machine's sensors, and write what has changed."""
    for field in range(len(tracks)):
        sensor, item = tracks[field].sensor, news[field]
        item.change = NOTHING
        if sensor.silent and sensor.timed and sensor.quiet == 0:
            sensor.silent, item.change = False, RESOLVED
        elif sensor.silent:
            sensor.lasted = sensor.quiet
        elif row.quiet:
            sensor.quiet = 0
        elif sensor.timed and sensor.quiet >= _allowed(sensor, silence_after):
            sensor.silent, sensor.number, sensor.lasted, item.change = True, row.count, sensor.quiet, OPENED
        item.number, item.quiet, item.longest = sensor.number, sensor.quiet, sensor.longest
        if item.change == OPENED:
            sensor.start = sensor.seq
        item.start = sensor.start
        sensor.quiet += 1
    for field in range(len(tracks)):
        if news[field].change == RESOLVED:
            for other in range(len(tracks)):
                if tracks[other].sensor.silent and tracks[other].sensor.number == news[field].number:
                    news[field].change = NOTHING


@helper
def _allowed(sensor: Struct, silence_after: int) -> float:
    if silence_after == NEVER or (silence_after == LEARNT and sensor.gaps < GAPS_TO_LEARN):
        return np.inf
    return float(max(PATIENCE * sensor.longest if silence_after == LEARNT else silence_after, sensor.tolerated))
