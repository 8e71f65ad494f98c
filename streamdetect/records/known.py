"""Shortcuts for records that hold nothing new, which is nearly all of a stream.

Each gives exactly what the general way would, or None to leave the records to it.
"""

import math
import struct
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from itertools import starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, Floats, Ints
from streamdetect.limits import MAX_CELLS, MAX_NESTING
from streamdetect.records import zones
from streamdetect.records.assembly import read_text
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.records.columns import ARROW_PAYS_FROM, Columns, is_arrow_text
from streamdetect.records.frames import names_of_array
from streamdetect.records.schema import Schema
from streamdetect.records.times import EARLIEST, LATEST, needs_date_order, read_time, read_times, with_plain_type
from streamdetect.settings import StreamSettings

Row = tuple[Any, ...]  # a record's numbers, then its texts, then its time

_PLAIN = {str, int, float, bool, type(None), datetime}


class KnownFields:
    def __init__(self, settings: StreamSettings, schema: Schema) -> None:
        self._settings, self._schema = settings, schema
        self._numbers, self._texts = schema.fields("number"), schema.fields("text")
        self._others = (*self._texts, *schema.time_field)
        self._names = (*self._numbers, *self._others)
        self._name_set = frozenset(self._names)
        self._defaults = (math.nan,) * len(self._numbers) + (None,) * len(self._others)
        self._key = settings.key_fields or schema.evident_key
        self._zone = None if settings.timezone == "UTC" else settings.zone
        self._settled = bool(self._numbers) and schema.roles.keys() >= {*settings.key_fields, *schema.time_field}
        # Anything packs as "?", so a whole row can be passed; the padding keeps the next row's numbers aligned.
        self._pack = struct.Struct(f"{len(self._numbers)}d{len(self._others)}?0d").pack

    @cached_property
    def _json(self) -> Any:
        """A decoder that fails at the first field or type that it does not expect."""
        types = [float | bool | None] * len(self._numbers) + [str | int | float | bool | None] * len(self._others)
        members = [(f"f{n}", *member) for n, member in enumerate(zip(types, self._defaults, strict=True))]
        rename = {f"f{n}": name for n, name in enumerate(self._names)}
        try:
            record: Any = msgspec.defstruct("Record", members, rename=rename, forbid_unknown_fields=True, gc=False)
            return msgspec.json.Decoder(record | list[record])
        except ValueError:  # msgspec takes no name that JSON must escape
            return None

    def rows_of_json(self, data: bytes) -> list[Row] | None:
        if not self._settled or self._json is None:
            return None
        if len(data) * len(self._names) > 3 * MAX_CELLS and data.count(b"{") * len(self._names) > MAX_CELLS:
            return None
        try:
            values = self._json.decode_lines(data)
        except ValueError:
            return None
        try:
            records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
            return list(map(msgspec.structs.astuple, records))
        except TypeError:  # several arrays
            return None

    def rows_of_dicts(self, records: Sequence[Any]) -> list[Row] | None:
        if not self._settled or len(records) * len(self._names) > MAX_CELLS:
            return None
        rows = []
        for record in records:
            if type(record) is not dict:
                return None
            if not self._name_set.issuperset(record):
                nested, record = record, {}
                if not self._flatten(nested, "", record, 1):
                    return None
            rows.append(tuple(map(record.get, self._names, self._defaults)))
            if not _PLAIN.issuperset(map(type, rows[-1][len(self._numbers) :])):
                return None
        return rows

    def _flatten(self, members: dict[Any, Any], prefix: str, flat: dict[str, Any], depth: int) -> bool:
        for member, value in members.items():
            name = f"{prefix}{member}"
            if type(value) is dict:
                if depth >= MAX_NESTING or not self._flatten(value, name + ".", flat, depth + 1):
                    return False
            elif name in self._name_set and name not in flat:
                flat[name] = value
            elif value is not None:
                return False
        return True

    def values(self, rows: list[Row]) -> Floats | None:
        width = len(self._numbers)
        try:
            try:
                packed = bytearray().join(starmap(self._pack, rows))
            except struct.error:
                filled = (row if None not in row else [math.nan if v is None else v for v in row] for row in rows)
                packed = bytearray().join(starmap(self._pack, filled))
        except (struct.error, TypeError, ValueError, OverflowError):
            return None
        if len(rows) == 1:
            return np.ndarray((1, width), np.float64, packed)
        return np.frombuffer(packed).reshape(len(rows), -1)[:, :width].copy()

    def columns(self, rows: list[Row], values: Floats) -> Columns:
        others = {name: list(map(itemgetter(at), rows)) for at, name in enumerate(self._others, len(self._numbers))}
        return Columns(dict(zip(self._numbers, values.T, strict=True)) | others, len(rows))

    def batch(self, rows: list[Row], values: Floats) -> Batch | None:
        schema = self._schema
        if len(schema.time_field) > 1 or schema.repeated_hour:
            return None
        batch = Batch(self._numbers, values, None, {}, [], schema.evident_key)
        for at, name in enumerate(self._texts, len(self._numbers)):
            text = batch.texts[name] = read_text(name, [row[at] for row in rows], is_key=name in self._key)
            if name in schema.lone_words and text.labels and text.labels != [schema.lone_words[name]]:
                return None
        if schema.time_field:
            batch.times = self._times([row[-1] for row in rows])
            if batch.times is None:
                return None
        return batch

    def _times(self, given: list[Any]) -> Ints | None:
        if len(given) < ARROW_PAYS_FROM:
            each = list(map(self._time, given))
            return None if None in each else np.array(each, np.int64)
        column = with_plain_type(given)
        if isinstance(column, list) or is_arrow_text(column):
            return None
        times, zoned = read_times([column], self._schema)
        return times if times.min() >= EARLIEST and (self._zone is None or zoned.all()) else None

    def _time(self, value: Any) -> int | None:
        time, zoned = read_time(value, self._schema)
        if not EARLIEST <= time <= LATEST:
            return NO_TIME if time == NO_TIME else None
        if self._schema.date_order is None and type(value) is str and needs_date_order(value):
            return None
        if zoned or self._zone is None:
            return time
        first, second = zones.offsets(self._zone, time)
        return time - first if first == second else None

    @cached_property
    def _array_order(self) -> list[int] | None:
        names = names_of_array(len(self._numbers), self._settings.fields)
        if not self._settled or self._others or set(names) != self._name_set:
            return None
        return sorted(range(len(names)), key=names.__getitem__)

    def array_batch(self, array: Array) -> Batch | None:
        by_record = array[:, None] if array.ndim == 1 else array
        order = self._array_order
        if order is None or by_record.shape[1:] != (len(order),) or array.dtype.kind not in "fiub":
            return None
        in_order = order == list(range(len(order)))
        values = np.array(by_record, np.float64, order="C") if in_order else by_record.take(order, axis=1)
        return Batch(self._numbers, np.ascontiguousarray(values, np.float64))
