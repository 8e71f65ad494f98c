"""What the kernels of the published methods share: filling in findings and bands."""

import math

from streamdetect.arrays import Array, Struct
from streamdetect.detectors.base import OUTLIER, Detector
from streamdetect.detectors.calibration import WARM_UP, learn_raw, raw_at, score_of
from streamdetect.detectors.slab import Slab
from streamdetect.kernels import helper

# The resolution of a statistic on the scale of a squared z-score, which on Gaussian data rises by 4.6 a unit of score.
SQUARED_Z = 1.0


class SlabDetector(Detector):
    """A detector whose first state array has each key's `calibration` and `count` of records learnt."""

    state: Slab

    def __init__(self, state: Slab, lead: int) -> None:
        """`lead` records are learnt before the first raw value."""
        self.state = state
        self._lead = lead

    def warm_up_left(self, slot: int) -> int:
        key = self.state.arrays[0][slot]
        raws = max(WARM_UP - int(key["calibration"]["count"]), 0)
        return raws and raws + max(self._lead - int(key["count"]), 0)


@helper
def abstain(row: Struct, finding: Struct, bands: Array) -> None:
    """Start a record with no opinion."""
    finding.raw = finding.score = math.nan
    finding.start = row.seq
    finding.anomaly = False
    finding.kind = OUTLIER
    for field in range(len(bands)):
        band = bands[field]
        band.expected = band.low = band.high = math.nan
        band.share = 0.0


@helper
def score_and_learn(
    calibration: Struct, row: Struct, finding: Struct, raw: float, evidence: float, resolution: float
) -> float:
    """Score a record by `evidence`, which is its raw value made comparable between records, and learn that.

    Returns the evidence above which this record was an anomaly, or NaN in warm-up.
    """
    set_score(calibration, row, finding, raw, evidence)
    limit = raw_at(calibration, row.threshold)
    if row.learn:
        learn_raw(calibration, evidence, resolution)
    return limit


@helper
def set_score(calibration: Struct, row: Struct, finding: Struct, raw: float, evidence: float) -> None:
    """The scoring half of `score_and_learn`."""
    score = score_of(calibration, evidence)
    if not math.isnan(score):
        finding.raw, finding.score = raw, score
        finding.anomaly = score > row.threshold


@helper
def as_one_field(squared: float, fields: int) -> float:
    """A squared distance over several fields as about the squared z-score that is as rare (Fisher's approximation).

    This lets records with different fields missing share one calibration.
    """
    root = math.sqrt(max(squared, 0.0)) - math.sqrt(fields - 0.5) + math.sqrt(0.5)
    return root * abs(root)


@helper
def as_distance(evidence: float, fields: int) -> float:
    """The distance whose square `as_one_field` turns into `evidence`."""
    return math.copysign(math.sqrt(abs(evidence)), evidence) + math.sqrt(fields - 0.5) - math.sqrt(0.5)


@helper
def steepen(evidence: float, knee: float) -> float:
    """Stretch the evidence beyond a knee that well-behaved data hardly reaches.

    Some statistics grow fast from the middle of ordinary data to its edge, and slowly from there on. The calibration
    would carry on the fast growth and miss plain outliers. Data that really reaches past the knee is still learnt.
    """
    if evidence > 1e60:  # so that the power cannot overflow, and larger still ranks higher
        evidence = 1e60 * (1 + math.log(evidence / 1e60))
    return knee * (evidence / knee) ** 4 if evidence > knee else evidence


@helper
def unsteepen(evidence: float, knee: float) -> float:
    return knee * math.sqrt(math.sqrt(evidence / knee)) if evidence > knee else evidence


@helper
def set_band(band: Struct, expected: float, radius: float) -> None:
    band.expected, band.low, band.high = expected, expected - radius, expected + radius
