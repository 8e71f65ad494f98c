"""Records thinned to bins along the x axis. A bin keeps extremes, never averages, so no spike is lost.

Bins are 2**shift wide and start at multiples of that. So narrow bins merge exactly into wider ones, and a live chart
does not shimmer as it moves. A lowest value is kept negated, which makes every merge a maximum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Bools, Floats, Ints
from streamdetect.charts.parts import Part
from streamdetect.kernels import helper, kernel
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.records.batch import NO_TEXT, Batch

_FIRST, _LAST, _FIRST_SEQ, _LAST_SEQ, _HEAD = range(5)
_MIN, _MAX, _LOW, _HIGH, _BELOW, _ABOVE, _PER_FIELD = range(7)
_SCORE, _FLAGGED_SCORE, _PER_DETECTOR = range(3)


class Selection(NamedTuple):
    """What a chart shows. Its positions are microseconds since 1970 if it is `timed`, and otherwise seqs."""

    key_fields: tuple[str, ...]
    key: Key
    fields: tuple[str, ...]
    detectors: tuple[str, ...]
    timed: bool

    @property
    def width(self) -> int:
        return _HEAD + _PER_FIELD * len(self.fields) + _PER_DETECTOR * len(self.detectors)


class FieldBins(NamedTuple):
    min: Floats
    max: Floats
    low: Floats  # of the expected band
    high: Floats
    below: Floats  # the lowest anomalous value under the band
    above: Floats


@dataclass(frozen=True)
class Bins:
    """The bins that hold records, in order of position."""

    counts: Ints
    peaks: Floats

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def first(self) -> Ints:
        return -self.peaks[:, _FIRST].astype(np.int64)

    @property
    def last(self) -> Ints:
        return self.peaks[:, _LAST].astype(np.int64)

    @property
    def first_seq(self) -> Ints:
        return -self.peaks[:, _FIRST_SEQ].astype(np.int64)

    @property
    def last_seq(self) -> Ints:
        return self.peaks[:, _LAST_SEQ].astype(np.int64)

    def where(self, chosen: Bools) -> "Bins":
        return Bins(self.counts[chosen], self.peaks[chosen])

    def field(self, index: int) -> FieldBins:
        return FieldBins(*(self._columns(_HEAD + _PER_FIELD * index, _PER_FIELD) * [-1, 1, -1, 1, -1, 1]).T)

    def detector(self, index: int, selection: Selection) -> tuple[Floats, Floats]:
        """The highest score, and the highest of an anomaly."""
        first = _HEAD + _PER_FIELD * len(selection.fields) + _PER_DETECTOR * index
        score, flagged = self._columns(first, _PER_DETECTOR).T
        return score, flagged

    def _columns(self, first: int, count: int) -> Floats:
        columns = self.peaks[:, first : first + count]
        return np.where(columns == -np.inf, np.nan, columns)


def shift_for(low: int, high: int, most: int) -> int:
    """The finest shift that covers the range with about `most` bins or fewer."""
    return ((high - low) // most).bit_length()


def binned(parts: Iterable[Part], selection: Selection, low: int, high: int, shift: int) -> Bins:
    """The selection's records in the bins that touch the range from `low` to `high`."""
    counts = np.zeros((high >> shift) - (low >> shift) + 1, np.int64)
    peaks = np.full((len(counts), selection.width), -np.inf)
    for first_seqs, last_seqs, records, traces in parts:
        positions = records.times if selection.timed else first_seqs
        if positions is None or not len(rows := rows_of_key(records, selection.key_fields, selection.key)):
            continue
        columns = (
            _places(records, selection.fields),
            _places(traces, [f"{end}/{name}" for name in selection.fields for end in ("low", "high")]),
            _places(traces, [f"{part}/{name}" for name in selection.detectors for part in ("score", "anomaly")]),
        )
        given = rows, positions, first_seqs, last_seqs, records.values, traces.values
        _fold(*given, *columns, low >> shift, shift, counts, peaks)
    return Bins(counts, peaks).where(counts > 0)


def merged(parts: Sequence[Bins], selection: Selection, shift: int) -> Bins:
    """Each of the given bins must lie within one of the new ones."""
    if not any(map(len, parts)):
        return Bins(np.empty(0, np.int64), np.empty((0, selection.width)))
    joined = Bins(np.concatenate([part.counts for part in parts]), np.concatenate([part.peaks for part in parts]))
    order = joined.first.argsort(kind="stable")
    starts = np.unique(joined.first[order] >> shift, return_index=True)[1]
    return Bins(np.add.reduceat(joined.counts[order], starts), np.maximum.reduceat(joined.peaks[order], starts))


def rows_of_key(records: Batch, key_fields: tuple[str, ...], key: Key) -> Ints:
    keys = key_column(records, key_fields)
    if keys is None:
        return np.arange(len(records) if key is None else 0)
    try:
        return np.flatnonzero(keys.codes == (NO_TEXT if key is None else keys.labels.index(key)))
    except ValueError:
        return np.arange(0)


def _places(batch: Batch, names: Sequence[str]) -> Ints:
    places = {name: place for place, name in enumerate(batch.fields)}
    return np.array([places.get(name, -1) for name in names], np.int64)


@kernel
def _fold(
    rows: Ints,
    positions: Ints,
    first_seqs: Ints,
    last_seqs: Ints,
    values: Floats,
    traces: Floats,
    value_columns: Ints,
    band_columns: Ints,
    score_columns: Ints,
    first_bin: int,
    shift: int,
    counts: Ints,
    peaks: Floats,
) -> None:
    for row in rows:
        at = positions[row] >> shift
        if not first_bin <= at < first_bin + len(counts):
            continue
        at -= first_bin
        counts[at] += 1
        _lift(peaks, at, _FIRST, -float(positions[row]))
        _lift(peaks, at, _LAST, float(positions[row]))
        _lift(peaks, at, _FIRST_SEQ, -float(first_seqs[row]))
        _lift(peaks, at, _LAST_SEQ, float(last_seqs[row]))
        anomalous = False
        for detector in range(len(score_columns) // 2):
            column = _HEAD + _PER_FIELD * len(value_columns) + _PER_DETECTOR * detector
            score = _cell(traces, row, score_columns[2 * detector])
            _lift(peaks, at, column + _SCORE, score)
            if _cell(traces, row, score_columns[2 * detector + 1]) > 0:
                _lift(peaks, at, column + _FLAGGED_SCORE, score)
                anomalous |= detector == 0  # the band is the first detector's
        for field in range(len(value_columns)):
            value = _cell(values, row, value_columns[field])
            if not np.isfinite(value):
                continue
            column = _HEAD + _PER_FIELD * field
            to_low, to_high = (
                _cell(traces, row, band_columns[2 * field]),
                _cell(traces, row, band_columns[2 * field + 1]),
            )
            _lift(peaks, at, column + _MIN, -value)
            _lift(peaks, at, column + _MAX, value)
            _lift(peaks, at, column + _LOW, -value - to_low)
            _lift(peaks, at, column + _HIGH, value + to_high)
            if anomalous and to_low > 0:
                _lift(peaks, at, column + _BELOW, -value)
            if anomalous and to_high < 0:
                _lift(peaks, at, column + _ABOVE, value)


@helper
def _cell(table: Array, row: int, column: int) -> float:
    return float(table[row, column]) if column >= 0 else np.nan


@helper
def _lift(peaks: Floats, at: int, column: int, candidate: float) -> None:
    peak = peaks[at, column]
    peaks[at, column] = candidate if candidate > peak else peak  # which passes over NaN
