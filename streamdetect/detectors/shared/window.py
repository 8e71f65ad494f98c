"""Records kept in a key's state. A cell holds a value's bits, arranged so that zero means missing."""

import math

import numpy as np

from streamdetect.kernels import helper

CELL = np.int64

_MISSING = int(np.float64(math.nan).view(np.int64))


@helper
def store(value: float) -> np.int64:
    return np.int64(0) if math.isnan(value) else np.float64(value).view(np.int64) ^ _MISSING


@helper
def fetch(cell: np.int64) -> float:
    return np.int64(cell ^ _MISSING).view(np.float64)
