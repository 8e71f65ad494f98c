"""The kernel: each record's fields, then the record as a whole, then one score and verdict."""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.auto.breaks import SCRATCH_ROWS, WINDOW
from streamdetect.detectors.auto.channels import RELATED
from streamdetect.detectors.auto.clock import CLOCK, tick
from streamdetect.detectors.auto.field import judge_field
from streamdetect.detectors.auto.joint import JOINT, LEAST_SAMPLE, SAMPLE, distance, nearest_place, remember
from streamdetect.detectors.auto.relation import fit_relation, implied
from streamdetect.detectors.auto.stuck import overrun
from streamdetect.detectors.auto.watch import DOWN, UP, WATCH, fit_watch, observe, open_watch
from streamdetect.detectors.base import ALARM, CHANGE, LASTING, OUTLIER, STUCK
from streamdetect.detectors.calibration import CALIBRATION, learn_raw, raw_at, score_of
from streamdetect.detectors.verdict import abstain
from streamdetect.kernels import helper, kernel

_BASE = 0.3  # the score of an anchor, with one field
_PER_DECADE = 2.0  # how much lower it is with ten times the fields
_JOINT_BASE = 1.3
_RESOLUTION = 0.5
_CALIBRATED_FROM = 2000.0
_CHANGE_SCORE = 5.0
_READABLE = 10.0
_JOINT_MEMORY = 1000.0
_FIT_EVERY = 32
_RELATE_EVERY = 64

KEY = struct(
    clock=CLOCK,
    calibration=CALIBRATION,
    joint=JOINT,
    far=WATCH,  # the joint distance, less its mean
    usual_distance=np.float64,
    distances=np.int64,  # how many have been learnt
    turns=np.int64,  # relations fitted
    width=np.int64,  # warm fields
    base=np.float64,
    limit=np.float64,  # the raw value above which the current record is an anomaly
)


@kernel
def run(rows: Array, values: Floats, findings: Array, bands: Array, keys: Array, all_fields: Array) -> None:
    scratch = np.empty((SCRATCH_ROWS, WINDOW))
    distances = np.empty(SAMPLE + SAMPLE // 4, np.float32)
    _run(rows, values, findings, bands, keys, all_fields, scratch, distances)


@helper
def _run(
    rows: Array,
    values: Floats,
    findings: Array,
    all_bands: Array,
    keys: Array,
    all_fields: Array,
    scratch: Floats,
    distances: Array,
) -> None:
    for position in range(len(rows)):
        row, finding, bands = rows[position], findings[position], all_bands[position]
        key, fields = keys[row.slot], all_fields[row.slot]
        abstain(row, finding, bands)
        tick(key.clock, row)
        key.limit = _raw_limit(key, row.threshold)
        if key.width == 0:
            key.base = _BASE
        raw = -math.inf
        judged = width = 0
        outside = changed = present = False
        for index in range(len(fields)):
            field = fields[index]
            field.judged = field.outside = field.changed = False
            if not math.isnan(values[position, index]):
                present = True
                judge_field(field, key, row, values[position, index], bands[index], scratch)
            width += field.ready
            judged += field.judged
            outside |= field.outside
            changed |= field.changed
            if field.judged:
                raw = max(raw, field.score)
        warm = key.width > 0
        if width > key.width:
            key.width, key.base = width, _BASE - _PER_DECADE * math.log10(width)
            for index in range(len(fields)):
                if fields[index].ready:
                    fields[index].limited = math.nan
        far = -math.inf
        if judged > 1:
            raw = max(raw, _relate(key, row, fields, values[position], bands))
            far = _judge_jointly(key, row, fields, distances)
            raw = max(raw, far)
        if judged:
            finding.raw, finding.score = raw, _score(key, raw)
            if row.learn:
                learn_raw(key.calibration, raw, _RESOLUTION)
        elif warm and present:
            finding.raw = finding.score = 0.0
        if outside or changed or raw > key.limit:
            finding.anomaly = True
            finding.kind = OUTLIER if outside or judged > 1 else LASTING
            _blame(key, row, fields, far, distances, finding, bands)
        if judged > 1 and row.learn:
            _learn_jointly(key, fields, distances)


@helper
def _is_calibrated(key: Struct) -> bool:
    return bool(key.calibration.count >= _CALIBRATED_FROM)


@helper
def _score(key: Struct, raw: float) -> float:
    """The raw value is cautious, so below the alarm level the key's own history may raise it."""
    if raw >= ALARM:
        return raw if raw <= _READABLE else _READABLE * (1 + math.log(raw / _READABLE))
    score = raw if raw > 1 else 1 / (2 - raw)
    if _is_calibrated(key):
        score = max(raw, min(score_of(key.calibration, raw), _highest_score(raw)))
    return score


@helper
def _highest_score(raw: float) -> float:
    return ALARM - (ALARM - raw) / 3


@helper
def _raw_limit(key: Struct, threshold: float) -> float:
    if threshold >= ALARM or not _is_calibrated(key):
        return threshold
    return min(threshold, max(raw_at(key.calibration, threshold), ALARM - 3 * (ALARM - threshold)))


@helper
def _relate(key: Struct, row: Struct, fields: Array, values: Floats, bands: Array) -> float:
    """Compare each field with what its partners imply. Returns the highest score."""
    highest = -math.inf
    for index in range(len(fields)):
        field = fields[index]
        relation = field.relation
        if relation.size == 0 or not field.judged:
            continue
        z = implied(relation, fields)
        if math.isnan(z):
            continue
        watch = field.channels.watches[RELATED]
        score = observe(watch, (field.column.z - z) / relation.noise, key.base, row.learn and field.hold == 0)
        if score > key.limit and not field.outside and not field.changed:
            unit, band = field.gain * max(field.column.scale, 0.25 * field.spread), bands[index]
            band.expected = field.origin + unit * z
            band.low = band.expected - unit * relation.noise * watch.limit[DOWN]
            band.high = band.expected + unit * relation.noise * watch.limit[UP]
        field.score = max(field.score, score)
        highest = max(highest, score)
    return highest


@helper
def _judge_jointly(key: Struct, row: Struct, fields: Array, distances: Array) -> float:
    if key.joint.stored < LEAST_SAMPLE:
        return -math.inf
    far = distance(key.joint, fields, distances)
    if key.distances == 0:
        open_watch(key.far)
        key.usual_distance = min(far, 2.0)
    excess = far - key.usual_distance
    score = observe(key.far, excess, _JOINT_BASE, row.learn)
    if row.learn:
        key.distances += 1
        key.usual_distance += min(excess, key.far.alarm[UP], 8.0) / min(key.distances, _JOINT_MEMORY)
    if key.far.per_anchor == 0:
        return -math.inf
    return score if excess > 0 else _JOINT_BASE + 2 * (excess * key.far.per_anchor - 1)


@helper
def _learn_jointly(key: Struct, fields: Array, scratch: Array) -> None:
    joint = key.joint
    remember(joint, fields)
    if key.distances and key.distances % _FIT_EVERY == 0:
        doubt, calm = 1.0, True
        for index in range(len(fields)):
            if fields[index].ready:
                doubt = max(doubt, fields[index].channels.doubt)
                calm &= fields[index].hold == 0
        fit_watch(key.far, 0.05, doubt, calm and key.distances % 128 == 0)
    if joint.stored >= SAMPLE and joint.count % (2 if key.turns < key.width else _RELATE_EVERY) == 0:
        turn = key.turns % key.width
        key.turns += 1
        for index in range(len(fields)):
            turn -= fields[index].ready
            if turn < 0:
                fit_relation(index, fields, scratch)
                break


@helper
def _blame(
    key: Struct, row: Struct, fields: Array, far: float, distances: Array, finding: Struct, bands: Array
) -> None:
    """Name the kind of an anomaly, and share it out among the fields."""
    for index in range(len(fields)):
        field = fields[index]
        if field.changed:
            finding.start = min(finding.start, field.start)
            finding.kind = CHANGE
            bands[index].share = 1 + math.log(field.changes.strength)
            if not math.isnan(finding.score):
                finding.score = max(finding.score, max(ALARM, row.threshold) + _CHANGE_SCORE * bands[index].share)
    if finding.kind == CHANGE:
        return
    for index in range(len(fields)):
        if fields[index].judged and overrun(fields[index].flatness) >= 1:
            finding.start = min(finding.start, fields[index].flatness.start)
            finding.kind, bands[index].share = STUCK, 1.0
    if finding.kind == STUCK:
        return
    nearest, squares = nearest_place(distances) if far > key.limit else -1, 0.0
    for index in range(len(fields)):
        if nearest >= 0 and fields[index].judged:
            squares += (fields[index].column.z - fields[index].column.sample[nearest]) ** 2
    for index in range(len(fields)):
        field = fields[index]
        if field.judged:
            bands[index].share = max(field.score - key.limit + 1, 0.0)
            if squares > 0:
                bands[index].share += (
                    (far - key.limit + 1) * (field.column.z - field.column.sample[nearest]) ** 2 / squares
                )
