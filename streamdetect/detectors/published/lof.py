"""The local outlier factor of a record against the stored ones, exactly as a batch fit to them would give it.

Each stored point lists its nearest neighbours with some to spare, so that losing one seldom needs a new search. The
list holds every point within its `bound`. One that has run short is searched anew only when a score needs it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats, struct
from streamdetect.detectors.shared.neighbours import (
    NEIGHBOUR,
    Points,
    choose_place,
    explain,
    insert,
    learn_scales,
    measure,
    measure_from,
    point_count,
    point_parts,
    put,
    select,
)
from streamdetect.detectors.shared.screen import FIRST
from streamdetect.detectors.slab import Part, Slab
from streamdetect.detectors.verdict import SlabDetector, abstain, score_and_learn, steepen
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import LofOptions

_RESOLUTION = 0.1
_EARLY_RESOLUTION = 200.0  # few points leave gaps, so the resolution starts coarse: this over their number
_KNEE = 5.0
_TIES = 1e-10  # added to a mean reach, as scikit-learn does, so that repeated points have a finite density

_LIST = struct(
    length=np.int64,
    bound=np.float64,  # a squared distance
    reach=np.float64,  # the distance to its k-th neighbour, while it has that many
)

Lists = tuple[Array, Array]  # by place: each list's head, and its entries


class _Plan(NamedTuple):
    sliding: bool
    standardize: bool
    k: int


class Lof(SlabDetector):
    def __init__(self, options: LofOptions) -> None:
        self._plan = _Plan(options.scope == "sliding", options.standardize, options.neighbors)
        self._size, self._room = options.size, options.neighbors + max(options.neighbors // 2, 4)
        state = Slab(
            1,
            **point_parts(self._size),
            heads=Part(_LIST, self._size),
            entries=Part(NEIGHBOUR, self._size, self._room),
        )
        super().__init__(state, max(FIRST, options.neighbors + 1))

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        scratch = np.empty(self._size), np.empty(self._room, NEIGHBOUR), np.empty(self._size), np.empty(values.shape[1])
        _run(rows, values, findings, bands, self._plan, tuple(self.state.arrays), scratch)


build = Lof


@kernel
def _run(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    plan: _Plan,
    state: tuple[Array, ...],
    scratch: tuple[Floats, Array, Floats, Floats],
) -> None:
    _each_record(rows, values, findings, bands, plan, state, scratch)


@helper
def _each_record(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    plan: _Plan,
    state: tuple[Array, ...],
    scratch: tuple[Floats, Array, Floats, Floats],
) -> None:
    keys, fields, stored, heads, entries = state
    squared, nearest, other_squared, other = scratch
    spare = other, other_squared
    for index in range(len(rows)):
        row, record, finding = rows[index], values[index], findings[index]
        key = keys[row.slot]
        points, lists = (key, fields[row.slot], stored[row.slot]), (heads[row.slot], entries[row.slot])
        abstain(row, finding, bands[index])
        size = measure(points, record, squared)
        found = select(points, squared, nearest) if size else 0
        if found > plan.k:
            factor = _factor(points, lists, nearest[: plan.k], spare)
            resolution = _RESOLUTION + _EARLY_RESOLUTION / key.count
            if not math.isnan(
                score_and_learn(key.calibration, row, finding, factor, steepen(factor, _KNEE), resolution)
            ):
                explain(points, record, nearest[: plan.k], bands[index])
        if not row.learn:
            continue
        rescaled = learn_scales(points, record, plan.sliding, plan.standardize)
        if rescaled:
            for head in lists[0]:
                head.length, head.bound = 0, 0.0
        if size == 0:
            continue
        place = choose_place(points, plan.sliding)
        if place >= 0:
            if place < point_count(points):
                _unlist(points, lists, place, plan.k, spare)
            put(points, place, record, nearest[0].place)
        key.count += 1
        if place >= 0:
            if rescaled or size < key.ready:  # the point as stored has other distances than the record had
                measure_from(points, place, other, squared)
                found = select(points, squared, nearest)
            _list(lists, place, squared[: point_count(points)], nearest[:found], plan.k)


@helper
def _factor(points: Points, lists: Lists, nearest: Array, spare: tuple[Floats, Floats]) -> float:
    k = len(nearest)
    own = _mean_reach(points, lists, nearest, spare)
    densities = 0.0
    for neighbour in nearest:
        densities += 1 / _mean_reach(points, lists, lists[1][neighbour.place, :k], spare)
    return own * densities / k


@helper
def _mean_reach(points: Points, lists: Lists, nearest: Array, spare: tuple[Floats, Floats]) -> float:
    """The inverse of the local reachability density of a point with these neighbours, whose lists it completes."""
    heads, entries = lists
    k, total = len(nearest), 0.0
    for neighbour in nearest:
        head = heads[neighbour.place]
        if head.length < k:
            measure_from(points, neighbour.place, *spare)
            head.length = select(points, spare[1], entries[neighbour.place])
            head.bound = entries[neighbour.place, head.length - 1].squared
            _store_reach(lists, neighbour.place, k)
        total += max(head.reach, math.sqrt(neighbour.squared))
    return total / k + _TIES


@helper
def _unlist(points: Points, lists: Lists, place: int, k: int, spare: tuple[Floats, Floats]) -> None:
    heads, entries = lists
    measure_from(points, place, *spare)
    squared = spare[1]
    for owner in range(point_count(points)):
        head = heads[owner]
        if squared[owner] <= head.bound:
            own = entries[owner]
            rank = 0
            while rank < head.length and own[rank].place != place:
                rank += 1
            if rank < head.length:
                head.length -= 1
                for later in range(np.uint64(rank), np.uint64(head.length)):
                    own[later] = own[later + np.uint64(1)]
                _store_reach(lists, owner, k)


@helper
def _list(lists: Lists, place: int, squared: Floats, nearest: Array, k: int) -> None:
    """Give a new point its list, and enter it in those of others. `nearest` may name the point that it replaced."""
    heads, entries = lists
    squared[place] = math.inf
    for owner in range(len(squared)):
        head = heads[owner]
        if squared[owner] < head.bound:
            own = entries[owner]
            if head.length == len(own) and squared[owner] >= own[-1].squared:
                head.bound = own[-1].squared
                continue
            full = head.length == len(own)
            head.length = insert(own, head.length, squared[owner], place)
            if full:
                head.bound = own[-1].squared
            _store_reach(lists, owner, k)
    head = heads[place]
    head.length, head.bound = 0, nearest[-1].squared
    for neighbour in nearest:
        if neighbour.place != place:
            entries[place, head.length] = neighbour
            head.length += 1
    _store_reach(lists, place, k)


@helper
def _store_reach(lists: Lists, place: int, k: int) -> None:
    lists[0][place].reach = math.sqrt(lists[1][place, k - 1].squared)
