"""Which records a method keeps when it has room for only so many."""

import numpy as np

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
    mixed = np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    drawn = int(np.int64((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53 * (count + 1))
    return drawn if drawn < size else -1
