"""From anomalies, which are many, to incidents, which open once and resolve.

An anomaly opens an incident when its score clears a bar above the threshold, or when it lasts. The bar is higher for a
key whose records come fast, since it has more chances to be unlucky, and for one that has had many incidents lately.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.base import CHANGE, LASTING, NOISIER, OUTLIER, STUCK
from streamdetect.kernels import helper, kernel, prefetch
from streamdetect.pipeline.incidents.muting import matters
from streamdetect.records.batch import NO_TIME

NOTHING, OPENED, UPDATED, RESOLVED = range(4)

# A key's latest incident with one detector.
INCIDENT = struct(
    open=np.bool_,
    superseded=np.bool_,  # it has just been resolved by a change, which is to open the next
    kind=np.uint8,
    calm=np.int32,  # normal records since the last abnormal one
    run=np.int32,  # abnormal records since the last calm spell
    paced=np.int32,  # records in `pace`
    number=np.int64,  # the key's record count when it opened, which names it
    start=np.int64,  # seq of its estimated first record
    end=np.int64,  # seq of its last abnormal record
    run_start=np.int64,
    changed=np.int64,  # seq of the last record that reported a change
    score=np.float64,  # the highest so far
    habit=np.float64,  # incidents up to `number`, the older ones counting less
    newest=np.int64,  # time
    pace=np.float64,  # microseconds between records
)
# One field of an incident's record with the highest score.
PEAK = struct(value=np.float64, expected=np.float64, low=np.float64, high=np.float64, share=np.float64)

_CALM_TO_RESOLVE = 30.0
_ABOVE_THRESHOLD = 1.0
_LASTING_RUN = 50.0
_HABIT_MEMORY = 20000.0  # records
_FREE_INCIDENTS = 4.0
_PER_INCIDENT = 0.5
_PER_DECADE_OF_RATE = 1.5  # above one record a second
_FASTEST = 1000.0  # records a second
_PACE_MEMORY = 1024
_AHEAD = 32  # records


@kernel
def track(
    begin: int,
    rows: Array,
    values: Floats,
    findings: Array,
    bands: Array,
    field_rules: Array,
    incidents: Array,
    peaks: Array,
    tolerances: Array,
) -> tuple[int, int]:
    """Follow the records from `begin` to the first that changes an incident. Returns its index and the change.

    Call it again from the next index until it returns NOTHING: one record can resolve an incident and open another.
    Clears `anomaly` on the findings that the rules mute.
    """
    if begin and incidents[rows[begin - 1].slot].superseded:
        begin -= 1
    for index in range(begin, len(rows)):
        row, finding = rows[index], findings[index]
        incident = incidents[row.slot]
        prefetch(incidents, rows[min(index + _AHEAD, len(rows) - 1)].slot, 0, incidents.itemsize)
        if not incident.superseded:
            _keep_pace(incident, row)
        if finding.anomaly:
            finding.anomaly = not row.quiet and matters(
                finding, values[index], bands[index], field_rules[row.profile], tolerances[row.slot]
            )
        if row.quiet:
            continue
        event = _advance(incident, row, finding) if finding.anomaly else _calm_down(incident)
        if finding.anomaly and incident.open and (event == OPENED or finding.score > incident.score):
            incident.score = finding.score if finding.score > 0 else 0.0
            for field in range(values.shape[1]):
                peak, band = peaks[row.slot, field], bands[index, field]
                peak.value, peak.expected, peak.share = values[index, field], band.expected, band.share
                peak.low, peak.high = band.low, band.high
        if event != NOTHING:
            return index, event
    return len(rows), NOTHING


@helper
def _keep_pace(incident: Struct, row: Struct) -> None:
    if row.time == NO_TIME:
        return
    if incident.paced == 0:
        incident.newest = row.time
    step = max(row.time - incident.newest, 0)
    incident.pace += (step - incident.pace) / max(incident.paced, 1)
    incident.newest += step
    incident.paced = min(incident.paced + 1, _PACE_MEMORY)


@helper
def _calm_down(incident: Struct) -> int:
    if incident.run == 0:
        return NOTHING
    incident.calm += 1
    if incident.calm < _CALM_TO_RESOLVE:
        return NOTHING
    was_open, incident.open, incident.run = incident.open, False, 0
    return RESOLVED if was_open else NOTHING


@helper
def _advance(incident: Struct, row: Struct, finding: Struct) -> int:
    kind = OUTLIER if finding.kind == LASTING else CHANGE if finding.kind >= NOISIER else finding.kind
    # A change that began before the last one was reported is the same event, seen in another field.
    news = kind == CHANGE and finding.start > incident.changed
    if incident.open and incident.kind != OUTLIER and news:
        incident.open, incident.superseded, incident.run = False, True, 0
        return RESOLVED
    if incident.run == 0:
        incident.run_start = finding.start
    incident.calm, incident.run = 0, min(incident.run + 1, 2**30)
    if incident.open:
        incident.end = row.seq
        if kind == CHANGE:
            incident.changed = row.seq
        if incident.kind != OUTLIER or kind == OUTLIER:
            return NOTHING
        incident.kind, incident.start = kind, finding.start
        return UPDATED
    habit = incident.habit * math.exp((incident.number - row.count) / _HABIT_MEMORY)
    habit *= (incident.number + 1) / (row.count + 1)  # those of a young model say little
    if not (incident.superseded or kind == STUCK or _is_worth_opening(incident, row, finding, habit)):
        return NOTHING
    incident.open, incident.superseded, incident.kind, incident.number = True, False, kind, row.count
    incident.start, incident.end = incident.run_start if kind == OUTLIER else finding.start, row.seq
    incident.habit = habit + 1
    if kind == CHANGE:
        incident.changed = row.seq
    return OPENED


@helper
def _is_worth_opening(incident: Struct, row: Struct, finding: Struct, habit: float) -> bool:
    rate = min(max(1e6 / incident.pace, 1.0), _FASTEST) if incident.paced > 1 else 1.0
    raised = _PER_DECADE_OF_RATE * math.log10(rate) + _PER_INCIDENT * max(habit - _FREE_INCIDENTS, 0.0)
    if incident.run >= _LASTING_RUN * (1 + raised):
        return True
    return finding.kind != LASTING and not finding.score <= row.threshold + _ABOVE_THRESHOLD + raised
