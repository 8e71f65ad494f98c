"""ChangeFinder: one learner's loss is averaged and fed to a second, whose averaged loss is the change score.

With SDAR on several fields, each field has its own autoregression and their residuals share one Gaussian.
A loss is handled in two parts: its floor, which a record at the model's centre would get, and the excess over that.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.base import CHANGE
from streamdetect.detectors.calibration import CALIBRATION, learn_raw
from streamdetect.detectors.shared.screen import FIRST, bounded
from streamdetect.detectors.shared.sdar import SDAR, predict, update_sdar
from streamdetect.detectors.shared.sdem import (
    LOG_2PI,
    Mixture,
    Workspace,
    learn_mixture,
    likeliest,
    mixture_parts,
    score_mixture,
    workspace,
)
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import SlabDetector, abstain, set_score, steepen
from streamdetect.kernels import helper, kernel
from streamdetect.settings.detectors import ChangeFinderOptions

_ALPHA = 1.0
_STEEP = 200.0  # the loss of a value 20 deviations out; beyond it, loss grows by its logarithm
_SDAR_KNEE, _MIXTURE_KNEE = 3.8, 2.8  # a mixture's tail absorbs more
_SINGLE_RECORD_MARGIN = 0.75  # the knee is higher by this share when one record is behind the score
_RESOLUTION = 0.25
_EARLY_RESOLUTION = 600.0  # over the record count; a new model errs more, so the resolution starts coarse
_PAUSE_SCORE = 5.0
_PAUSE = 64
_SETTLING = 32  # first-stage losses that the second stage lets pass, since a new model's are still falling

_KEY = struct(
    calibration=CALIBRATION,
    count=np.int64,  # records with a value
    losses=np.int64,  # of the first stage
    scores=np.int64,  # losses of the second stage
    start=np.int64,  # of the latest change
    reported=np.int64,  # `scores` when that was last reported
    resume=np.int64,  # `scores` when the calibration learns again
    # The first stage's loss is passed on as its excess over what is typical of the fields present, plus `level`.
    # That follows the typical loss of complete records, so a field that goes missing or joins is no change.
    level=np.float64,
    floor=np.float64,  # of the last complete record
    form=np.int64,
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
            2,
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
            form = -size if size == ready else 0
            if ready > 1:
                joint = heads[slot], screens[slot], moments[slot], factors[slot]
                joined = _join_residuals(joint, residuals, row, plan, work)
                if joined[0]:
                    size, excess, floor = joined
                    form = size if size == heads[slot].ready else 0
        else:
            first = heads[slot], screens[slot], moments[slot], factors[slot]
            size, excess, floor = _mixture_loss(first, record, row, plan, work, band)
            form = size if size == heads[slot].ready else 0
        if size == 0:
            continue
        _store_loss(key, steps, row, size, form, excess, floor)
        fade = 1 - 1 / (plan.smoothing + plan.second_smoothing)
        for field in range(len(record)):
            blame = fade * blames[slot, field] + min(band[field].share, _STEEP)
            band[field].share = blames[slot, field] = blame if blame > 1e-9 else 0.0
        if key.losses < _SETTLING + plan.smoothing:
            continue

        spare[0] = _means(steps, key.losses, plan.smoothing)[0]
        least = (0.25 / plan.smoothing) ** 2  # well under what noise gives; it keeps a predictable stream quiet
        if plan.second_sdar:
            size, excess, floor = _second_sdar(key.second, spare[0], least, row, plan)
        else:
            second = second_heads[slot], second_screens[slot], second_moments[slot], second_factors[slot]
            size, loss, floor = score_mixture(second, spare[:1], work)
            excess = loss - floor
            if row.learn:
                learn_mixture(second, spare[:1], size, plan.discount, _ALPHA, least, work)
        if size == 0:
            continue
        score = scores[key.scores & (len(scores) - 1)]
        score.loss, score.excess = floor + excess, excess
        key.scores += 1
        if key.scores >= plan.second_smoothing:
            _score_change(key, steps, scores, row, finding, plan)
            if finding.anomaly:
                # Scores that follow each other closely are one change, though its start may have left the ring.
                if key.reported == 0 or key.scores - key.reported > len(steps):
                    key.start = _start(steps, key.losses)
                finding.kind, finding.start, key.reported = CHANGE, key.start, key.scores


@helper
def _autoregress(
    models: Array, record: Floats, row: Struct, plan: _Plan, residuals: Floats, bands: Array
) -> tuple[int, int, float, float]:
    """The fields that are ready, and those scored; their loss, if independent, as its excess and its floor."""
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
            excess += squared / 2
            floor += (LOG_2PI + math.log(model.variance)) / 2
        update_sdar(model, record[field], plan.order, plan.discount, 0.0, row.learn)
    return ready, size, excess, floor


@helper
def _join_residuals(
    joint: Mixture, residuals: Floats, row: Struct, plan: _Plan, work: Workspace
) -> tuple[int, float, float]:
    size, loss, floor = score_mixture(joint, residuals, work)
    if row.learn:
        learn_mixture(joint, residuals, size, plan.discount, _ALPHA, 0.0, work)
    return size, loss - floor, floor


@helper
def _mixture_loss(
    mixture: Mixture, record: Floats, row: Struct, plan: _Plan, work: Workspace, bands: Array
) -> tuple[int, float, float]:
    """The fields scored, and the record's loss as its excess and its floor."""
    size, loss, floor = score_mixture(mixture, record, work)
    if size:
        moments = mixture[2][likeliest(mixture, work)]
        for field in work[0][:size]:
            bands[field].expected = moments[field].mean
            bands[field].share = (bounded(record[field]) - moments[field].mean) ** 2 / moments[field].variance
    if row.learn:
        learn_mixture(mixture, record, size, plan.discount, _ALPHA, 0.0, work)
    return size, loss - floor, floor


@helper
def _store_loss(key: Struct, steps: Array, row: Struct, size: int, form: int, excess: float, floor: float) -> None:
    """Keep the first stage's loss. Floors of one `form` are comparable; it is 0 for an incomplete record."""
    if form:
        if form == key.form:
            key.level += floor - key.floor
        key.floor, key.form = floor, form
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
    update_sdar(model, value, plan.order, plan.discount, least, row.learn)
    return size, excess, floor


@helper
def _score_change(key: Struct, steps: Array, scores: Array, row: Struct, finding: Struct, plan: _Plan) -> None:
    raw, excess = _means(scores, key.scores, plan.second_smoothing)
    evidence = math.sqrt(max(2 * excess, 0.0))
    knee = _SDAR_KNEE if plan.second_sdar else _MIXTURE_KNEE
    if evidence > knee:  # one odd record is weaker evidence of a change than several
        evidence = steepen(evidence, knee * (1 + _SINGLE_RECORD_MARGIN * _largest_share(steps, key.losses, plan) ** 2))
    set_score(key.calibration, row, finding, raw, evidence)
    # A change raises dozens of scores, and learning them would hide the next. So learning pauses, but never for good.
    if finding.score > _PAUSE_SCORE and key.scores > key.resume + _PAUSE:
        key.resume = key.scores + _PAUSE
    if row.learn and key.scores >= key.resume:
        learn_raw(key.calibration, evidence, _RESOLUTION + _EARLY_RESOLUTION / key.count)


@helper
def _means(ring: Array, written: int, count: int) -> tuple[float, float]:
    loss = excess = 0.0
    for age in range(count):
        entry = ring[(written - 1 - age) & (len(ring) - 1)]
        loss += entry.loss
        excess += entry.excess
    return loss / count, excess / count


@helper
def _largest_share(steps: Array, written: int, plan: _Plan) -> float:
    """How much of the raised loss behind the present score comes from one record."""
    largest, total = 0.0, 1e-9
    for age in range(plan.smoothing + plan.second_smoothing - 1):
        excess = max(steps[(written - 1 - age) & (len(steps) - 1)].excess, 0.0)
        largest, total = max(largest, excess), total + excess
    return largest / total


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
