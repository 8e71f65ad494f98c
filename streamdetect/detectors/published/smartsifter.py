"""SmartSifter: a discounting histogram over the categories (SDLE), with a mixture for the numbers in each cell.

A combination of categories takes a cell when it is first seen. Once none is free it shares the last, until some
cell's own combination has faded away.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.detectors.calibration import CALIBRATION
from streamdetect.detectors.shared.screen import FIRST
from streamdetect.detectors.shared.sdem import (
    Workspace,
    explain,
    hellinger,
    learn_mixture,
    mixture_parts,
    reset_mixture,
    score_mixture,
    workspace,
)
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import (
    SQUARED_Z,
    SlabDetector,
    abstain,
    as_one_field,
    score_and_learn,
    steepen,
)
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import SdemOptions, SmartSifterOptions

_HELLINGER_KNEE = 40.0
_EARLY_RESOLUTION = 1500.0  # few records overfit a mixture, so the resolution starts coarse: this over their number
_HELLINGER_YOUTH = 10_000.0
_SETTLED = 30.0  # records with which a cell's distances count half
_FADED = 0.05  # a cell with less than this count may be given to another combination

_KEY = struct(
    calibration=CALIBRATION,
    count=np.int64,
    total=np.float64,  # of the cells' counts
    taken=np.int64,  # cells that have a combination
)


class _Plan(NamedTuple):
    discount: float
    alpha: float
    hellinger: bool
    histogram_discount: float
    beta: float


class SmartSifter(SlabDetector):
    def __init__(
        self,
        options: SdemOptions,
        *,
        categorical: tuple[str, ...] | None,
        cells: int,
        histogram_discount: float,
        beta: float,
    ) -> None:
        self.categorical = categorical
        self._plan = _Plan(options.discount, options.alpha, options.score == "hellinger", histogram_discount, beta)
        state = Slab(
            1,
            keys=Part(_KEY),
            categories=Part(np.int64, cells),
            counts=Part(np.float64, cells),
            **mixture_parts("cell", options.components, FIELDS, cells),
        )
        super().__init__(state, FIRST)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        _run(rows, values, findings, bands, self._plan, tuple(self.state.arrays), workspace(values.shape[1]))


def build(options: SmartSifterOptions) -> SmartSifter:
    return SmartSifter(
        options,
        categorical=options.categorical,
        cells=options.cells,
        histogram_discount=options.histogram_discount,
        beta=options.beta,
    )


@kernel
def _run(
    rows: Array, values: Floats, findings: Array, bands: Array, plan: _Plan, state: tuple[Array, ...], work: Workspace
) -> None:
    _each_record(rows, values, findings, bands, plan, state, work)


@helper
def _each_record(
    rows: Array, values: Floats, findings: Array, bands: Array, plan: _Plan, state: tuple[Array, ...], work: Workspace
) -> None:
    keys, categories, all_counts, heads, screens, moments, factors = state
    sifting = all_counts.shape[1] > 1
    for index in range(len(rows)):
        row, record, finding = rows[index], values[index], findings[index]
        slot = row.slot
        key, counts = keys[slot], all_counts[slot]
        abstain(row, finding, bands[index])
        cell, new = _find(key, categories[slot], counts, row.category) if sifting else (0, False)
        mixture = heads[slot, cell], screens[slot, cell], moments[slot, cell], factors[slot, cell]
        size, loss, floor = (0, 0.0, 0.0) if new else score_mixture(mixture, record, work)
        if size or (sifting and key.count >= FIRST):
            learnt = mixture[0].count
            squared = 2 * (loss - floor) * learnt / (learnt + _SETTLED)
            raw, surprise = loss, 0.0
            if sifting:
                surprise = -math.log(_probability(key.total, 0.0 if new else counts[cell], len(counts), plan.beta))
                raw += surprise
            if plan.hellinger:
                raw = hellinger(mixture, size, plan.discount, plan.alpha, work) if size else 0.0
                if sifting:
                    raw = _histogram_hellinger(key, counts, cell, new, raw, plan)
                # The score grows as the fourth power of a distance at first, and then levels off.
                evidence = steepen(as_one_field(math.sqrt(8 * raw), max(size, 1)), _HELLINGER_KNEE)
            else:
                evidence = 2 * surprise + (as_one_field(squared, size) if size else 0.0)
            # Discounting bounds how unlikely the histogram finds anything, at about the chance of an anomaly. So a
            # combination never seen counts double; where new ones are common, the calibration learns that.
            resolution = SQUARED_Z + (_HELLINGER_YOUTH if plan.hellinger else _EARLY_RESOLUTION) / key.count
            score_and_learn(key.calibration, row, finding, raw, evidence + 2 * surprise * new, resolution)
            if size and not math.isnan(finding.score):
                explain(mixture, record, size, work, bands[index], finding.anomaly and squared - size > 2 * surprise)
        if not row.learn:
            continue
        if sifting:
            if new:
                reset_mixture(mixture)
                key.taken = max(key.taken, cell + 1)
                categories[slot, cell] = row.category
                key.total -= counts[cell]
                counts[cell] = 0.0
            _count(key, counts, cell, plan.histogram_discount)
        learn_mixture(mixture, record, size, plan.discount, plan.alpha, 0.0, work)
        key.count = key.count + 1 if sifting else max(key.count, _most_values(screens[slot, 0]))


@helper
def _most_values(screens: Array) -> int:
    most = 0
    for screen in screens:
        most = max(most, screen.count)
    return most


@helper
def _find(key: Struct, categories: Ints, counts: Floats, category: int) -> tuple[int, bool]:
    """A combination's cell, and whether it is new to it."""
    for cell in range(key.taken):
        if categories[cell] == category:
            return cell, False
    shared = len(counts) - 1
    if key.taken < shared:
        return key.taken, True
    for cell in range(shared):
        if counts[cell] < _FADED:
            return cell, True
    return shared, False


@helper
def _probability(total: float, count: float, cells: int, beta: float) -> float:
    return (count + beta) / (total + cells * beta)


@helper
def _count(key: Struct, counts: Floats, cell: int, discount: float) -> None:
    for other in range(len(counts)):
        counts[other] = counts[other] * (1 - discount) if counts[other] > 1e-30 else 0.0
    counts[cell] += 1
    key.total = key.total * (1 - discount) + 1


@helper
def _histogram_hellinger(key: Struct, counts: Floats, cell: int, new: bool, within: float, plan: _Plan) -> float:
    """The whole model's Hellinger score, from that `within` the record's cell."""
    keep = 1 - plan.histogram_discount
    total = key.total * keep + 1
    moved = overlap = 0.0
    for other in range(len(counts)):
        count = 0.0 if new and other == cell else counts[other]
        before = math.sqrt(_probability(key.total, count, len(counts), plan.beta))
        after = math.sqrt(_probability(total, count * keep + (other == cell), len(counts), plan.beta))
        moved += (before - after) ** 2
        if other == cell:
            overlap = before * after
    return float(moved * total * total + overlap * within)
