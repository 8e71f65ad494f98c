"""Aggarwal and Yu's sparse projections: a combination of ordinary values that hardly any row has."""

import math
from itertools import combinations

import numpy as np

from streamdetect.analysis.table import Blame, Table, Verdict
from streamdetect.arrays import Array, Floats, Ints
from streamdetect.settings.analysis import AnalysisOptions

_ROWS_A_CELL = 20
_MOST_RANGES = 10
_MOST_PROJECTIONS = 20_000
_MOST_VISITS = 300_000_000  # rows times projections
_CUT = 3.0
_NEARLY_EMPTY = 0.01  # of the rows expected


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    depth = options.dimensions
    table.need("projections", rows=_ROWS_A_CELL * 2**depth, fields=depth)
    count, width = table.values.shape
    ranges = options.ranges or int(np.clip((count / _ROWS_A_CELL) ** (1 / depth), 2, _MOST_RANGES))
    codes = np.array([_ranges(column, ranges) for column in table.values.T])
    projections = _projections(width, depth, min(_MOST_PROJECTIONS, max(1, _MOST_VISITS // count)), options.seed)
    if len(projections) < (possible := math.comb(width, depth)):
        table.notes.append(f"Searched a seeded sample of {len(projections):,} of the {possible:,} projections.")

    score, sparsest = np.zeros(count), np.zeros(count, dtype=np.int64)
    shape = (ranges + 1,) * depth
    for number, columns in enumerate(projections):
        cells = np.ravel_multi_index(tuple(codes[columns]), shape)
        sparsity = _sparsity(np.bincount(cells, minlength=math.prod(shape)).reshape(shape)).ravel()[cells]
        sparser = sparsity > score
        score[sparser], sparsest[sparser] = sparsity[sparser], number

    def blame(rows: Ints) -> Blame:
        weight = np.zeros((len(rows), width))
        np.put_along_axis(weight, projections[sparsest[rows]], score[rows, None], axis=1)
        return Blame(weight)

    # Among thousands of projections of related fields, most rows lie in some nearly empty cell.
    cut = max(_CUT, float(np.quantile(score, 0.95, method="lower")))
    return Verdict(score, cut, blame, summary={"ranges": ranges, "projections": len(projections)})


def _ranges(column: Floats, ranges: int) -> Array:
    """Ranges of equal counts as far as ties allow, numbered from 0. A gap gets the number after the last."""
    edges = np.nanquantile(column, np.arange(1, ranges) / ranges, method="lower")
    return np.where(np.isnan(column), ranges, np.searchsorted(edges, column)).astype(np.uint8)


def _projections(width: int, depth: int, most: int, seed: int) -> Ints:
    if math.comb(width, depth) <= most:
        return np.array(list(combinations(range(width), depth)))
    random = np.random.default_rng(seed)
    return np.unique([np.sort(random.choice(width, depth, replace=False)) for _ in range(most)], axis=0)


def _sparsity(counts: Ints) -> Floats:
    """By how many standard deviations each nearly empty cell falls short of what independent fields would give it."""
    present = (slice(-1),) * counts.ndim
    inner = counts[present]
    total = max(1, inner.sum())
    chance = np.ones(inner.shape)
    for axis in range(inner.ndim):
        chance *= inner.sum(axis=tuple(set(range(inner.ndim)) - {axis}), keepdims=True) / total
    expected = total * chance
    shortfall = (expected - inner) / np.sqrt(np.maximum(expected * (1 - chance), 1e-12))
    # Related fields leave many large cells short of their share. Those that still hold a crowd rank below the cut.
    crowded = inner > np.maximum(1, _NEARLY_EMPTY * expected)
    sparsity = np.zeros(counts.shape)
    sparsity[present] = np.where(
        crowded, np.minimum(shortfall, _CUT * (1 - inner / np.maximum(expected, 1))), shortfall
    )
    return sparsity
