"""Which fields are scored, and in what order."""

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import Batch
from streamdetect.settings import StreamSettings


def newcomers(batch: Batch, fields: tuple[str, ...], settings: StreamSettings) -> tuple[str, ...]:
    """The fields that have their first value in this batch.

    They join by the record that brings them and then by name, so neither batching nor column order shows in the scores.
    """
    if settings.fields or not len(batch):
        return ()
    known = {*fields, *settings.key_fields}
    arrivals = []
    for column, name in enumerate(batch.fields):
        if name not in known and (present := np.isfinite(batch.values[:, column])).any():
            arrivals.append((present.argmax(), name))
    return tuple(name for _, name in sorted(arrivals))


def sources(batch: Batch, fields: tuple[str, ...]) -> Ints:
    """Each field's column in the batch, or -1. Kernels need a field, so no fields become one that is missing."""
    column_of = {name: column for column, name in enumerate(batch.fields)}
    return np.array([column_of.get(name, -1) for name in fields] or [-1], np.int64)
