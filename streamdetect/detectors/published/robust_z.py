"""The distance from the median, in units of the median absolute deviation scaled to a Gaussian's deviation."""

import math
from statistics import NormalDist

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.shared.fieldwise import KEY, score_fields
from streamdetect.detectors.shared.sample import place_for
from streamdetect.detectors.shared.screen import FIRST, bounded, noise
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import SlabDetector, abstain
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import RobustZOptions

# When most values tie, the median deviation is 0. Then the first of these quantiles that is not stands in for it.
_QUANTILES = (0.5, 0.75, 0.9, 0.97)
_GAUSSIAN = tuple(NormalDist().inv_cdf((1 + quantile) / 2) for quantile in _QUANTILES)

_FIELD = struct(centre=np.float64, spread=np.float64, count=np.int64)


class RobustZ(SlabDetector):
    def __init__(self, options: RobustZOptions) -> None:
        self._sliding = options.scope == "sliding"
        state = Slab(
            2,
            keys=Part(KEY),
            fields=Part(_FIELD, FIELDS),
            ordered=Part(np.float64, FIELDS, options.size),
            windows=Part(np.float64, FIELDS, options.size),
        )
        super().__init__(state, FIRST)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        _run(rows, values, findings, bands, self._sliding, tuple(self.state.arrays))


build = RobustZ


@kernel
def _run(rows: Array, values: Floats, findings: Array, bands: Array, sliding: bool, state: tuple[Array, ...]) -> None:
    _each_record(rows, values, findings, bands, sliding, state)


@helper
def _each_record(
    rows: Array, values: Floats, findings: Array, bands: Array, sliding: bool, state: tuple[Array, ...]
) -> None:
    keys, all_fields, ordered, windows = state
    for index in range(len(rows)):
        row, record = rows[index], values[index]
        key, fields = keys[row.slot], all_fields[row.slot]
        abstain(row, findings[index], bands[index])
        score_fields(key, fields, record, row, findings[index], bands[index])
        for place in range(len(record) if row.learn else 0):
            if not math.isnan(record[place]):
                field = fields[place]
                chosen = place_for(field.count, ordered.shape[2], sliding)
                field.count += 1
                key.count = max(key.count, field.count)
                if chosen >= 0:
                    _keep(field, ordered[row.slot, place], windows[row.slot, place], chosen, bounded(record[place]))


@helper
def _keep(field: Struct, ordered: Floats, window: Floats, chosen: int, value: float) -> None:
    ordered = ordered[: min(field.count, len(ordered))]
    gap = _rank(ordered, window[chosen]) if field.count > len(window) else chosen
    window[chosen] = value
    if gap > 0 and value < ordered[gap - 1]:
        target = _rank(ordered[:gap], value)
        for place in range(np.uint64(gap - target)):
            ordered[np.uint64(gap) - place] = ordered[np.uint64(gap - 1) - place]
    else:
        target = gap + _rank(ordered[gap + 1 :], value)
        for place in range(np.uint64(gap), np.uint64(target)):
            ordered[place] = ordered[place + np.uint64(1)]
    ordered[target] = value
    if field.count >= FIRST:
        _measure(field, ordered)


@helper
def _rank(ordered: Floats, value: float) -> int:
    """How many of the ordered values are lower."""
    low, size = 0, len(ordered)
    while size > 1:
        half = size >> 1
        low += half * (ordered[low + half - 1] < value)
        size -= half
    return int(low + (size == 1 and ordered[low] < value))


@helper
def _measure(field: Struct, ordered: Floats) -> None:
    last = len(ordered) - 1
    field.centre = (ordered[last // 2] + ordered[(last + 1) // 2]) / 2
    spread = 0.0
    for choice in range(len(_QUANTILES)):
        position = _QUANTILES[choice] * last
        deviation, following = _deviations(ordered, field.centre, int(position))
        if choice == 0:
            deviation += (position - int(position)) * (following - deviation)
        spread = deviation / _GAUSSIAN[choice]
        if spread * spread > noise(field.centre):
            break
    field.spread = max(spread, math.sqrt(noise(field.centre)))


@helper
def _deviations(ordered: Floats, centre: float, rank: int) -> tuple[float, float]:
    """The absolute deviations that sorting would put at `rank` and after it. The smaller ones are side by side."""
    low, high = 0, len(ordered) - rank - 1
    while low < high:
        middle = (low + high) >> 1
        if centre - ordered[middle] > ordered[middle + rank + 1] - centre:
            low = middle + 1
        else:
            high = middle
    before = abs(centre - ordered[low - 1]) if low else math.inf
    after = abs(ordered[low + rank + 1] - centre) if low + rank + 1 < len(ordered) else math.inf
    return max(centre - ordered[low], ordered[low + rank] - centre), min(before, after)
