"""One value of one field: what was expected of it, how it scores, and what is learnt from it."""

import math

from streamdetect.arrays import Array, Struct
from streamdetect.detectors.auto.baseline import learn_outlook
from streamdetect.detectors.auto.blend import learn_blend, within
from streamdetect.detectors.auto.changes import find_change
from streamdetect.detectors.auto.channels import JUMP, LONG, ODD, POINT, RAW, RELATED, SHORT, learn_channels, read
from streamdetect.detectors.auto.counter import follow_counter, is_gauge, rate_of
from streamdetect.detectors.auto.envelope import CHANNELS, is_notable, learn_readings, note_highs, score_at, size_at
from streamdetect.detectors.auto.fitting import fit, next_step, note_change, rounding
from streamdetect.detectors.auto.relation import unexplained
from streamdetect.detectors.auto.scales import add_value
from streamdetect.detectors.auto.shape import analogue, follow_shape
from streamdetect.detectors.auto.starting import WARM_UP, settle_kind, start
from streamdetect.detectors.auto.stuck import follow_flatness, is_given_up, is_lively, is_suspect, overrun
from streamdetect.detectors.auto.temper import FROZEN_AFTER
from streamdetect.detectors.base import ALARM
from streamdetect.kernels import helper

_POINT_UP, _POINT_DOWN, _JUMP_UP, _JUMP_DOWN = range(4)  # in a field's `limits`
_LARGEST = 1e36  # so that single precision serves where it saves room
_FLAT_SCORES = 2.0  # a field that is mostly flat has shown too few values to vouch for more than this beyond ALARM
_SCALE_CLIP = 4.0
_FAR_OUT = 3.0  # scales; from further out, a return to the baseline is no jump
# Counts of records.
_RETURN_WITHIN = 8  # after a jump, the field may as well come back as stay
_GAP = 16
_STIRRED = 32
YOUNG = 1024


@helper
def prepare(field: Struct, key: Struct, row: Struct, given: float) -> None:
    """Work out the error, which other fields may need before this one is judged."""
    value = within(given, _LARGEST)
    counter, origin, gain = field.counter, 0.0, 1.0
    if not is_gauge(counter):
        total = value
        if counter.active:
            origin, value = counter.last, within(rate_of(counter, row, total), _LARGEST)
            gain = counter.span
        follow_counter(counter, row, total)
        if math.isnan(value):
            return
    if not row.quiet:
        follow_flatness(field.flatness, row, value)
        if is_given_up(field.flatness, key.width):
            return
    field.present, field.value, field.aside = True, value, row.quiet or is_suspect(field.flatness)
    field.origin, field.gain = origin, gain
    if field.ready:
        outlook, limits = field.outlook, field.limits
        if outlook.quarter != key.clock.quarter:
            next_step(field, key)
        if field.threshold != row.threshold:
            field.threshold = row.threshold
            for index in range(len(limits)):
                side = (POINT if index < _JUMP_UP else JUMP) + CHANNELS * (index & 1)
                limits[index] = size_at(field.envelope, side, row.threshold)
        expected = outlook.expected + outlook.tilt * key.clock.in_quarter
        field.judged, field.error = True, (value - expected) / outlook.noisiness
        field.origin, field.gain = origin + gain * expected, gain * outlook.noisiness
        field.z = field.error * field.per_scale
        field.is_guide = -limits[_POINT_DOWN] <= field.error <= limits[_POINT_UP]


@helper
def judge(field: Struct, fields: Array, key: Struct, row: Struct, band: Struct) -> None:
    """Score the value, fill in its band, and learn it."""
    state, envelope, outlook, limits, error = field.channels, field.envelope, field.outlook, field.limits, field.error
    low, high = -limits[_POINT_DOWN], limits[_POINT_UP]
    if key.width == 1:
        bulk = key.bulk_limit / field.per_scale
        low, high = max(low, -bulk), min(high, bulk)
    if field.aside:
        _set_band(field, band, 0.0, low, high)
        field.score = _bounded(field, score_at(envelope, POINT + CHANNELS * (error < 0), abs(error)))
        if overrun(field.flatness) >= 1:
            field.score = max(field.score, max(ALARM, row.threshold) + 2 + math.log(overrun(field.flatness)))
        return

    if key.clock.after_gap or row.count - field.count > _GAP:
        state.last, state.before, field.jumped = error, error, 0  # too much has happened for the last to be a guide
    field.count = row.count
    like = analogue(field.shape)
    shaped = field.likeness.weight * like
    believed = read(state, envelope, error, shaped)
    readings = state.readings
    readings[RAW] = field.value - outlook.mean
    readings[RELATED] = unexplained(field.relation, field.z, fields) if field.relation.size else 0.0
    near_low, near_high = max(low, state.lowest - limits[_JUMP_DOWN]), min(high, state.highest + limits[_JUMP_UP])
    if low <= error <= high and near_low <= near_high:
        _set_band(field, band, min(max(state.carry.weight * state.last, near_low), near_high), near_low, near_high)
    else:
        _set_band(field, band, 0.0, low, high)
    field.score, notable = 0.0, is_notable(envelope, readings)
    if notable:
        _score(field, row, band, shaped)

    abnormal = field.score > row.threshold
    if row.learn:
        learn_outlook(outlook, error * outlook.noisiness, believed * outlook.noisiness)
        note_highs(envelope, readings)
        if field.hold == 0:
            learn_readings(envelope, readings, notable)
            learn_channels(state, envelope, believed, shaped)
            learn_blend(field.likeness, like, believed, 1.0)
            field.sizes += min(abs(field.z), _SCALE_CLIP)
            field.learnt += 1
            field.excursions += abnormal and field.calm > 0
    field.calm = 0 if abnormal else min(field.calm + 1, 1000)
    state.last, state.before = error, 0.0 if abs(field.z) > _FAR_OUT else state.before if field.jumped else error
    field.jumped = max(field.jumped - 1, 0)
    follow_shape(field.shape, believed, abnormal)


@helper
def follow(field: Struct, key: Struct, row: Struct, band: Struct, scratch: Struct) -> None:
    """Look for a change, and fit the model when that is due."""
    intake, outlook, search = field.intake, field.outlook, scratch.search
    season = outlook.season + outlook.tilt * key.clock.in_quarter
    if not field.ready:
        field.least = rounding(field)
    add_value(intake, field.rings, field.value - season, row.seq, field.least)
    eager = intake.count < YOUNG or field.stirred > 0
    field.stirred = max(field.stirred - 1, 0)
    if intake.count & (1 if eager else 63) == 0:
        field.changes.lively = is_lively(field.flatness)
        if find_change(intake, field.rings, field.changes, search, field.least, eager, row.learn):
            note_change(field, row, search)
    # Rules on direction look at the record that reports a change, so it must lie on the change's side.
    if field.unreported and (field.value - season - field.old) * field.step >= 0:
        field.changed, field.unreported = True, False
        if field.step and not field.ready:
            band.expected = field.origin + field.gain * field.was
        elif field.step:
            old = (field.was - (outlook.expected - outlook.season)) / outlook.noisiness
            _set_band(field, band, old, old - field.limits[_POINT_DOWN], old + field.limits[_POINT_UP])

    field.unfitted, field.idle = field.unfitted + 1, 0 if row.learn else field.idle + 1
    accept = row.learn and field.hold == 1
    field.hold = max(field.hold - row.learn, 0)
    if field.ready and not (accept or field.unfitted >= field.due or field.idle == FROZEN_AFTER):
        return
    field.age += row.learn and not field.ready
    if row.learn and (field.ready or field.age >= WARM_UP):
        settle_kind(field, key, search)
    if not field.ready:
        if field.age < WARM_UP:
            return
        accept = False
        start(field, search)
    fit(field, key, accept, scratch)


@helper
def _set_band(field: Struct, band: Struct, forecast: float, low: float, high: float) -> None:
    band.expected = field.origin + field.gain * forecast
    band.low, band.high = field.origin + field.gain * low, field.origin + field.gain * high
    field.outside = not low <= field.error <= high


@helper
def _score(field: Struct, row: Struct, band: Struct, shaped: float) -> None:
    """Take the highest score of any channel. If only a slower one objects, narrow the band to what that one allows."""
    envelope, readings = field.envelope, field.channels.readings
    field.stirred = _STIRRED
    if abs(readings[JUMP]) > envelope.notable[JUMP + CHANNELS * (readings[JUMP] < 0)] / 2:
        field.jumped = _RETURN_WITHIN
    top, highest = 0, 0.0
    for channel in range(CHANNELS):
        score = score_at(envelope, channel + CHANNELS * (readings[channel] < 0), abs(readings[channel]))
        # A long mean lingers after its cause has gone, which the shorter one before it shows.
        if SHORT < channel <= LONG and readings[channel - 1] * readings[channel] < 0.5 * readings[channel] ** 2:
            score = min(score, 2.0)
        if score > highest:
            top, highest = channel, score
    field.score = _bounded(field, highest)
    if field.score <= row.threshold or field.outside:
        return
    above, below = size_at(envelope, top, row.threshold), size_at(envelope, CHANNELS + top, row.threshold)
    centre, unit = 0.0, 1.0
    if top == ODD:
        centre, above = shaped, above + field.channels.odd_size
        below = above
    elif top == RAW or top == RELATED:  # noqa: SIM109
        unit = 1 / field.outlook.noisiness if top == RAW else field.relation.noise / field.per_scale
        centre = field.error - unit * readings[top]
    _set_band(field, band, centre, centre - unit * below, centre + unit * above)


@helper
def _bounded(field: Struct, score: float) -> float:
    excess = score - max(ALARM, field.threshold)
    if excess <= 0 or is_lively(field.flatness):
        return score
    return float(score - excess + _FLAT_SCORES * excess / (excess + _FLAT_SCORES))
