"""ChangeFinder: one learner's loss is averaged and fed to a second, whose averaged loss is the change score.

With SDAR on several fields, each field has its own autoregression and their residuals share one Gaussian.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.base import CHANGE
from streamdetect.detectors.calibration import CALIBRATION
from streamdetect.detectors.screen import FIRST, bounded
from streamdetect.detectors.sdar import SDAR, follow, predict
from streamdetect.detectors.sdem import LOG_2PI, Mixture, Workspace, absorb, assess, likeliest, mixture_parts, workspace
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import SQUARED_Z, SlabDetector, abstain, judge
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import ChangeFinderOptions

_ALPHA = 1.0
_STEEP = 200.0  # the loss of a value 20 deviations out; beyond it, loss grows by its logarithm
_SETTLING = 32  # first-stage losses that the second stage lets pass, since a new model's are still falling

_KEY = struct(
    calibration=CALIBRATION,
    count=np.int64,  # records with a value
    losses=np.int64,  # of the first stage
    scores=np.int64,  # losses of the second stage
    # The first stage's loss is passed on as its excess over what is typical of the fields present, plus `level`.
    # That follows the typical loss of complete records, so a field that goes missing or joins is no change.
    level=np.float64,
    typical=np.float64,
    complete=np.int64,  # the fields in the record that `typical` is from
    second=SDAR,
)
_STEP = struct(seq=np.int64, loss=np.float64, excess=np.float64)  # of the first stage
_SCORE = struct(loss=np.float64, excess=np.float64)  # of the second


class _Plan(NamedTuple):
    first_sdar: bool
    second_sdar: bool
    discount: float
    order: int
    smoothing: int
    second_smoothing: int


class ChangeFinder(SlabDetector):
    def __init__(self, options: ChangeFinderOptions) -> None:
        first_sdar = options.learner == "sdar"
        second_sdar = (options.second_learner or options.learner) == "sdar"
        self._plan = _Plan(
            first_sdar, second_sdar, options.discount, options.order, options.smoothing, options.second_smoothing
        )
        state = Slab(
            1,
            keys=Part(_KEY),
            steps=Part(_STEP, _ring(2 * (options.smoothing + options.second_smoothing))),
            scores=Part(_SCORE, _ring(options.second_smoothing)),
            blames=Part(np.float64, FIELDS),
            autoregressions=Part(SDAR, FIELDS, int(first_sdar)),
            **mixture_parts("first", 1 if first_sdar else options.components, FIELDS),
            **mixture_parts("second", options.components, int(not second_sdar)),
        )
        super().__init__(state, 2 * FIRST + _SETTLING + options.smoothing + options.second_smoothing - 2)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        width = values.shape[1]
        spare = np.empty(max(width, 1))
        _run(rows, values, findings, bands, self._plan, tuple(self.state.arrays), workspace(width), spare)


build = ChangeFinder


def _ring(size: int) -> int:
    """A power of two, so that a mask does for the remainder."""
    return 1 << (size - 1).bit_length()


@kernel
def _run(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    plan: _Plan,
    state: tuple[Array, ...],
    work: Workspace,
    spare: Floats,
) -> None:
    _each_record(rows, values, findings, bands, plan, state, work, spare)


@helper
def _each_record(
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    plan: _Plan,
    state: tuple[Array, ...],
    work: Workspace,
    spare: Floats,
) -> None:
    keys, all_steps, all_scores, blames, autoregressions, heads, screens, moments, factors = state[:9]
    second_heads, second_screens, second_moments, second_factors = state[9:]
    for index in range(len(rows)):
        row, record, finding, band = rows[index], values[index], findings[index], bands[index]
        slot = row.slot
        key, steps, scores = keys[slot], all_steps[slot], all_scores[slot]
        abstain(row, finding, band)
        given = False
        for value in record:
            given |= not math.isnan(value)
        if not given:
            continue
        key.count += 1

        if plan.first_sdar:
            residuals = spare[: len(record)]
            ready, size, excess, floor = _autoregress(autoregressions[slot], record, row, plan, residuals, band)
            if ready > 1:
                joint = heads[slot], screens[slot], moments[slot], factors[slot]
                size, excess, floor = _join_residuals(joint, residuals, row, plan, work)
                ready = heads[slot].ready
        else:
            first = heads[slot], screens[slot], moments[slot], factors[slot]
            size, excess, floor = _mix(first, record, row, plan, work, band)
            ready = heads[slot].ready
        if size == 0:
            continue
        _note(key, steps, row, size, size == ready, excess, floor)
        fade = 1 - 1 / (plan.smoothing + plan.second_smoothing)
        for field in range(len(record)):
            band[field].share = blames[slot, field] = fade * blames[slot, field] + min(band[field].share, _STEEP) + 1e-9
        if key.losses < _SETTLING + plan.smoothing:
            continue

        spare[0] = _means(steps, key.losses, plan.smoothing)[0]
        least = (0.25 / plan.smoothing) ** 2  # well under what noise gives; it keeps a predictable stream quiet
        if plan.second_sdar:
            size, excess, floor = _second_sdar(key.second, spare[0], least, row, plan)
        else:
            second = second_heads[slot], second_screens[slot], second_moments[slot], second_factors[slot]
            size, loss, floor = assess(second, spare[:1], work)
            excess = loss - floor
            if row.learn:
                absorb(second, spare[:1], size, plan.discount, _ALPHA, least, work)
        if size == 0:
            continue
        score = scores[key.scores & (len(scores) - 1)]
        score.loss, score.excess = floor + excess, excess
        key.scores += 1
        if key.scores >= plan.second_smoothing:
            raw, excess = _means(scores, key.scores, plan.second_smoothing)
            judge(key.calibration, row, finding, raw, 2 * excess, SQUARED_Z)
            if finding.anomaly:
                finding.kind, finding.start = CHANGE, _start(steps, key.losses)


@helper
def _autoregress(
    models: Array, record: Floats, row: Struct, plan: _Plan, residuals: Floats, bands: Array
) -> tuple[int, int, float, float]:
    """The fields that are ready, and those scored; the last one's loss as its excess and its floor."""
    ready = size = 0
    excess = floor = 0.0
    for field in range(len(record)):
        model = models[field, 0]
        residuals[field] = math.nan
        ready += model.variance > 0
        if model.variance > 0 and not math.isnan(record[field]):
            size += 1
            residuals[field] = bounded(record[field]) - predict(model, plan.order)
            bands[field].expected = model.mean
            bands[field].share = squared = residuals[field] ** 2 / model.variance
            if ready == 1:
                excess, floor = squared / 2, (LOG_2PI + math.log(model.variance)) / 2
        follow(model, record[field], plan.order, plan.discount, 0.0, row.learn)
    return ready, size, excess, floor


@helper
def _join_residuals(
    joint: Mixture, residuals: Floats, row: Struct, plan: _Plan, work: Workspace
) -> tuple[int, float, float]:
    size, loss, floor = assess(joint, residuals, work)
    if row.learn:
        absorb(joint, residuals, size, plan.discount, _ALPHA, 0.0, work)
    return size, loss - floor, floor


@helper
def _mix(
    mixture: Mixture, record: Floats, row: Struct, plan: _Plan, work: Workspace, bands: Array
) -> tuple[int, float, float]:
    """The fields scored, and the record's loss as its excess and its floor."""
    size, loss, floor = assess(mixture, record, work)
    if size:
        moments = mixture[2][likeliest(mixture, work)]
        for field in work[0][:size]:
            bands[field].expected = moments[field].mean
            bands[field].share = (bounded(record[field]) - moments[field].mean) ** 2 / moments[field].variance
    if row.learn:
        absorb(mixture, record, size, plan.discount, _ALPHA, 0.0, work)
    return size, loss - floor, floor


@helper
def _note(key: Struct, steps: Array, row: Struct, size: int, complete: bool, excess: float, floor: float) -> None:
    if complete:
        if size == key.complete:
            key.level += floor - key.typical
        key.typical, key.complete = floor, size
    excess -= size / 2
    if excess > _STEEP:
        excess = _STEEP * (1 + math.log(excess / _STEEP))
    step = steps[key.losses & (len(steps) - 1)]
    step.seq, step.loss, step.excess = row.seq, key.level + excess, excess
    key.losses += 1


@helper
def _second_sdar(model: Struct, value: float, least: float, row: Struct, plan: _Plan) -> tuple[int, float, float]:
    size, excess, floor = 0, 0.0, 0.0
    if model.variance > 0:
        size = 1
        excess = (value - predict(model, plan.order)) ** 2 / (2 * model.variance)
        floor = (LOG_2PI + math.log(model.variance)) / 2
    follow(model, value, plan.order, plan.discount, least, row.learn)
    return size, excess, floor


@helper
def _means(ring: Array, written: int, count: int) -> tuple[float, float]:
    loss = excess = 0.0
    for age in range(count):
        entry = ring[(written - 1 - age) & (len(ring) - 1)]
        loss += entry.loss
        excess += entry.excess
    return loss / count, excess / count


@helper
def _start(steps: Array, written: int) -> int:
    """The record from which the first stage's loss has been most significantly raised."""
    start, best, total = 0, -math.inf, 0.0
    for age in range(min(written, len(steps))):
        step = steps[(written - 1 - age) & (len(steps) - 1)]
        total += step.excess
        if total / math.sqrt(age + 1) > best:
            start, best = step.seq, total / math.sqrt(age + 1)
    return start
