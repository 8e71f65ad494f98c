"""Shortcuts for records that hold nothing new, which is nearly all of a stream.

Each gives exactly what the general way would, or None to leave the records to it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, Floats, Ints
from streamdetect.limits import MAX_CELLS
from streamdetect.records.assembly import coded_text
from streamdetect.records.batch import Batch
from streamdetect.records.columns import Columns
from streamdetect.records.formats import json_records, json_scanner
from streamdetect.records.formats.frames import names_of_array
from streamdetect.records.formats.json_scalars import PADDING
from streamdetect.records.schema import Schema, words
from streamdetect.settings import StreamSettings

_decode_lines = msgspec.json.Decoder().decode_lines


class KnownFields:
    """The fields of a schema that has numbers, and all that the settings name."""

    def __init__(self, settings: StreamSettings, schema: Schema) -> None:
        self._schema = schema
        self._numbers, self._texts = schema.fields("number"), schema.fields("text")
        self._words = {name: words.expected(history) for name, history in schema.words.items()}
        self._others = (*self._texts, *schema.time_field)
        self._key = settings.key_fields or schema.evident_key
        self._shape = (*json_scanner.spellings((*self._numbers, *self._others)), len(self._numbers), len(self._others))
        self._flags = json_scanner.QUOTED_NUMBERS * (schema.decimal_mark == ".")
        self._flags |= json_scanner.NEEDS_ZONE * (settings.timezone != "UTC")
        self._timed = len(schema.time_field) == 1 and not schema.repeated_hour
        names = names_of_array(len(self._numbers), settings.fields)
        fits = not self._others and set(names) == set(self._numbers)
        self._array_order = np.array([names.index(name) for name in self._numbers]) if fits else None

    def json(self, data: bytes, most_cells: int = MAX_CELLS) -> Batch | Columns | None:
        """Columns if the times or the texts need a closer look."""
        data = b"".join((data, PADDING))  # bytes also for a bytearray, which would compile anew
        timed = self._timed
        values, others, lines = json_scanner.scan(
            data, *self._shape, most_cells, self._flags | json_scanner.TIMED * timed
        )
        if timed and not len(values):
            timed = False
            values, others, lines = json_scanner.scan(data, *self._shape, most_cells, self._flags)
        if not (count := len(values)):
            return None
        batch = Batch(self._numbers, values, others[-1, :count] if timed else None, {}, [], self._schema.evident_key)
        if lines is None:
            return batch
        try:
            distinct = _decode_lines(lines)
        except ValueError:
            return None
        if len(distinct) > len(self._texts):
            return self._columns(values, others, distinct)
        for at, name in enumerate(self._texts):
            text = batch.texts[name] = coded_text(name, others[at, :count], distinct[at], is_key=name in self._key)
            if name in self._words and not self._words[name].issuperset(text.labels):
                return None
        return batch

    def _columns(self, values: Floats, codes: Ints, distinct: list[list[Any]]) -> Columns:
        named: dict[str, Any] = dict(zip(self._numbers, values.T, strict=True))
        for name, its_codes, its_values in zip(self._others, codes, distinct, strict=True):
            named[name] = list(map([*its_values, None].__getitem__, its_codes[: len(values)].tolist()))
        return Columns(named, len(values))

    def dicts(self, records: Mapping[Any, Any] | Sequence[Any]) -> Batch | Columns | None:
        """Writing JSON and scanning it is quicker than visiting each value in Python."""
        try:
            data = json_records.encode(records)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return None
        return self.json(data)

    def array(self, array: Array) -> Batch | None:
        by_record = array[:, None] if array.ndim == 1 else array
        order = self._array_order
        if order is None or by_record.shape[1:] != order.shape or array.dtype.kind not in "fiub":
            return None
        return Batch(self._numbers, np.ascontiguousarray(by_record.take(order, axis=1), np.float64))
