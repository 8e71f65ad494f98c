"""Quantiles in fixed memory: a histogram whose bins are as fine as the range of its values allows.

The bits of a positive float rise with it, almost as its logarithm does, so a bin is a run of floats with the same
leading bits. When the values outgrow the bins, neighbours merge. The outcome does not depend on the values' order.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Struct, struct
from streamdetect.kernels import helper

BINS = 512
_LAST = BINS - 1

# The sizes of the values of one sign. Bin number b, which is `bits >> shift`, is kept at `b % BINS`.
_SIDE = struct(count=np.int64, low=np.int64, high=np.int64, shift=np.int64, bins=(np.uint32, (BINS,)))
SKETCH = struct(zeros=np.int64, positive=_SIDE, negative=_SIDE)


@helper
def add_to_sketch(sketch: Struct, value: float, scratch: Array) -> None:
    """`scratch` has room for BINS counts."""
    if value == 0:
        sketch.zeros += 1
        return
    side = sketch.positive if value > 0 else sketch.negative
    bits = int(np.float64(abs(value)).view(np.int64))
    if side.count == 0:
        side.low = side.high = bits
    elif bits < side.low or bits > side.high:
        _stretch(side, min(side.low, bits), max(side.high, bits), scratch)
    side.count += 1
    side.bins[(bits >> side.shift) & _LAST] += 1


@helper
def quantile(sketch: Struct, share: float) -> float:
    """The smallest value that `share` of the values do not exceed, to within one bin. There must be a value."""
    negatives = sketch.negative.count
    rank = math.ceil(share * (negatives + sketch.zeros + sketch.positive.count))
    if rank <= negatives:
        return -_ranked(sketch.negative, negatives + 1 - rank)
    rank -= negatives + sketch.zeros
    return _ranked(sketch.positive, rank) if rank > 0 else 0.0


@helper
def clear_sketch(sketch: Struct) -> None:
    sketch.zeros = 0
    _clear(sketch.positive)
    _clear(sketch.negative)


@helper
def _clear(side: Struct) -> None:
    if side.count:
        side.bins[:] = 0
    side.count = side.low = side.high = side.shift = 0


@helper
def _stretch(side: Struct, low: int, high: int, scratch: Array) -> None:
    shift = side.shift
    while (high >> shift) - (low >> shift) > _LAST:
        shift += 1
    if shift > side.shift:
        first, last = side.low >> side.shift, side.high >> side.shift
        for number in range(first, last + 1):
            scratch[number - first] = side.bins[number & _LAST]
            side.bins[number & _LAST] = 0
        for number in range(first, last + 1):
            side.bins[(number >> (shift - side.shift)) & _LAST] += scratch[number - first]
    side.low, side.high, side.shift = low, high, shift


@helper
def _ranked(side: Struct, rank: int) -> float:
    """The size with this rank, counted from 1, taking a bin's values to be evenly spread."""
    bits = side.high if rank > 1 else side.low
    if 1 < rank < side.count:
        for number in range(side.low >> side.shift, (side.high >> side.shift) + 1):
            count = int(np.int64(side.bins[number & _LAST]))
            if rank <= count:
                begin, end = max(number << side.shift, side.low), min(((number + 1) << side.shift) - 1, side.high)
                bits = begin + int((end - begin) * ((rank - 0.5) / count))
                break
            rank -= count
    return float(np.int64(bits).view(np.float64))
