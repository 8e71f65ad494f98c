"""What a method is given and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Bools, Floats, Ints
from streamdetect.errors import InputError

LEAST_SHARE = 0.05  # of the blame, for a field other than the first to be named
_BLOCK_CELLS = 2**19


@dataclass(slots=True)
class Table:
    """The chosen rows and fields. Every row has a value in some field, and every field in some row."""

    fields: tuple[str, ...]
    values: Floats  # NaN where missing; for molic, the numbers of the categories
    rows: Ints  # where each row is in the batch, from 0
    reference: Floats  # the same fields; no rows when there is no reference
    novel: Bools | None = None  # by the labels, if there are any
    notes: list[str] = field(default_factory=list)  # all that was left out, sampled or assumed

    def need(self, method: str, rows: int, fields: int = 1) -> None:
        if len(self.values) < rows:
            raise InputError(f"{method} needs at least {rows} rows with values, and there are {len(self.values)}")
        if len(self.fields) < fields:
            raise InputError(f"{method} needs at least {fields} fields; for one field, use robust_z")


class Blame(NamedTuple):
    """Why some rows scored as they did, with a row for each of them and a column for each field."""

    weight: Floats  # on any scale; what is not positive counts as none
    expected: Floats | None = None
    cliques: list[list[tuple[list[int], int, float]]] | None = None  # columns, rows that agree on them, share


@dataclass(slots=True)
class Verdict:
    score: Floats  # finite, and higher for stranger rows
    threshold: float
    blame: Callable[[Ints], Blame]  # worked out only for the rows that are shown
    details: Any = None
    outlier: Bools | None = None  # when it takes more than the threshold
    p_value: Floats | None = None
    summary: dict[str, Any] = field(default_factory=dict)  # the few details worth printing, as JSON values


def sample(count: int, most: int, seed: int) -> Ints:
    """The numbers below `count`, or a seeded choice of `most` of them, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def blocks(count: int, cells_each: int) -> Iterator[slice]:
    """Slices that cover `count` rows and keep temporary arrays small."""
    size = max(1, _BLOCK_CELLS // max(1, cells_each))
    return (slice(start, start + size) for start in range(0, count, size))


def too_large(method: str, limit: str) -> InputError:
    return InputError(f"{method} is limited to {limit}; filter the rows, choose fewer fields, or use mve", "too_large")
