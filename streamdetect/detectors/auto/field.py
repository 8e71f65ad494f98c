"""One field of one key, from its first value on: warm-up, judgement, learning, and the acceptance of a change."""

import math

import numpy as np

from streamdetect.arrays import Floats, Struct, struct
from streamdetect.detectors.auto.baseline import (
    BASELINE,
    expect,
    fit_baseline,
    learn_baseline,
    move_baseline,
    start_baseline,
)
from streamdetect.detectors.auto.blend import within
from streamdetect.detectors.auto.breaks import WINDOW
from streamdetect.detectors.auto.changes import CHANGES, add_value, recent_median, search, start_of
from streamdetect.detectors.auto.channels import (
    CHANNELS,
    JUMP,
    POINT,
    RELATED,
    WATCHES,
    compare,
    fit_channels,
    restart_running,
    start_channels,
)
from streamdetect.detectors.auto.counter import COUNTER, follow_counter, is_counter, rate_of
from streamdetect.detectors.auto.joint import COLUMN, set_error
from streamdetect.detectors.auto.relation import RELATION
from streamdetect.detectors.auto.stuck import FLATNESS, follow_flatness, is_suspect, overrun
from streamdetect.detectors.auto.watch import DOWN, MEAN_TO_SIGMA, UP, clip, forget_event, rescale, set_limits
from streamdetect.detectors.base import ALARM
from streamdetect.kernels import helper

WARM_UP = WINDOW
_LARGEST = 1e140  # its square, summed, is still finite
_ROUNDING = 1e-12
_SMALLEST = 1e-140
_FIT_EVERY = 32.0
_PEAKS_WAIT = 100.0
_PEAKS_WAIT_LONGEST = 300.0
_CALM = 8.0
_HOLD = 48.0  # records between reporting a change and accepting it
_YOUNG = 256.0
_RETURNED = 0.3

FIELD = struct(
    ready=np.bool_,  # warm
    # Of the current record.
    judged=np.bool_,
    outside=np.bool_,  # its band
    changed=np.bool_,  # a change is to be reported
    score=np.float64,
    origin=np.float64,  # an error e stands for the value origin + gain * e
    gain=np.float64,
    # Of a change that has been found.
    start=np.int64,
    step=np.float64,  # new less old; 0 for a change of variance
    old=np.float64,
    unreported=np.bool_,
    hold=np.int32,  # records to learn before it is accepted
    lessons=np.int32,  # values learnt in warm-up
    unfitted=np.int32,  # values learnt since the last fit
    waiting=np.int32,  # and since peaks were last taken in
    calm=np.int32,  # values since the last one outside its band
    limited=np.float64,  # the score that the watches' limits are set for
    spread=np.float64,
    mean=np.float64,  # of the warm-up, as is `squares`
    squares=np.float64,
    counter=COUNTER,
    flatness=FLATNESS,
    channels=CHANNELS,
    relation=RELATION,
    baseline=BASELINE,
    changes=CHANGES,
    column=COLUMN,
)


@helper
def judge_field(field: Struct, key: Struct, row: Struct, given: float, band: Struct, scratch: Floats) -> None:
    """Score a value that is present, fill in its band, and learn it."""
    counter, changes, flatness = field.counter, field.changes, field.flatness
    value = given = within(given, _LARGEST)
    least = _ROUNDING * abs(given) + _SMALLEST
    origin, gain = 0.0, 1.0
    if counter.active:
        value = within(rate_of(counter, row, given), _LARGEST)
        origin, gain = counter.last, counter.span
    follow_counter(counter, row, given)
    if math.isnan(value):
        return
    follow_flatness(flatness, row, value)
    suspect = is_suspect(flatness)
    learn = row.learn and not suspect
    season = 0.0
    if field.ready:
        _compare(field, key, value, learn, suspect)
        season, channels = field.baseline.season, field.channels
        field.origin, field.gain = origin + gain * field.baseline.expected, gain * field.baseline.noisiness
        band.expected = field.origin + field.gain * channels.forecast
        band.low, band.high = field.origin + field.gain * channels.low, field.origin + field.gain * channels.high
        field.outside = not band.low <= given <= band.high
        field.calm = 0 if field.outside else min(field.calm + 1, 1000)
        if suspect and overrun(flatness) >= 1:
            field.score = max(field.score, max(ALARM, key.limit) + 2 + math.log(overrun(flatness)))
    if suspect:
        return

    add_value(changes, value - season, row.seq, least)
    eager = changes.count < _YOUNG or field.calm < 2 * _CALM
    if search(changes, max(field.spread, least), eager, learn, scratch):
        _note_change(field, row)
    # Rules on direction look at the record that reports a change, so it must lie on the change's side.
    if field.unreported and (value - season - field.old) * field.step >= 0:
        field.changed, field.unreported = True, False
        expected = origin + gain * (field.old + season)
        if field.ready and field.step:
            point = field.channels.watches[POINT]
            band.low, band.high = expected - field.gain * point.limit[DOWN], expected + field.gain * point.limit[UP]
        if field.step or not field.ready:
            band.expected = expected
    if learn:
        _learn(field, key, value, least, scratch)


@helper
def _compare(field: Struct, key: Struct, value: float, learn: bool, suspect: bool) -> None:
    baseline, channels = field.baseline, field.channels
    if field.limited != key.limit:
        field.limited = key.limit
        for index in range(WATCHES):
            set_limits(channels.watches[index], key.limit, key.base)
    point = channels.watches[POINT]
    reach = max(point.alarm[UP], point.alarm[DOWN])
    expect(baseline, key.clock, reach * (1000 if field.hold else 1))
    error = (value - baseline.expected) / baseline.noisiness
    steady = learn and field.hold == 0
    field.judged, field.score = True, compare(channels, error, key.base, steady, not suspect)
    if key.width > 1:
        set_error(field.column, error, field.spread, channels.count, steady)
    if learn:
        learn_baseline(baseline, key.clock, value, clip(point, error) * baseline.noisiness, reach, not steady)


@helper
def _note_change(field: Struct, row: Struct) -> None:
    changes = field.changes
    step = 0.0 if changes.of_variance else changes.found.new - changes.found.old
    if field.hold and step * field.step < 0 and abs(changes.found.new - field.old) < _RETURNED * abs(field.step):
        # It was an excursion, which has been reported and is over.
        field.hold, field.unreported = 0, False
        restart_running(field.channels)
        return
    field.start, field.step, field.unreported = start_of(changes, row.seq), step, True
    field.old = changes.last if changes.of_variance else changes.found.old
    field.hold = int(_HOLD) if field.ready else 0


@helper
def _learn(field: Struct, key: Struct, value: float, least: float, scratch: Floats) -> None:
    counter, channels = field.counter, field.channels
    if not field.ready:
        field.lessons += 1
        step = value - field.mean
        field.mean += step / field.lessons
        field.squares += step * (value - field.mean)
        field.spread = math.sqrt(field.squares / field.lessons)
        if field.lessons < WARM_UP:
            return
    if is_counter(counter) != counter.active:
        counter.active, counter.unit = not counter.active, key.clock.pace
        _begin_again(field, scratch)
        if not counter.active:
            return
    if not field.ready:
        _start(field, key, least, scratch)
        return
    field.unfitted += 1
    if field.hold:
        field.hold -= 1
        if field.hold == 0:
            _accept(field, key, scratch)
            field.unfitted = int(_FIT_EVERY)
    if field.unfitted >= min(_FIT_EVERY, channels.count / 8):
        field.waiting += field.unfitted
        due = field.waiting >= min(_PEAKS_WAIT, channels.count / 8)
        settled = field.hold == 0 and ((due and field.calm >= _CALM) or field.waiting >= _PEAKS_WAIT_LONGEST)
        least = min(least, _ROUNDING * abs(field.baseline.level) + _SMALLEST) if not counter.active else least
        fit_channels(channels, least, settled, field.unfitted)
        field.spread = max(channels.watches[POINT].spread, least)
        fit_baseline(field.baseline, key.clock, field.spread, field.unfitted)
        field.unfitted, field.waiting, field.limited = 0, 0 if settled else field.waiting, math.nan


@helper
def _begin_again(field: Struct, scratch: Floats) -> None:
    """Switch between values and rates. Rates can be had from the recent values; values must be collected anew."""
    changes, flatness = field.changes, field.flatness
    recent_median(changes, WINDOW, scratch)
    field.ready, field.unreported, field.hold, field.lessons, field.mean, field.squares = False, False, 0, 0, 0.0, 0.0
    flatness.moves = flatness.repeats = flatness.run = 0
    changes.count = changes.since = 0
    changes.jitter = 0.0
    changes.sums[:] = changes.rough_sums[:] = 0.0
    for habit in changes.habits:
        habit.gain = habit.weight = 0.0
    field.baseline.day.blend.cross = field.baseline.week.blend.cross = 0.0
    if field.counter.active:
        values = scratch[0]
        for index in range(WINDOW):
            later = max(index, 1)
            add_value(changes, max(values[later] - values[later - 1], 0.0), 0, _SMALLEST)
        changes.since = changes.count


@helper
def _start(field: Struct, key: Struct, least: float, scratch: Floats) -> None:
    changes = field.changes
    segment = changes.count - changes.since
    length = min(max(segment, 16), WINDOW) if segment else WINDOW
    level = recent_median(changes, length, scratch)
    errors, ordered = scratch[0], scratch[1]
    # The two most extreme values on each side may be spikes.
    reach = 2 * max(ordered[length - 3] - level, level - ordered[2])
    total = 0.0
    for index in range(length):
        errors[index] = within(errors[index] - level, reach)
        total += errors[index]
    for index in range(length):
        errors[index] -= total / length
    channels = field.channels
    least = least if field.counter.active else _ROUNDING * abs(level) + _SMALLEST
    start_channels(channels, errors, length, least, key.base)
    start_baseline(field.baseline, level + total / length, channels.odd_size, length)
    field.ready, field.limited, field.calm = True, math.nan, 1000
    field.spread = max(channels.watches[POINT].spread, least)
    field.column.scale = field.spread / MEAN_TO_SIGMA


@helper
def _accept(field: Struct, key: Struct, scratch: Floats) -> None:
    """Make the records since a change the new normal."""
    changes, channels = field.changes, field.channels
    length = int(min(_HOLD, WINDOW))
    level = recent_median(changes, length, scratch)
    values, ordered = scratch[0], scratch[1]
    total = jitter = 0.0
    previous = level
    for index in range(length):
        value = min(max(values[index], ordered[1]), ordered[length - 2])
        total += value
        jitter += abs(value - previous)
        previous = value
    if changes.scale < 2:
        if field.step:
            move_baseline(field.baseline, key.clock, total / length, length)
        jump = channels.watches[JUMP]
        usual = max(jump.spread * math.sqrt(2 / (1 + channels.carry.weight)), 0.1 * field.spread) / MEAN_TO_SIGMA
        factor = jitter / length / usual
        if factor > 1.3 or (changes.of_variance and factor > 0):
            for index in range(RELATED):
                rescale(channels.watches[index], factor)
            channels.odd_size *= factor
            field.column.scale *= factor
    channels.last = channels.clean = 0.0
    restart_running(channels)
    for index in range(WATCHES):
        forget_event(channels.watches[index])
