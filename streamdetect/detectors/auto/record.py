"""The kernel: each record's fields, then the record as a whole, then one score and verdict."""

import math

from streamdetect.arrays import Array, Floats, Struct
from streamdetect.detectors.auto.ahead import AHEAD, fetch_ahead
from streamdetect.detectors.auto.bulk import bulk_limit, bulk_score, learn_bulk
from streamdetect.detectors.auto.clock import tick
from streamdetect.detectors.auto.field import follow, judge, prepare
from streamdetect.detectors.auto.joint import SAMPLE, distance, remember
from streamdetect.detectors.auto.relation import fit_relation
from streamdetect.detectors.auto.stuck import overrun
from streamdetect.detectors.base import ALARM, CALMER, CHANGE, LASTING, NOISIER, OUTLIER, STUCK
from streamdetect.detectors.calibration import forget_raws, readable
from streamdetect.detectors.verdict import abstain
from streamdetect.kernels import helper, kernel

_CHANGE_SCORE = 2.0  # above ALARM, for a change with just enough evidence
_CHANGE_SLOPE = 3.0
_RELATE_EVERY = 128
_ANOMALOUS = 4.0
_CROWD = 3.0  # among many fields one is always a little high, so below an anomaly their scores count for less


@kernel
def run(rows: Array, values: Floats, findings: Array, bands: Array, keys: Array, fields: Array, scratch: Array) -> None:
    _run(rows, values, findings, bands, keys, fields, scratch[0])


@helper
def _run(
    rows: Array, values: Floats, findings: Array, all_bands: Array, keys: Array, all_fields: Array, scratch: Struct
) -> None:
    for position in range(len(rows)):
        row, finding, bands = rows[position], findings[position], all_bands[position]
        key, fields = keys[row.slot], all_fields[row.slot]
        if position + AHEAD < len(rows) and rows[position + AHEAD].slot != row.slot:
            fetch_ahead(keys, all_fields, rows[position + AHEAD].slot, rows[position + 1].slot)
        abstain(row, finding, bands)
        tick(key.clock, row)
        width = judged = 0
        given, size = False, 0.0
        for index in range(len(fields)):
            field, value = fields[index], values[position, index]
            field.present = field.judged = field.outside = field.changed = False
            if not math.isnan(value):
                given = True
                prepare(field, key, row, value)
            width += field.ready
            judged += field.judged
        if width > key.width:
            if key.width == 1:
                forget_raws(key.calibration)  # the statistic is another from now on
            key.width = width
        if key.width == 1:
            key.bulk_limit = bulk_limit(key.calibration, row.threshold)

        score, outside, changed = 0.0, False, False
        for index in range(len(fields)):
            field = fields[index]
            if field.judged:
                judge(field, fields, key, row, bands[index])
                score, size, outside = max(score, field.score), abs(field.z), outside | field.outside
        if judged:
            finding.raw = size if key.width == 1 else distance(key.joint, fields, scratch.distances) / key.width
            if key.width > 1 and score < _ANOMALOUS:
                score -= _CROWD * (_ANOMALOUS - score)
            finding.score = max(readable(score), bulk_score(key.calibration, finding.raw))
            if row.learn:
                _learn(key, fields, finding.raw, scratch)
        elif given and key.width:
            finding.raw = finding.score = 0.0

        for index in range(len(fields)):
            field = fields[index]
            if field.present and not field.aside:
                follow(field, key, row, bands[index], scratch)
                changed |= field.changed
        if outside or changed or finding.score > row.threshold:
            finding.anomaly, finding.kind = True, OUTLIER if outside or key.width > 1 else LASTING
            _blame(row, fields, finding, bands)


@helper
def _learn(key: Struct, fields: Array, raw: float, scratch: Struct) -> None:
    learn_bulk(key.calibration, raw)
    if key.width == 1:
        return
    joint = key.joint
    remember(joint, fields)
    if joint.stored >= SAMPLE and joint.count & (1 if joint.turns < key.width else _RELATE_EVERY - 1) == 0:
        turn = joint.turns % key.width
        joint.turns += 1
        for index in range(len(fields)):
            turn -= fields[index].ready
            if turn < 0:
                fit_relation(index, fields, scratch.distances)
                break


@helper
def _blame(row: Struct, fields: Array, finding: Struct, bands: Array) -> None:
    """Name the kind of an anomaly, and share it out among the fields."""
    changed = False
    for index in range(len(fields)):
        field = fields[index]
        if field.changed:
            finding.start = min(finding.start, field.start)
            variance = NOISIER if field.new > field.old else CALMER
            changed, finding.kind = True, CHANGE if field.step or (changed and finding.kind == CHANGE) else variance
            bands[index].share = 1 + math.log(field.changes.strength)
            if not math.isnan(finding.score):
                score = max(ALARM, row.threshold) + _CHANGE_SCORE + _CHANGE_SLOPE * math.log(field.changes.strength)
                finding.score = max(finding.score, readable(score))
    if changed:
        return
    objects = False
    for index in range(len(fields)):
        field = fields[index]
        objects |= field.judged and field.score > row.threshold
        if field.judged and overrun(field.flatness) >= 1:
            finding.start = min(finding.start, field.flatness.start)
            finding.kind, bands[index].share = STUCK, 1.0
    if finding.kind == STUCK:
        return
    for index in range(len(fields)):
        field = fields[index]
        if field.judged:
            bands[index].share = max(field.score - row.threshold + 1, 0.0) if objects else field.z**2 + 1e-9
