"""From anomalies, which are many, to incidents, which open once and resolve."""

import numpy as np

from streamdetect.arrays import Array, Floats, Struct, struct
from streamdetect.detectors.base import CHANGE, OUTLIER
from streamdetect.kernels import helper, kernel
from streamdetect.pipeline.muting import matters

NOTHING, OPENED, UPDATED, RESOLVED = range(4)

# A key's latest incident with one detector.
INCIDENT = struct(
    open=np.bool_,
    kind=np.uint8,
    number=np.int64,  # the key's record count when it opened, which names it
    start=np.int64,  # seq of its estimated first record
    end=np.int64,  # seq of its last abnormal record
    score=np.float64,  # the highest so far
    calm=np.int64,  # normal records since the last abnormal one
)
# One field of an incident's record with the highest score.
PEAK = struct(value=np.float64, expected=np.float64, low=np.float64, high=np.float64, share=np.float64)

_CALM_TO_RESOLVE = 30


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

    Clears `anomaly` on the findings that the rules mute.
    """
    for index in range(begin, len(rows)):
        row, finding = rows[index], findings[index]
        if finding.anomaly:
            finding.anomaly = not row.quiet and matters(
                finding, values[index], bands[index], field_rules[row.profile], tolerances[row.slot]
            )
        if row.quiet:
            continue
        incident = incidents[row.slot]
        event = _advance(incident, row, finding)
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
def _advance(incident: Struct, row: Struct, finding: Struct) -> int:
    if not finding.anomaly:
        incident.calm += 1
        if incident.open and incident.calm >= _CALM_TO_RESOLVE:
            incident.open = False
            return RESOLVED
        return NOTHING
    incident.calm, incident.end = 0, row.seq
    if not incident.open:
        incident.open, incident.kind, incident.number, incident.start = True, finding.kind, row.count, finding.start
        return OPENED
    if incident.kind == OUTLIER and finding.kind == CHANGE:
        incident.kind, incident.start = CHANGE, finding.start
        return UPDATED
    return NOTHING
