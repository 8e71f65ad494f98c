"""A forecast from shape: find the stretch of the past most like the last records, and expect what followed it."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import BLEND, within
from streamdetect.kernels import helper

_MEMORY = 384  # records, and so the longest period that is recognised without timestamps
_STRIDE = 16  # records between searches
_TAPS = 10  # stretches are compared at lags 0, 1, 3, 6, 10, ...
_RECENT = 48
_PLACE_BITS = 511
_LARGEST = 1e18

SHAPE = struct(
    blend=BLEND,
    match=np.int32,  # where in `memory` the stretch ends
    step=np.int32,  # records since the search
    memory=(np.float32, (_MEMORY,)),  # oldest first
    recent=(np.float32, (_RECENT,)),  # the last `_STRIDE` entries are being filled
)


@helper
def analogue(shape: Struct, lag: int) -> float:
    """The past's counterpart of the next record, or of the one `lag` before it."""
    return float(shape.memory[shape.match + shape.step + 1 - lag])


@helper
def follow_shape(shape: Struct, value: float, learn: bool) -> None:
    recent, memory = shape.recent, shape.memory
    recent[_RECENT - _STRIDE + shape.step] = within(value, _LARGEST)
    shape.step += 1
    if shape.step < _STRIDE:
        return
    shape.step = 0
    if learn:
        for place in range(_MEMORY - _STRIDE):
            memory[place] = memory[place + _STRIDE]
        for place in range(_STRIDE):
            memory[_MEMORY - _STRIDE + place] = recent[_RECENT - _STRIDE + place]
    # Positive floats sort as their bits do, and a minimum of integers vectorises. The low bits carry the place.
    best = np.int32(2**31 - 1)
    for place in range(_MEMORY - _STRIDE - _RECENT):
        distance = np.float32(0)
        for tap in range(_TAPS):
            back = _RECENT - 1 - tap * (tap + 1) // 2
            gap = memory[place + back] - recent[back]
            distance += gap * gap
        best = min(best, np.int32(np.float32(distance).view(np.int32) & ~_PLACE_BITS | place))
    shape.match = (best & _PLACE_BITS) + _RECENT - 1
    for place in range(_RECENT - _STRIDE):
        recent[place] = recent[place + _STRIDE]
