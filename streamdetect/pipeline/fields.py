"""Which fields are scored, and in what order."""

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.limits import MAX_FIELDS, MAX_NAME_LENGTH
from streamdetect.pipeline.keys.column import as_text
from streamdetect.records.batch import NO_TEXT, Batch, Text
from streamdetect.settings import StreamSettings


def newcomers(batch: Batch, fields: tuple[str, ...], settings: StreamSettings) -> tuple[str, ...]:
    """The fields that have their first value in this batch.

    They join by the record that brings them and then by name, so neither batching nor column order shows in the scores.
    """
    if settings.fields or not len(batch):
        return ()
    known = {*fields, *unscored(settings)}
    arrivals = []
    for column, name in enumerate(batch.fields):
        if name not in known and (present := np.isfinite(batch.values[:, column])).any():
            arrivals.append((present.argmax(), name))
    if long := sensor_readings(batch, settings):
        sensors, column = long
        if new := {name for name in sensors.labels if name not in fields and len(name) <= MAX_NAME_LENGTH}:
            rows = np.flatnonzero(np.isfinite(batch.values[:, column]) & (sensors.codes != NO_TEXT))
            codes, firsts = np.unique(sensors.codes[rows], return_index=True)
            named = zip(rows[firsts], (sensors.labels[code] for code in codes), strict=True)
            arrivals += [(row, name) for row, name in named if name in new]
        return tuple(dict.fromkeys(name for _, name in sorted(arrivals)))[: max(MAX_FIELDS - len(fields), 0)]
    return tuple(name for _, name in sorted(arrivals))


def unscored(settings: StreamSettings) -> tuple[str, ...]:
    """The columns that are no fields of their own, even if they hold numbers."""
    align = settings.align
    return settings.key_fields + ((align.sensor_field, align.value_field) if align and align.sensor_field else ())


def sensor_readings(batch: Batch, settings: StreamSettings) -> tuple[Text, int] | None:
    """For long records: each one's sensor, and the column of the readings."""
    align = settings.align
    if align is None or align.sensor_field is None or align.value_field not in batch.fields:
        return None
    return as_text(batch, align.sensor_field), batch.fields.index(align.value_field)


def sources(batch: Batch, fields: tuple[str, ...]) -> Ints:
    """Each field's column in the batch, or -1. Kernels need a field, so no fields become one that is missing."""
    column_of = {name: column for column, name in enumerate(batch.fields)}
    return np.array([column_of.get(name, -1) for name in fields] or [-1], np.int64)
