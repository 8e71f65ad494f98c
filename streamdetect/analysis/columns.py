"""One field of a batch by name, whether it holds numbers or text."""

import math
from collections.abc import Sequence

import numpy as np

from streamdetect.arrays import Floats
from streamdetect.errors import InputError
from streamdetect.records.batch import Batch
from streamdetect.wording import listed


def check_known(batch: Batch, names: Sequence[str], holder: str = "table", hint: str = "") -> None:
    known = dict.fromkeys([*batch.fields, *batch.texts])
    for name in names:
        if name not in known:
            message = f"the {holder} has no field {name!r}; it has {listed(list(known), 20)}{hint}"
            raise InputError(message, field=name)


def value_at(batch: Batch, name: str, row: int) -> float | str | None:
    if name in batch.texts:
        return batch.texts[name].at(row)
    value = float(numeric(batch, name)[row])
    return value if math.isfinite(value) else None


def numeric(batch: Batch, name: str) -> Floats:
    return batch.values[:, batch.fields.index(name)]


def as_numbers(batch: Batch, name: str) -> Floats | None:
    """A field named like an identifier or a label is read as text, even if it holds numbers. None for true text."""
    if not (text := batch.texts.get(name)):
        return numeric(batch, name)
    try:
        return np.array([*text.labels, "nan"], dtype=float)[text.codes]
    except ValueError:
        return None


def as_words(batch: Batch, name: str) -> np.typing.NDArray[np.str_]:
    if text := batch.texts.get(name):
        return np.array([*text.labels, ""])[text.codes]
    numbers, codes = np.unique(numeric(batch, name), return_inverse=True)
    return np.array(["" if math.isnan(number) else f"{number:.15g}" for number in numbers])[codes]
