"""The squared Mahalanobis distance from all earlier records, or from a sliding window of them.

A missing value adds nothing to the scatter, and each field's scatter is divided by its own count. So variances are
exact, and the correlation of two fields shrinks by the share of records that have only one of them.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.detectors.calibration import CALIBRATION
from streamdetect.detectors.shared.factor import add_outer, finish_solve, is_leading, restrict, whiten
from streamdetect.detectors.shared.screen import (
    FIRST,
    SCREEN,
    bounded,
    is_extreme,
    least_variance,
    noise,
    screen_record,
)
from streamdetect.detectors.shared.window import CELL, fetch, store
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import (
    SQUARED_Z,
    SlabDetector,
    abstain,
    as_distance,
    as_one_field,
    score_and_learn,
    set_band,
)
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import MahalanobisOptions

_RIDGE = 1e-12  # the least share of a field's variance that other fields leave unexplained
_FEWEST = 8  # values of a field, and records beyond the number of fields, needed for a distance
_TURNS = 8  # of a window without missing values, between two rebuilds
_OPENING = 4 * FIRST  # records that the cumulative scope keeps, to start from once their fields are ready

_KEY = struct(
    calibration=CALIBRATION,
    count=np.int64,
    span=np.int64,  # the last ready field, plus 1
    oldest=np.int64,  # the next place in the window
    idled=np.bool_,  # some field's window has been flat
)
_FIELD = struct(
    ready=np.bool_,
    count=np.float64,
    mean=np.float64,
    scatter=np.float64,
    # A window's scatter is that of its records with `fill` for each missing value, so that removal is exact.
    fill=np.float64,
    offset=np.float64,  # the mean of those filled values, less `fill`
    peak=np.float64,  # the highest scatter since the last rebuild
    flat_at=np.int64,  # the screen's count when the window last held one value only
    least=np.float64,  # the scatter that stands in for a lower one in the score, but not in `raw`
)


class Mahalanobis(SlabDetector):
    def __init__(self, options: MahalanobisOptions) -> None:
        self._sliding = options.scope == "sliding"
        state = Slab(
            1,
            keys=Part(_KEY),
            screens=Part(SCREEN, FIELDS),
            fields=Part(_FIELD, FIELDS),
            factors=Part(np.float64, FIELDS, FIELDS),
            windows=Part(CELL, options.size if self._sliding else _OPENING, FIELDS),
        )
        super().__init__(state, FIRST)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        _run(rows, values, findings, bands, self._sliding, tuple(self.state.arrays))

    def warm_up_left(self, slot: int) -> int:
        left = super().warm_up_left(slot)
        keys, screens = self.state.arrays[:2]
        needed = np.count_nonzero(screens[slot]["count"]) + _FEWEST
        return left and left + max(int(needed - max(keys[slot]["count"], FIRST)), 0)


build = Mahalanobis


@kernel
def _run(rows: Array, values: Floats, findings: Array, bands: Array, sliding: bool, state: tuple[Array, ...]) -> None:
    width = values.shape[1]
    scratch = np.empty(width, np.int64), np.empty(width), np.empty(width), np.empty((width, width))
    _each_record(rows, values, findings, bands, sliding, state, scratch)


@helper
def _each_record(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    sliding: bool,
    state: tuple[Array, ...],
    scratch: tuple[Ints, Floats, Floats, Floats],
) -> None:
    keys, screens, all_fields, factors, windows = state
    present, vector, kept, part = scratch
    length = windows.shape[1]
    for index in range(len(rows)):
        row, record = rows[index], values[index]
        key, fields, factor = keys[row.slot], all_fields[row.slot], factors[row.slot]
        abstain(row, findings[index], bands[index])
        size = seen = 0
        for field in range(len(record)):
            given = not math.isnan(record[field])
            present[size] = field
            size += given and fields[field].count >= _FEWEST
            seen += given
        records = min(key.count, length) if sliding else key.count
        if size and key.count >= size + _FEWEST:
            marginal = factor
            if not is_leading(present, size):
                restrict(factor, present, size, part, vector)
                marginal = part
            _score(key, fields, marginal, records, present[:size], record, row, findings[index], bands[index], vector)
        if row.learn and seen:
            readied = screen_record(screens[row.slot], record, length if sliding else math.inf, kept)
            _learn(key, screens[row.slot], fields, factor, windows[row.slot], sliding, readied, kept, vector)


@helper
def _score(
    key: Struct,
    fields: Array,
    factor: Floats,
    records: int,
    present: Ints,
    record: Floats,
    row: Struct,
    finding: Struct,
    bands: Array,
    vector: Floats,
) -> None:
    size = len(present)
    count = root = 0.0
    idle = False
    for place in range(size):
        field = fields[present[place]]
        if field.count != count:  # most fields have the same count
            count, root = field.count, math.sqrt(field.count - 1)
        vector[place] = _offset(field, record[present[place]]) * root
        idle |= field.least > field.scatter
    squared = raw = whiten(factor, size, vector)
    if idle:
        for place in range(size):
            vector[place] = _shrunk_offset(fields[present[place]], record[present[place]])
        squared = whiten(factor, size, vector)
    # Distances from few records run large, by about this factor.
    inflation = records / max(records - size - 1, 1)
    limit = score_and_learn(key.calibration, row, finding, raw, as_one_field(squared / inflation, size), SQUARED_Z)
    if math.isnan(limit):
        return
    squared_limit = as_distance(limit, size) ** 2 * inflation
    count = stretch = 0.0
    for place in range(size):
        field = fields[present[place]]
        if field.count != count:
            count, stretch = field.count, squared_limit / (field.count - 1)
        scatter = max(field.scatter, field.least, factor[place, place])
        set_band(bands[present[place]], field.mean, math.sqrt(stretch * scatter))
    if finding.anomaly:
        finish_solve(factor, size, vector)
        for place in range(size):
            term = vector[place] * _shrunk_offset(fields[present[place]], record[present[place]])
            bands[present[place]].share = min(term, 1e290) if term > 0 else 0.0


@helper
def _offset(field: Struct, value: float) -> float:
    return float(bounded(value) - field.mean)


@helper
def _shrunk_offset(field: Struct, value: float) -> float:
    """The offset in the scatter's units, shrunk as if the field had its `least` scatter."""
    scatter = max(field.scatter, _floor(field))
    return _offset(field, value) * math.sqrt((field.count - 1) * scatter / max(scatter, field.least))


@helper
def _learn(
    key: Struct,
    screens: Array,
    fields: Array,
    factor: Floats,
    window: Array,
    sliding: bool,
    readied: int,
    kept: Floats,
    vector: Floats,
) -> None:
    length = len(window)
    sound = True
    if sliding or key.count < length:
        cells = window[key.oldest]
        key.oldest = key.oldest + 1 if key.oldest + 1 < length else 0
        if key.count >= length:
            for field in range(key.span):
                vector[field] = fetch(cells[field])
            sound = _shift(key, fields, factor, length, -1.0, vector)
        for field in range(len(kept)):
            cells[field] = store(kept[field])
    key.count += 1
    if not sliding:
        _add(key, fields, factor, kept, vector)
    elif sound:
        _shift(key, fields, factor, min(key.count, length) - 1, 1.0, kept)
    stored = window[: min(key.count, length)]
    rebuildable = sliding or key.count <= length
    for field in range(len(fields) if readied else 0):
        if screens[field].count == FIRST and not fields[field].ready:
            _add_ready_fields(screens[field], fields[field], stored[:, field])
            factor[field, field] = fields[field].scatter
            key.span = max(key.span, field + 1)
    if rebuildable and (readied or not sound or (sliding and _is_due(key, fields, length))):
        _rebuild(key, fields, factor, stored, vector)
    for place in range(key.span if sliding and key.idled else 0):
        field = fields[place]
        if field.ready and field.scatter == 0:
            field.flat_at = screens[place].count
        field.least = least_variance(screens[place], field.flat_at, length) * field.count


@helper
def _is_due(key: Struct, fields: Array, length: int) -> bool:
    """Removal loses precision and a fill goes stale, so a window is rebuilt as it doubles, and as it turns over."""
    if key.count < length:
        return bool(key.count & (key.count - 1) == 0)
    if key.oldest:
        return False
    gaps = False
    for field in fields:
        gaps |= field.ready and field.count < length
    return gaps or bool(key.count // length % _TURNS == 0)


@helper
def _add(key: Struct, fields: Array, factor: Floats, kept: Floats, vector: Floats) -> None:
    """Welford's update, with each field's own count."""
    count = rate = root = 0.0
    for place in range(key.span):
        field = fields[place]
        vector[place] = 0.0
        if field.ready and not math.isnan(kept[place]):
            step = kept[place] - field.mean
            field.count += 1
            if field.count != count:
                count, rate = field.count, 1 / field.count
                root = math.sqrt(1 - rate)
            field.mean += step * rate
            vector[place] = step * root
            field.scatter += vector[place] ** 2
            factor[place, place] = max(factor[place, place], _floor(field))
    add_outer(factor, key.span, 1.0, vector)


@helper
def _shift(key: Struct, fields: Array, factor: Floats, records: int, sign: float, record: Floats) -> bool:
    """Add a record, which is used up, to a window of `records`, or remove it. False if precision was lost."""
    rate = sign / (records + sign)
    weight = records * rate
    sound = True
    for place in range(key.span):
        field = fields[place]
        if not field.ready:
            record[place] = 0.0
            continue
        given = not math.isnan(record[place])
        step = (record[place] - field.fill if given else 0.0) - field.offset
        field.count += sign * given
        field.offset += step * rate
        whole = field.count == records + sign
        field.mean = field.fill + (field.offset if whole else field.offset * (records + sign) / max(field.count, 1.0))
        field.scatter += weight * step * step
        field.peak = max(field.peak, field.scatter)
        # A field that returns after a whole window without values needs a new fill.
        sound &= field.scatter >= 1e-6 * field.peak and not (given and sign > 0 and field.count == _FEWEST)
        if sign > 0:
            factor[place, place] = max(factor[place, place], _floor(field))
        record[place] = step
    return add_outer(factor, key.span, weight, record) and sound


@helper
def _add_ready_fields(screen: Struct, field: Struct, column: Array) -> None:
    """Start a field from its first values, as yet uncorrelated with the others."""
    field.ready, field.count, field.mean, field.scatter = True, FIRST, screen.mean, screen.variance * FIRST
    field.scatter = max(field.scatter, _floor(field))
    for place in range(len(column)):
        if is_extreme(screen, fetch(column[place])):
            column[place] = store(math.nan)


@helper
def _rebuild(key: Struct, fields: Array, factor: Floats, window: Array, vector: Floats) -> None:
    for place in range(key.span):
        field = fields[place]
        field.count = field.offset = field.scatter = 0.0
        for other in range(place, key.span):
            factor[place, other] = 0.0
        if not field.ready:
            continue
        total = 0.0
        for cells in window:
            value = fetch(cells[place])
            if not math.isnan(value):
                if field.count == 0:
                    field.fill = value
                field.count += 1
                total += value - field.fill
        field.mean = field.fill = field.fill + total / max(field.count, 1.0)
        for cells in window:
            value = fetch(cells[place])
            if not math.isnan(value):
                field.scatter += (value - field.fill) ** 2
        field.peak = field.scatter
        key.idled |= field.scatter == 0
        factor[place, place] = _floor(field)
    for cells in window:
        for place in range(key.span):
            value = fetch(cells[place])
            vector[place] = value - fields[place].fill if fields[place].ready and not math.isnan(value) else 0.0
        add_outer(factor, key.span, 1.0, vector)


@helper
def _floor(field: Struct) -> float:
    return float(_RIDGE * field.scatter + max(field.count, 1.0) * noise(field.mean))
