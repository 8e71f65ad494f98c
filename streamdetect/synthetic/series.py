"""Streams of one field: Takeuchi and Yamanishi's two experiments with change points, and a seasonal load."""

import numpy as np

from streamdetect.arrays import Floats, Ints
from streamdetect.synthetic.stream import Stream, clock, scattered

_SEGMENTS = 10
_STEP = 300  # seconds between the records of the seasonal stream
_DAY = 86_400 // _STEP


def jumping_mean(rows: int, random: np.random.Generator) -> Stream:
    """An autoregression whose level rises nine times, by 1, 2, ... 9."""
    changes, segment = _segments(rows)
    value = _autoregression(random.normal(size=rows)) + np.cumsum(np.arange(_SEGMENTS))[segment]
    return Stream({"time": clock(rows), "value": value.round(4)}, changes=changes)


def jumping_variance(rows: int, random: np.random.Generator) -> Stream:
    """An autoregression whose noise variance switches nine times between 1 and 9."""
    changes, segment = _segments(rows)
    value = _autoregression(random.normal(size=rows) * np.where(segment % 2, 3, 1))
    return Stream({"time": clock(rows), "value": value.round(4)}, changes=changes)


def seasonal(rows: int, random: np.random.Generator) -> Stream:
    """A daily wave, lower at weekends, with spikes and dips that mostly stay within its range, and one level shift."""
    days = np.arange(rows) / _DAY
    height = np.where(days % 7 >= 5, 18, 30)
    wave = 1 - np.cos(2 * np.pi * days)
    value = 40 + height * wave + random.normal(0, 2, rows)
    anomalies = scattered(rows, 0.002, random)
    value[anomalies] += np.where(wave[anomalies] < 1, 1, -1) * random.uniform(16, 28, len(anomalies))
    shift = rows * 3 // 4
    value[shift:] += 25
    return Stream({"time": clock(rows, _STEP), "value": value.round(2)}, anomalies, np.array([shift]))


def _segments(rows: int) -> tuple[Ints, Ints]:
    changes = np.arange(1, _SEGMENTS) * rows // _SEGMENTS
    return changes, np.searchsorted(changes, np.arange(rows), side="right")


def _autoregression(noise: Floats) -> Floats:
    """z[t] = 0.6 z[t-1] - 0.5 z[t-2] + noise[t]."""
    from scipy.signal import lfilter

    return np.asarray(lfilter([1.0], [1.0, -0.6, 0.5], noise))
