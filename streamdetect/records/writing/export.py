"""A batch in forms that leave the program."""

import math
from datetime import datetime, timedelta
from typing import Any

import msgspec
import numpy as np

from streamdetect.records.batch import NO_TEXT, NO_TIME, Batch, Text
from streamdetect.records.columns import ArrowArray, to_arrow_array, to_arrow_text
from streamdetect.records.schema import Role, Schema


def time_name(batch: Batch, schema: Schema) -> str:
    """The one field in which the times are written, also if they came in two."""
    name = schema.time_field[0] if schema.time_field else "time"
    while name in batch.fields or name in batch.texts:
        name += "_"
    return name


def iso_time(microseconds: int) -> str | None:
    if microseconds == NO_TIME:
        return None
    return (datetime(1970, 1, 1) + timedelta(microseconds=microseconds)).isoformat() + "Z"


def text_array(text: Text) -> ArrowArray:
    import pyarrow as pa

    codes = to_arrow_array(text.codes.astype(np.int32), text.codes != NO_TEXT)
    return pa.DictionaryArray.from_arrays(codes, to_arrow_text(text.labels))


def to_arrow(batch: Batch, schema: Schema) -> bytes:
    """An Arrow IPC stream that `Decoder.body` reads back as the same batch."""
    import pyarrow as pa

    from streamdetect.records.formats.arrow import METADATA_KEY, Declared

    arrays = {name: text_array(text) for name, text in batch.texts.items()}
    arrays |= dict(zip(batch.fields, map(to_arrow_array, batch.values.T), strict=True))
    roles: dict[str, Role] = {name: "number" if name in batch.fields else "text" for name in arrays}
    if batch.times is not None:
        name = time_name(batch, schema)
        arrays[name] = to_arrow_array(batch.times, batch.times != NO_TIME, pa.timestamp("us", "UTC"))
        roles[name] = "time"
    declared = msgspec.json.encode(Declared(roles, batch.evident_key, batch.strays))
    arrays = arrays or {"value": pa.nulls(len(batch))}  # records without a value still count
    table = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), metadata={METADATA_KEY: declared})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)
    return bytes(sink.getvalue())


def to_dicts(batch: Batch, schema: Schema) -> list[dict[str, Any]]:
    """Records for JSON. A stray is its own text, and an infinity is "Infinity" or "-Infinity"."""
    records: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    if batch.times is not None:
        name = time_name(batch, schema)
        for record, time in zip(records, batch.times.tolist(), strict=True):
            record[name] = iso_time(time)
    for name, text in batch.texts.items():
        labels = [*text.labels, None]
        for record, code in zip(records, text.codes.tolist(), strict=True):
            record[name] = labels[code]
    for record, values in zip(records, batch.values.tolist(), strict=True):
        for name, value in zip(batch.fields, values, strict=True):
            if math.isnan(value):
                record.setdefault(name, None)
            else:
                record[name] = value if math.isfinite(value) else "Infinity" if value > 0 else "-Infinity"
    for stray in batch.strays:
        records[stray.row][stray.field] = stray.text
    return records
