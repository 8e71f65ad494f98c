"""Which records a method keeps when it has room for only so many."""

import numpy as np

from streamdetect.hashing import mix
from streamdetect.kernels import helper


@helper
def place_for(count: int, size: int, sliding: bool) -> int:
    """Where the record that follows `count` others goes, or -1 if it is not kept.

    A sliding window replaces its oldest. Otherwise every record so far has the same chance to be in the sample,
    drawn by a hash of the count (SplitMix64) so that a replay draws the same.
    """
    if count < size:
        return count
    if sliding:
        return count % size
    mixed = mix(np.uint64(count) * np.uint64(0x9E3779B97F4A7C15))
    drawn = int(np.int64(mixed >> np.uint64(11)) * 2.0**-53 * (count + 1))
    return drawn if drawn < size else -1
