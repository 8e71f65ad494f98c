"""What a pipeline returns."""

from dataclasses import dataclass

from streamdetect.alerts import Alert
from streamdetect.arrays import Array, Bools, Floats, Ints
from streamdetect.records.batch import Stray

_WARNINGS_SHOWN = 20


@dataclass(slots=True)
class Scores:
    """One detector's verdicts, one for each record. NaN means no score: warm-up, or nothing to score."""

    findings: Array

    @property
    def score(self) -> Floats:
        """-log10 of the chance that normal behaviour gives something as unusual."""
        return self.findings["score"]

    @property
    def raw(self) -> Floats:
        """The method's own statistic."""
        return self.findings["raw"]

    @property
    def anomaly(self) -> Bools:
        return self.findings["anomaly"]


@dataclass(slots=True)
class Result:
    first_seq: int
    scores: dict[str, Scores]  # by detector name
    alerts: list[Alert]
    warnings: list[str]
    bands: dict[str, Array]  # on request, by detector name: a BAND for each record and each of `Pipeline.fields`
    unscored: Ints | None = None  # the records, if any, whose keys were past the limit


def unscored_warning(count: int, limit: int) -> str:
    return f"{count:,} records are kept but not scored: their keys are past the limit of {limit:,}"


def stray_warnings(strays: list[Stray]) -> list[str]:
    warnings = [
        f"record {stray.row}, field {stray.field!r}: cannot read {stray.text[:80]!r}; kept, and scored as missing"
        for stray in strays[:_WARNINGS_SHOWN]
    ]
    if len(strays) > _WARNINGS_SHOWN:
        warnings.append(f"and {len(strays) - _WARNINGS_SHOWN:,} more values that cannot be read")
    return warnings
