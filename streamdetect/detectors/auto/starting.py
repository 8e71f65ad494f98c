"""A field's warm-up, and its first model."""

from streamdetect.arrays import Struct
from streamdetect.detectors.auto.baseline import start_baseline
from streamdetect.detectors.auto.blend import fit_blend, learn_blend, within
from streamdetect.detectors.auto.breaks import WINDOW
from streamdetect.detectors.auto.changes import clear_changes
from streamdetect.detectors.auto.channels import RAW, fit_channels, learn_channels, read, restart_running
from streamdetect.detectors.auto.counter import is_counter
from streamdetect.detectors.auto.envelope import (
    MEAN_TO_SIGMA,
    clear_envelope,
    fit_peaks,
    fit_spreads,
    learn_readings,
    note_highs,
)
from streamdetect.detectors.auto.fitting import rounding
from streamdetect.detectors.auto.scales import add_value, clear_intake, recent_values
from streamdetect.kernels import helper

WARM_UP = WINDOW + 1
_LEAST_SEGMENT = 16


@helper
def settle_kind(field: Struct, key: Struct, search: Struct) -> None:
    """Change between values and rates if need be. Rates can be had from the recent values; values begin anew."""
    counter, flatness, values = field.counter, field.flatness, search.values
    if is_counter(counter) == counter.active:
        return
    counter.active, counter.unit = not counter.active, key.clock.pace
    recent_values(field.intake, field.rings, WINDOW, search)
    clear_intake(field.intake)
    clear_changes(field.changes)
    field.ready, field.unreported, field.hold, field.age = False, False, 0, 0.0
    flatness.moves = flatness.repeats = flatness.run = 0
    field.baseline.day.blend.cross = field.baseline.week.blend.cross = field.outlook.season = field.outlook.tilt = 0.0
    if counter.active:
        for index in range(WARM_UP):
            later = min(max(index, 1), WINDOW - 1)
            field.value = max(values[later] - values[later - 1], 0.0)
            add_value(field.intake, field.rings, field.value, 0, field.least)
        field.age, field.changes.since = WARM_UP, WARM_UP


@helper
def start(field: Struct, search: Struct) -> None:
    """Model the values since the last change, or all of them. A fit must follow."""
    envelope, state, segment = field.envelope, field.channels, field.intake.count - field.changes.since
    length = min(max(segment, _LEAST_SEGMENT), WINDOW) if segment > 0 else WINDOW
    level = recent_values(field.intake, field.rings, length, search)
    errors, ordered = search.values, search.sums
    # The two most extreme values on each side may be spikes.
    reach = 2 * max(ordered[length - 3] - level, level - ordered[2])
    mean = size = 0.0
    for index in range(length):
        errors[index] = within(errors[index] - level, reach)
        mean += errors[index] / length
    state.carry.cross = state.carry.square = 0.0
    for index in range(length):
        errors[index] -= mean
        size += abs(errors[index]) / length
        learn_blend(state.carry, errors[max(index - 1, 0)], errors[index], 1.0 * (index > 0))
    start_baseline(field.baseline, field.outlook, level + mean, size, float(length))
    field.ready, field.age, field.calm, field.scale = True, length, 1000, size
    field.least, field.learnt, field.sizes = rounding(field), 0, 0.0
    fit_blend(state.carry, 0.1 * size + field.least, 0.0)
    clear_envelope(envelope)
    restart_running(state)
    state.odd_size, state.per_jump = size, 1 / (MEAN_TO_SIGMA * size + field.least)
    state.last = state.before = errors[0]
    for index in range(length):
        read(state, envelope, errors[index], 0.0)
        state.readings[RAW] = errors[index]
        note_highs(envelope, state.readings)
        learn_readings(envelope, state.readings, False)
        learn_channels(state, envelope, errors[index], 0.0)
        state.last = state.before = errors[index]
    fit_spreads(envelope, field.age, field.age)
    fit_channels(state, envelope, field.least, field.age, field.age)
    fit_peaks(envelope, 0.0)
