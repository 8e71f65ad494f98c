"""A forecast from shape: find the lag at which the past was most like the last records, and expect it to repeat."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import within
from streamdetect.kernels import helper

_MEMORY = 408  # records
_STRIDE = 64  # between searches
_KEPT = _MEMORY - _STRIDE
_TAPS = 10  # stretches are compared at lags 0, 1, 3, 6, 10, ...
_SPAN = 48
_SHORTEST, _LONGEST = 16, _KEPT - _SPAN  # lags
_PLACE_BITS = 511
_LARGEST = 1e30

SHAPE = struct(
    lag=np.int32,
    step=np.int32,  # records since the search
    disturbed=np.bool_,  # one of them was abnormal
    memory=(np.float32, (_MEMORY,)),  # oldest first
)


@helper
def places(shape: Struct) -> tuple[int, int]:
    """In `memory`, of the current record and of its counterpart."""
    return _KEPT + shape.step, _KEPT + shape.step - max(shape.lag, _SHORTEST)


@helper
def analogue(shape: Struct) -> float:
    """The past's counterpart of the current record."""
    return float(shape.memory[np.uint64(places(shape)[1])])


@helper
def follow_shape(shape: Struct, error: float, abnormal: bool) -> None:
    """An abnormal record is left out, or its echo would be expected a period later."""
    shape.memory[np.uint64(places(shape)[0])] = analogue(shape) if abnormal else within(error, _LARGEST)
    shape.disturbed |= abnormal
    shape.step += 1
    if shape.step == _STRIDE:
        _search(shape)


@helper
def _search(shape: Struct) -> None:
    memory = shape.memory
    for place in range(_KEPT):
        memory[place] = memory[place + _STRIDE]
    # Positive floats sort as their bits do, and a minimum of integers vectorises. The low bits carry the place.
    best = np.int32(2**31 - 1)
    for place in range(_LONGEST - _SHORTEST):
        distance = np.float32(0)
        for tap in range(_TAPS):
            at = _SPAN - 1 - tap * (tap + 1) // 2
            distance += abs(memory[place + at] - memory[_LONGEST + at])
        best = min(best, np.int32(np.float32(distance).view(np.int32) & ~_PLACE_BITS | place))
    if not shape.disturbed:
        shape.lag = _LONGEST - (best & _PLACE_BITS)
    shape.step, shape.disturbed = 0, False
