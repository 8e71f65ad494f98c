"""The result of every whole-table method."""

from collections.abc import Iterator
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from streamdetect.analysis.columns import value_at
from streamdetect.analysis.table import LEAST_SHARE, Blame, Table, Verdict, blocks
from streamdetect.arrays import Bools, Floats, Ints
from streamdetect.records.batch import NO_TIME, Batch

_MOST_FIELDS = 3


class Cause(TypedDict):
    name: str
    value: float | str | None
    expected: float | None
    share: float


class Clique(TypedDict):
    values: dict[str, float | str | None]
    count: int
    share: float


class Row(TypedDict):
    """One place in a ranking. `row` counts from 1 in the table as it was given, before any filter."""

    row: int
    score: float
    outlier: bool
    name: str | None
    time: str | None
    fields: list[Cause]
    p_value: NotRequired[float]
    cliques: NotRequired[list[Clique]]


class Ranking:
    """Rows by how strange they are. Iterating gives them as `Row`s: the outliers first, highest score first.

    `index`, `values`, `score`, `outlier` and `p_value` have an entry for each row analysed, in the table's order.
    `index` is the row's position in the table as it was given, from 0. `details` is the method's fitted model.
    """

    def __init__(
        self,
        method: str,
        table: Table,
        verdict: Verdict,
        threshold: float,
        outlier: Bools,
        batch: Batch,
        places: Ints,
        naming_fields: tuple[str, ...],
    ) -> None:
        self.method = method
        self.fields = table.fields
        self.index = places[table.rows]
        self.values = table.values
        self.notes = table.notes
        self.score = verdict.score
        self.p_value = verdict.p_value
        self.details = verdict.details
        self.threshold = float(threshold)
        self.outlier = outlier
        self._verdict = verdict
        self._batch = batch
        self._in_batch = table.rows
        self._naming_fields = naming_fields

    def __len__(self) -> int:
        return len(self.score)

    def __iter__(self) -> Iterator[Row]:
        return self.rows(len(self))

    def __repr__(self) -> str:
        return f"<Ranking by {self.method}: {self.outlier.sum():,} of {len(self):,} rows flagged>"

    @property
    def flagged(self) -> list[int]:
        """The outliers' row numbers, from 1, in the table's order."""
        numbers: list[int] = (self.index[self.outlier] + 1).tolist()
        return numbers

    def top(self, count: int = 20) -> list[Row]:
        return list(self.rows(count))

    def order(self, count: int) -> Ints:
        """The first `count` places, as positions in `score`. Ties keep the table's order."""
        flagged = _highest(self.score, np.flatnonzero(self.outlier), count)
        return np.append(flagged, _highest(self.score, np.flatnonzero(~self.outlier), count - len(flagged)))

    def rows(self, count: int) -> Iterator[Row]:
        order = self.order(count)
        for block in blocks(len(order), 20 * len(self.fields)):
            blame = self._verdict.blame(order[block])
            weight = np.where(np.isnan(self.values[order[block]]), 0, np.fmax(blame.weight, 0))
            shares = weight / np.maximum(weight.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            leading = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_FIELDS].tolist()
            for place, position in enumerate(order[block].tolist()):
                yield self._row(position, blame._replace(weight=shares), place, leading[place])

    def summary(self) -> dict[str, Any]:
        """All but the rows, as JSON values."""
        return {
            "method": self.method,
            "fields": list(self.fields),
            "analysed": len(self),
            "flagged": int(self.outlier.sum()),
            "threshold": self.threshold,
            "notes": self.notes,
            "details": self._verdict.summary,
        }

    def _row(self, position: int, blame: Blame, place: int, leading: list[int]) -> Row:
        index = int(self._in_batch[position])
        row = Row(
            row=int(self.index[position]) + 1,
            score=float(self.score[position]),
            outlier=bool(self.outlier[position]),
            name=self._name(index),
            time=self._time(index),
            fields=[],
        )
        for column in leading:
            share, name = float(blame.weight[place, column]), self.fields[column]
            if share > 0 and (share >= LEAST_SHARE or not row["fields"]):
                expected = None if blame.expected is None else float(blame.expected[place, column])
                value = value_at(self._batch, name, index)
                row["fields"].append(Cause(name=name, value=value, expected=expected, share=round(share, 4)))
        if self.p_value is not None:
            row["p_value"] = float(self.p_value[position])
        if blame.cliques is not None:
            row["cliques"] = [
                Clique(values=self._values(columns, index), count=count, share=round(share, 4))
                for columns, count, share in blame.cliques[place]
            ]
        return row

    def _values(self, columns: list[int], index: int) -> dict[str, float | str | None]:
        return {self.fields[column]: value_at(self._batch, self.fields[column], index) for column in columns}

    def _name(self, index: int) -> str | None:
        parts = [value_at(self._batch, name, index) for name in self._naming_fields]
        return (
            "/".join(f"{part:.15g}" if isinstance(part, float) else part for part in parts if part is not None) or None
        )

    def _time(self, index: int) -> str | None:
        if self._batch.times is None or (time := int(self._batch.times[index])) == NO_TIME:
            return None
        return f"{np.datetime64(time, 'us')}Z".replace(".000000", "")


def _highest(score: Floats, among: Ints, count: int) -> Ints:
    if count <= 0:
        return among[:0]
    if count < len(among):
        among = among[score[among] >= np.partition(score[among], -count)[-count]]
    return among[np.argsort(-score[among], kind="stable")[:count]]
