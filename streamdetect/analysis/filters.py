"""Choosing rows by a field's value or by time."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

import numpy as np

from streamdetect.analysis.columns import as_numbers, check_known
from streamdetect.arrays import Bools, Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.settings.analysis import AnalysisOptions, Condition, condition
from streamdetect.settings.base import microseconds

_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Filter(NamedTuple):
    """Conditions that must all hold, except that several `=` on one field are alternatives."""

    where: Sequence[str] = ()
    since: int | None = None  # as in `Batch.times`
    until: int | None = None

    @classmethod
    def of(cls, options: AnalysisOptions, zone: tzinfo) -> "Filter":
        """`zone` is that of a time which has none."""
        return cls(options.where, _since_1970(options.since, zone), _since_1970(options.until, zone))

    def rows(self, batch: Batch) -> Ints:
        keep = np.ones(len(batch), dtype=bool)
        alternatives: dict[str, list[Bools]] = defaultdict(list)
        for test in map(condition, self.where):
            if test.operator == "=":
                alternatives[test.field].append(_passes(batch, test))
            else:
                keep &= _passes(batch, test)
        for matches in alternatives.values():
            keep &= np.any(matches, axis=0)
        for time, compare in ((self.since, operator.ge), (self.until, operator.lt)):
            if time is not None:
                if batch.times is None:
                    raise InputError("since and until need a time field, and these rows have none")
                keep &= compare(batch.times, time) & (batch.times != NO_TIME)
        return np.flatnonzero(keep)

    def apply(self, batch: Batch, holder: str) -> tuple[Batch, Ints]:
        """The rows that pass, of which there must be some, and where they were."""
        if not len(batch):
            raise InputError(f"the {holder} has no rows")
        rows = self.rows(batch)
        if not len(rows):
            raise InputError(f"none of the {len(batch):,} rows of the {holder} passes the filters")
        return batch if len(rows) == len(batch) else batch.take(rows), rows


def _since_1970(time: datetime | None, zone: tzinfo) -> int | None:
    if time is None:
        return None
    return microseconds(time.replace(tzinfo=time.tzinfo or zone) - datetime.fromtimestamp(0, UTC))


def _passes(batch: Batch, test: Condition) -> Bools:
    check_known(batch, [test.field], hint="; filter times with since and until" * (batch.times is not None))
    if test.operator == "!=":
        return ~_passes(batch, test._replace(operator="="))
    if test.operator == "=" and (text := batch.texts.get(test.field)):
        return np.array([label == test.value for label in [*text.labels, ""]])[text.codes]
    if (numbers := as_numbers(batch, test.field)) is None:
        raise InputError(f"{test.field} holds text, so filter it with = or !=", field=test.field)
    try:
        number = float({"true": "1", "false": "0"}.get(test.value.lower(), test.value))
    except ValueError:
        raise InputError(f"{test.field} holds numbers, and {test.value!r} is not one", field=test.field) from None
    return np.asarray(_COMPARISONS[test.operator](numbers, number))
