"""Knorr and Ng's DB(fraction, distance): an outlier has at least `fraction` of the records beyond `distance`.

That holds exactly when one particular neighbour lies beyond it, so that neighbour's distance is what gets scored.
Unless it is given, `distance` is the one at which the score reaches the threshold.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats
from streamdetect.detectors.shared.neighbours import (
    NEIGHBOUR,
    choose_place,
    explain,
    learn_scales,
    measure,
    point_count,
    point_parts,
    put,
    select,
)
from streamdetect.detectors.shared.screen import FIRST, noise
from streamdetect.detectors.slab import Slab
from streamdetect.detectors.verdict import SlabDetector, abstain, score_and_learn, steepen, unsteepen
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import DistanceOptions

_RESOLUTION = 0.1  # standard deviations
_EARLY_RESOLUTION = 80.0  # few points leave gaps, so the resolution starts coarse: this over their number


class _Plan(NamedTuple):
    sliding: bool
    standardize: bool
    fraction: float
    distance: float  # 0 if it is learnt


class Distance(SlabDetector):
    def __init__(self, options: DistanceOptions) -> None:
        self._plan = _Plan(options.scope == "sliding", options.standardize, options.fraction, options.distance or 0.0)
        self._size = options.size
        super().__init__(Slab(1, **point_parts(options.size)), FIRST)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        scratch = np.empty(self._size), np.empty(self._size, NEIGHBOUR)
        _run(rows, values, findings, bands, self._plan, tuple(self.state.arrays), scratch)


build = Distance


@kernel
def _run(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    plan: _Plan,
    state: tuple[Array, ...],
    scratch: tuple[Floats, Array],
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
    scratch: tuple[Floats, Array],
) -> None:
    keys, fields, stored = state
    squared, ranking = scratch
    for index in range(len(rows)):
        row, record, finding = rows[index], values[index], findings[index]
        key = keys[row.slot]
        points = key, fields[row.slot], stored[row.slot]
        abstain(row, finding, bands[index])
        size = measure(points, record, squared)
        if size:
            count = point_count(points)
            nearest = ranking[: count - math.ceil(plan.fraction * count - 1e-9) + 1]
            select(points, squared, nearest)
            # In this unit, missing fields and new scales change the evidence little.
            unit = _total_variance(fields[row.slot]) * size / key.ready**2
            knee = 2.5 * math.sqrt(key.ready)
            evidence = steepen(math.sqrt(nearest[-1].squared / unit), knee)
            resolution = _RESOLUTION + _EARLY_RESOLUTION / key.count
            limit = (
                unit * unsteepen(score_and_learn(key.calibration, row, finding, 0.0, evidence, resolution), knee) ** 2
            )
            if not math.isnan(limit):
                if plan.distance:
                    limit = plan.distance**2
                    finding.anomaly = nearest[-1].squared > limit
                beyond = 0
                for place in range(count):
                    beyond += squared[place] > limit
                finding.raw = beyond / count
                explain(points, record, nearest, bands[index])
        if row.learn:
            learn_scales(points, record, plan.sliding, plan.standardize)
            if size:
                place = choose_place(points, plan.sliding)
                if place >= 0:
                    put(points, place, record, ranking[0].place)
                key.count += 1


@helper
def _total_variance(fields: Array) -> float:
    total = 0.0
    for field in fields:
        total += (field.screen.variance + noise(field.screen.mean)) * field.scale**2
    return total
