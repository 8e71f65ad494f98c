"""Hashes for kernels. Stores hold values made with them, so they must never change."""

import numpy as np

from streamdetect.arrays import Array
from streamdetect.kernels import helper

FNV_START = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


@helper
def fnv1a(data: Array | bytes, begin: int, end: int, state: np.uint64) -> np.uint64:
    """The 64-bit FNV-1a hash of `data[begin:end]`, when `state` is `FNV_START`."""
    for at in range(begin, end):
        state = (state ^ np.uint64(data[np.uint64(at)])) * _FNV_PRIME  # an unsigned index is not tested for < 0
    return state


@helper
def table_hash(data: Array | bytes, begin: int, end: int) -> int:
    """A hash that is never negative, and whose low bits, which choose a place in a table, depend on the high ones."""
    code = fnv1a(data, begin, end, FNV_START)
    return int(np.int64((code ^ code >> np.uint64(32)) >> np.uint64(1)))


@helper
def mix(state: np.uint64) -> np.uint64:
    """The last step of SplitMix64, after which every bit depends on all the others."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
