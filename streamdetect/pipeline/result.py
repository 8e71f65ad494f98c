"""What a pipeline returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Array, Bools, Floats, Ints
from streamdetect.detectors.base import BAND, FINDING
from streamdetect.records.batch import Batch, Stray, concatenate

NO_FINDING = np.array((np.nan, np.nan, 0, False, 0), FINDING)
NO_BAND = np.array((np.nan,) * 4, BAND)
_WARNINGS_SHOWN = 20


def fill(target: Array, filler: Array) -> None:
    """As opaque items, since NumPy copies a struct member by member."""
    whole = np.dtype((np.void, target.itemsize))
    target.view(whole)[...] = filler.view(whole)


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
class Buckets:
    """The buckets that some records closed, in that order, and what the detectors made of them."""

    records: Batch  # each one's start, its measures, and the text field `key`
    first_seqs: Ints  # each one's first record
    seqs: Ints  # the record that closed each
    scores: dict[str, Scores]
    bands: dict[str, Array]  # on request: a BAND for each bucket and measure

    @classmethod
    def joined(cls, parts: list["Buckets"]) -> "Buckets":
        first = parts[0]
        if len(parts) == 1:
            return first
        return cls(
            concatenate([part.records for part in parts]),
            np.concatenate([part.first_seqs for part in parts]),
            np.concatenate([part.seqs for part in parts]),
            {name: Scores(np.concatenate([part.scores[name].findings for part in parts])) for name in first.scores},
            {name: np.concatenate([part.bands[name] for part in parts]) for name in first.bands},
        )

    def columns(self) -> dict[str, Any]:
        """As one table."""
        batch = self.records
        assert batch.times is not None
        own = {"time": batch.times.view("datetime64[us]"), "key": batch.texts["key"], "seq": self.seqs}
        verdicts = {
            (part if len(self.scores) == 1 else f"{name}.{part}"): getattr(scores, part)
            for name, scores in self.scores.items()
            for part in ("score", "raw", "anomaly")
        }
        names = [f"input.{name}" if name in own or name in verdicts else name for name in batch.fields]
        return own | dict(zip(names, batch.values.T, strict=True)) | verdicts


@dataclass(slots=True)
class Result:
    first_seq: int
    scores: dict[str, Scores]  # by detector name
    alerts: list[Alert]
    warnings: list[str]
    bands: dict[str, Array]  # on request, by detector name: a BAND for each record and each of `Pipeline.fields`
    refused: list[int] = field(default_factory=list)  # the seqs of records whose keys were past the limit
    advice: list[str] = field(default_factory=list)  # those warnings that are about the settings, not one record
    buckets: Buckets | None = None  # under `interval` or `align`, where a record has the scores of what it closed

    def part(self, rows: slice) -> "Result":
        """A view for some of the records, which shares this result's lists."""
        scores = {name: Scores(each.findings[rows]) for name, each in self.scores.items()}
        return replace(self, scores=scores, bands={name: each[rows] for name, each in self.bands.items()})


def unscored_warning(count: int, limit: int) -> str:
    return f"{count:,} records are kept but not scored: their keys are past the limit of {limit:,}"


class StraySummary:
    """The values of one request or table that cannot be read."""

    def __init__(self) -> None:
        self._first: list[Stray] = []
        self._count = 0

    def add(self, strays: list[Stray], first_row: int = 0) -> "StraySummary":
        shown = strays[: _WARNINGS_SHOWN - len(self._first)]
        self._first += [stray.in_row(first_row + stray.row) for stray in shown]
        self._count += len(strays)
        return self

    def warnings(self) -> list[str]:
        warnings = [
            f"record {stray.row}, field {stray.field!r}: cannot read {stray.text[:80]!r}; kept, and scored as missing"
            for stray in self._first
        ]
        if more := self._count - len(self._first):
            warnings.append(f"and {more:,} more values that cannot be read")
        return warnings
