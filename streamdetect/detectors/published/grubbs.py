"""Grubbs' statistic: a value's distance from the mean in standard deviations, both taken with the value included.

It can never pass about the square root of the count, so the score comes from the z-score that leaves the value out,
which orders values the same way.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.shared.fieldwise import KEY, score_fields
from streamdetect.detectors.shared.screen import (
    FIRST,
    SCREEN,
    became_ready,
    bounded,
    is_extreme,
    least_variance,
    noise,
    screen_value,
)
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import SlabDetector, abstain
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import GrubbsOptions

_FIELD = struct(
    centre=np.float64,
    spread=np.float64,
    scatter=np.float64,
    peak=np.float64,  # the highest scatter since it was last summed afresh
    count=np.int64,
    flat_at=np.int64,  # the screen's count when the window last held one value only
    screen=SCREEN,
)


class Grubbs(SlabDetector):
    def __init__(self, options: GrubbsOptions) -> None:
        length = options.size if options.scope == "sliding" else 0
        state = Slab(1, keys=Part(KEY), fields=Part(_FIELD, FIELDS), windows=Part(np.float64, FIELDS, length))
        super().__init__(state, FIRST)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        _run(rows, values, findings, bands, tuple(self.state.arrays))


build = Grubbs


@kernel
def _run(rows: Array, values: Floats, findings: Array, bands: Array, state: tuple[Array, ...]) -> None:
    _each_record(rows, values, findings, bands, state)


@helper
def _each_record(rows: Array, values: Floats, findings: Array, bands: Array, state: tuple[Array, ...]) -> None:
    keys, all_fields, windows = state
    length = windows.shape[2]
    for index in range(len(rows)):
        row, record, finding = rows[index], values[index], findings[index]
        key, fields = keys[row.slot], all_fields[row.slot]
        abstain(row, finding, bands[index])
        worst = score_fields(key, fields, record, row, finding, bands[index])
        if worst >= 0:
            finding.raw = _statistic(fields[worst], bounded(record[worst]), length)
        for place in range(len(record) if row.learn else 0):
            field, window = fields[place], windows[row.slot, place]
            screen = field.screen
            kept = screen_value(screen, record[place], length if length else math.inf)
            key.count = max(key.count, screen.count)
            if became_ready(screen, kept):
                for value in screen.first:
                    if not is_extreme(screen, value):
                        _learn(field, window, value)
            elif screen.count > FIRST and not math.isnan(kept):
                _learn(field, window, kept)


@helper
def _statistic(field: Struct, value: float, length: int) -> float:
    count = min(field.count, length) if length else field.count
    step = abs(value - field.centre)
    offset = step * count / (count + 1)
    return float(offset / math.sqrt((field.scatter + step * offset) / count + noise(field.centre)))


@helper
def _learn(field: Struct, window: Floats, value: float) -> None:
    length = len(window)
    field.count += 1
    count = min(field.count, length) if length else field.count
    place = (field.count - 1) % length if length else 0
    step = value - field.centre
    if field.count > count:
        expired = window[place] - field.centre
        moved = (step - expired) / count
        field.centre += moved
        field.scatter += (step - expired) * (step - moved + expired)
    else:
        field.centre += step / count
        field.scatter += step * (value - field.centre)
    if length:
        window[place] = value
        field.peak = max(field.peak, field.scatter)
        if place == length - 1 or field.scatter < 1e-6 * field.peak:  # removal loses precision
            _recompute_sums(field, window[:count])
        if field.scatter == 0 and count == length:
            field.flat_at = field.screen.count
    variance = max(field.scatter / max(count - 1, 1), least_variance(field.screen, field.flat_at, length))
    field.spread = math.sqrt(variance + noise(field.centre))


@helper
def _recompute_sums(field: Struct, window: Floats) -> None:
    total = scatter = 0.0
    for value in window:
        total += value - window[0]
    field.centre = window[0] + total / len(window)
    for value in window:
        scatter += (value - field.centre) ** 2
    field.scatter = field.peak = scatter
