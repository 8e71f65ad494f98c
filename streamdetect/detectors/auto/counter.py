"""Counters, which only rise or restart, are recognised and then judged by their rate."""

import math

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper
from streamdetect.records.batch import NO_TIME

_RISES = 24  # since the last fall that was no restart
_RISES_PER_FALL = 200
_FALLS_TO_DOUBT = 3
_FALLS_TO_STOP = 50

COUNTER = struct(
    last=np.float64,
    time=np.int64,
    count=np.int64,
    unit=np.float64,  # the time that a rate is measured over; 0 for one record
    span=np.float64,  # the units between the last value and the current one
    rises=np.int32,
    falls=np.float32,
    active=np.bool_,
    begun=np.bool_,
)


@helper
def rate_of(counter: Struct, row: Struct, value: float) -> float:
    """NaN after a restart, and for a record that is not later than the last."""
    counter.span = row.count - counter.count
    if counter.unit > 0 and row.time != NO_TIME and counter.time != NO_TIME:
        counter.span = (row.time - counter.time) / counter.unit
    if counter.span <= 0 or _restarts(counter, value):
        return math.nan
    return float((value - counter.last) / counter.span)


@helper
def follow_counter(counter: Struct, row: Struct, value: float) -> None:
    if counter.begun and row.time < counter.time and row.time != NO_TIME:
        return
    if counter.begun:
        fell = (value < counter.last) & (not _restarts(counter, value)) | (value < 0)
        counter.rises = 0 if fell else min(counter.rises + (value > counter.last), _RISES)
        counter.falls = min(max(counter.falls + fell - (value > counter.last) / _RISES_PER_FALL, 0.0), 100.0)
        if _restarts(counter, value):  # noise near zero does this all the time
            counter.rises = max(counter.rises - _RISES // 3, 0)
    counter.last, counter.time, counter.count, counter.begun = value, row.time, row.count, True


@helper
def is_counter(counter: Struct) -> bool:
    if counter.active:
        return bool(counter.falls < _FALLS_TO_DOUBT)
    return bool(counter.rises >= _RISES and counter.falls < 1)


@helper
def is_gauge(counter: Struct) -> bool:
    """Whether it has fallen so often that there is no need to go on asking."""
    return bool(counter.falls >= _FALLS_TO_STOP)


@helper
def _restarts(counter: Struct, value: float) -> bool:
    return bool(value < 0.5 * counter.last)
