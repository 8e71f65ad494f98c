"""What a field does now and then: fit its limits, and accept a change."""

import math

from streamdetect.arrays import Struct
from streamdetect.detectors.auto.baseline import begin_step, end_step, fit_baseline, move_baseline
from streamdetect.detectors.auto.blend import fit_blend
from streamdetect.detectors.auto.channels import JUMP, ODD, POINT, RELATED, fit_channels, restart_running
from streamdetect.detectors.auto.clock import records_in_a_day
from streamdetect.detectors.auto.envelope import (
    CHANNELS,
    MEAN_TO_SIGMA,
    begin_trial,
    end_trial,
    fit_peaks,
    fit_spreads,
    forget_event,
    rescale,
)
from streamdetect.detectors.auto.scales import BITS, first_seq, forget_step, memory_of, recent_values
from streamdetect.detectors.auto.temper import temper_limits
from streamdetect.kernels import helper

_ROUNDING = 1e-12
_SMALLEST = 1e-30
# Counts of records.
_FIT_EVERY = 128.0
_CALM = 8
_LONGEST_WAIT = 300.0
_HOLD = 32  # between reporting a change and accepting it
_RENEWED = 400.0  # the age of a model that has accepted a change
_TRIAL = 400.0
_EXCURSION_MEMORY = 2000.0
_SCALE_MEMORY = 1000.0
_SHAPE_MEMORY = 500.0
_POOL_MEMORY = 5000.0

_RETURNED = 0.3  # of a step
_CLEAN_STEP = 10.0  # spreads
_IMPROVED = 0.25  # in a forecast's weight
_LEAST_SCALE = 0.2  # spreads; on a field that is mostly flat, a scale that ignores the tail would vanish
_DRIFT = 1.3  # deviations
_WANDER = 650.0


@helper
def rounding(field: Struct) -> float:
    size = abs(field.outlook.expected if field.ready else field.value)
    return float(_ROUNDING * max(size, abs(field.counter.last) * field.counter.active) + _SMALLEST)


@helper
def next_step(field: Struct, key: Struct) -> None:
    reach = max(field.envelope.alarm[POINT], field.envelope.alarm[CHANNELS + POINT])
    end_step(field.baseline, field.outlook, key.clock, reach, field.hold > 0)
    begin_step(field.baseline, field.outlook, key.clock, reach * (1000 if field.hold else 1))


@helper
def note_change(field: Struct, row: Struct, search: Struct) -> None:
    changes = field.changes
    step = 0.0 if changes.of_variance else search.new - search.old
    if field.hold and step * field.step < 0 and abs(search.new - field.old) < _RETURNED * abs(field.step):
        # It was an excursion, which has been reported and is over.
        field.hold, field.unreported = 0, False
        restart_running(field.channels)
        return
    field.start = first_seq(field.rings, changes.scale, changes.since >> BITS[changes.scale], row.seq)
    field.step, field.old, field.was, field.new, field.unreported = step, search.old, search.was, search.new, True
    field.hold = _HOLD if field.ready else 0


@helper
def fit(field: Struct, key: Struct, accept: bool, scratch: Struct) -> None:
    """Take in the values since the last fit. With `accept`, those since a change become the new normal."""
    envelope, outlook, state, fresh = field.envelope, field.outlook, field.channels, float(field.learnt)
    field.unfitted = field.learnt = 0
    if fresh:
        field.age += fresh
        field.least = rounding(field)
        fit_spreads(envelope, fresh, field.age)
        spread = max(envelope.spread[POINT], field.least)
        fit_channels(state, envelope, field.least, fresh, field.age)
        fit_blend(field.likeness, spread, 1 - fresh / _SHAPE_MEMORY)
        fit_baseline(field.baseline, key.clock, spread, fresh)
        field.scale += (field.sizes / field.per_scale - fresh * field.scale) / min(field.age, _SCALE_MEMORY)
        field.sizes = 0.0
        field.excursions *= 1 - fresh / _EXCURSION_MEMORY
        _fit_peaks(field, key, fresh)
        # A frozen model will not follow the field, and one that wanders has shown little of its range.
        wander = _WANDER * (memory_of(field.intake) - 1) / max(field.intake.count, 1)
        field.drift = math.sqrt(field.intake.variance) * (_DRIFT + wander)
    if accept:
        _accept(field, scratch.search)

    # Two excursions may be chance.
    excursion_rate = field.excursions / min(field.age, _EXCURSION_MEMORY) * (field.excursions > 2.5)
    temper_limits(field, key, excursion_rate, scratch.temper)
    spread = max(envelope.spread[POINT], field.least)
    field.per_scale = 1 / (max(field.scale, _LEAST_SCALE * spread) + 0.2 * field.drift * (field.idle > 0))
    field.threshold, field.due = math.nan, int(min(_FIT_EVERY, field.age / 8))
    expected, noisiness = outlook.expected, outlook.noisiness
    next_step(field, key)
    if not accept:  # the baseline's own move is no jump
        state.last = (state.last * noisiness + expected - outlook.expected) / outlook.noisiness
        state.before = (state.before * noisiness + expected - outlook.expected) / outlook.noisiness


@helper
def _fit_peaks(field: Struct, key: Struct, fresh: float) -> None:
    """Peaks wait until the field is calm, so that an event does not become normal while it lasts."""
    envelope = field.envelope
    field.waiting += fresh
    if field.hold == 0 and (field.calm >= _CALM or field.waiting >= min(_LONGEST_WAIT, field.age / 4)):
        fit_peaks(envelope, field.waiting)
        if 0 < field.trial <= field.waiting:
            end_trial(envelope, POINT if field.season_on_trial else ODD, ODD)
            field.season_on_trial = False
        field.trial, field.waiting = max(field.trial - field.waiting, 0.0), 0.0
    kept = 1 - fresh / (_POOL_MEMORY * max(key.width, 1))
    key.unexplained = max(kept * key.unexplained, envelope.peak[RELATED], envelope.peak[CHANNELS + RELATED])

    season = field.baseline.day.blend.weight + field.baseline.week.blend.weight
    if season > field.best_season + _IMPROVED:
        field.best_season, field.season_on_trial = season, True
        field.changes.since = field.intake.count  # what was searched so far still has its season in it
    elif field.likeness.weight > field.best_shape + _IMPROVED and not field.season_on_trial:
        field.best_shape = field.likeness.weight
    else:
        return
    field.trial = max(_TRIAL, records_in_a_day(key.clock) * field.season_on_trial)
    begin_trial(envelope)


@helper
def _accept(field: Struct, search: Struct) -> None:
    envelope, changes = field.envelope, field.changes
    previous = recent_values(field.intake, field.rings, _HOLD, search)
    level = jitter = 0.0
    for index in range(_HOLD):
        value = min(max(search.values[index], search.sums[1]), search.sums[_HOLD - 2])
        level += value / _HOLD
        jitter += abs(value - previous) / _HOLD
        previous = value
    usual = max(envelope.spread[JUMP] * math.sqrt(2 / (1 + field.channels.carry.weight)), field.least) / MEAN_TO_SIGMA
    factor = jitter / usual
    if changes.of_variance:
        factor = max(factor, min(math.exp(field.new - field.old), 1.0), 0.1)
    else:
        level = level if changes.scale < 2 else field.new
        move_baseline(field.baseline, field.outlook, level)
        if abs(level - field.old) > abs(field.step) / 2:
            forget_event(envelope)
        factor = factor if factor > 1.3 else 1.0
        if abs(field.step) > _CLEAN_STEP * factor * envelope.spread[POINT]:
            forget_step(field.intake, level, factor * envelope.spread[POINT])
    for channel in range(RELATED):
        rescale(envelope, channel, factor)
    field.channels.odd_size *= factor
    field.scale *= factor
    field.age = min(field.age, _RENEWED)
    restart_running(field.channels)
