"""From columns to a batch, learning whatever the schema does not say yet."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Ints
from streamdetect.limits import MAX_KEY_LENGTH, MAX_WHOLE_BYTES
from streamdetect.records.batch import NO_TEXT, NO_TIME, Batch, Stray, Text
from streamdetect.records.columns import (
    ArrowArray,
    Column,
    Columns,
    RecordError,
    as_list,
    check_size,
    distinct,
    is_arrow,
    is_unicode,
    pick,
)
from streamdetect.records.schema import Schema
from streamdetect.records.schema.roles import with_new_fields
from streamdetect.records.values import zones
from streamdetect.records.values.numbers import find_decimal_mark, read_numbers
from streamdetect.records.values.times import UNREADABLE, find_date_order, read_times, with_plain_type
from streamdetect.settings import StreamSettings
from streamdetect.wording import listed, quoted

_OFFSET_TYPES = {"string": np.int32, "large_string": np.int64}


def learn(schema: Schema, settings: StreamSettings, columns: Columns, max_fields: int) -> Schema:
    """The schema with all that it takes to read `columns`, whose time field is made ready for `assemble`."""
    if not columns.length:
        return schema
    schema = with_new_fields(schema, settings, columns)
    check_size(columns.length, len(schema.roles), max_fields)
    declared_time = "time" in columns.roles.values()
    for option, required in (
        ("time_field", () if declared_time else schema.time_field),
        ("key_field", settings.key_fields),
    ):
        for name in required:
            if name not in schema.roles:
                cause = f"{option} names it, but there is no such field, only {listed(list(columns.named)) or 'none'}"
                raise RecordError(0, name, cause, "missing_field")
    if schema.time_field and (name := schema.time_field[0]) in columns.named:
        columns.named[name] = with_plain_type(columns.named[name])
        if schema.date_order is None:
            schema = replace(schema, date_order=find_date_order(name, columns.named[name]))
    if schema.decimal_mark is None:
        numeric = [name for name in columns.named if schema.roles.get(name) == "number"]
        schema = replace(schema, decimal_mark=find_decimal_mark(columns, numeric))
    return schema


def learn_ahead(
    schema: Schema,
    settings: StreamSettings,
    columns: Columns,
    max_fields: int,
    chunks: Callable[[Collection[str]], Iterable[Columns]],
) -> Schema:
    """As `learn`. If a date or a number reads two ways, look through all the `chunks` for one that does not."""
    while True:
        try:
            return learn(schema, settings, columns, max_fields)
        except RecordError as error:
            if not error.code.startswith("ambiguous"):
                raise
            ambiguity = error
        roles = with_new_fields(schema, settings, columns)
        of_dates = ambiguity.code == "ambiguous_date"
        wanted = roles.time_field[:1] if of_dates else roles.fields("number")
        for chunk in chunks(wanted):
            held = [name for name in wanted if name in chunk.named]
            with suppress(RecordError):
                if of_dates and held and (order := find_date_order(held[0], chunk.named[held[0]])):
                    schema = replace(schema, date_order=order)
                    break
                if not of_dates and (mark := find_decimal_mark(chunk, held)):
                    schema = replace(schema, decimal_mark=mark)
                    break
        else:
            raise ambiguity


def assemble(
    schema: Schema, settings: StreamSettings, columns: Columns, *, keep_bad_times: bool, pack_keys: bool = False
) -> tuple[Batch, Schema]:
    """The batch, and the schema, which changes only during the hour that daylight saving repeats."""
    fields = schema.fields("number")
    batch = Batch(fields, np.empty((columns.length, len(fields))), strays=list(columns.strays))
    batch.evident_key = schema.evident_key
    for position, name in enumerate(fields):
        if name in columns.named:
            batch.values[:, position] = read_numbers(
                name, columns.named[name], schema.decimal_mark or ".", batch.strays
            )
        else:
            batch.values[:, position] = np.nan
    key = settings.key_fields or schema.evident_key
    for name in schema.fields("text"):
        if pack_keys and key == (name,) and (packed := PackedKeys.of(name, columns.named.get(name, []))):
            batch.texts[name] = packed
        elif name in columns.named:
            batch.texts[name] = read_text(name, columns.named[name], is_key=name in key)
        else:
            batch.texts[name] = Text(np.full(len(batch), NO_TEXT), [])
    if schema.time_field:
        schema = add_times(batch, schema, settings, columns, keep_bad_times=keep_bad_times)
    batch.strays.sort()
    spare = MAX_WHOLE_BYTES  # many records may share one long word, of which the store would make copies
    for stray in batch.strays:
        if (spare := spare - len(stray.text)) < 0:
            raise RecordError(stray.row, stray.field, "too much text in place of numbers or times", "too_large", 413)
        if not is_unicode(stray.text):
            raise RecordError(stray.row, stray.field, "the text is not valid Unicode", "invalid_text")
    return batch, schema


def _label(value: Any) -> str:
    """The same text for a value whatever format it came in: 7, 7.0 and "7" are one key. Empty if missing."""
    if isinstance(value, str):
        return "" if (label := value.strip()) == "?" else label
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def read_text(name: str, column: Column, *, is_key: bool) -> Text:
    codes, values = distinct(column)
    return coded_text(name, codes.copy(), values, is_key=is_key)


class PackedKeys(Text):
    """Keys as Arrow has them, end to end in `utf8`. Codes and labels, which take far longer, are made on demand."""

    def __init__(self, name: str, column: ArrowArray) -> None:
        self._name, self._column = name, column
        _, ends, content = column.buffers()
        offsets = np.frombuffer(ends, _OFFSET_TYPES[str(column.type)], column.offset + len(column) + 1)[column.offset :]
        self.utf8 = np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]].copy()
        self.offsets = offsets.astype(np.int64) - offsets[0]

    @classmethod
    def of(cls, name: str, column: Column) -> "PackedKeys | None":
        """Only for a column that `read_text` is sure to accept."""
        if not is_arrow(column) or column.null_count or str(column.type) not in _OFFSET_TYPES:
            return None
        packed = cls(name, column)
        return packed if np.diff(packed.offsets).max(initial=0) <= MAX_KEY_LENGTH else None

    def take(self, rows: Ints) -> "PackedKeys":
        return PackedKeys(self._name, pick(self._column, rows))

    def __getattr__(self, name: str) -> object:
        if name not in ("codes", "labels"):
            raise AttributeError(name)
        self.__dict__ |= vars(read_text(self._name, self._column, is_key=True))
        return self.__dict__[name]


def coded_text(name: str, codes: Ints, values: list[Any], *, is_key: bool) -> Text:
    """`codes` index `values`, or are `NO_TEXT`."""
    if len(values) == 1 and 0 < len(label := _label(values[0])) < 100 and label.isascii():
        return Text(codes, [label])  # one record a request is the commonest traffic
    plain = set(map(type, values)) == {str} and "?" not in values and list(map(str.strip, values)) == values
    labels = values if plain else list(map(_label, values))
    if not is_unicode("".join(labels)) or (is_key and max(map(len, labels), default=0) > MAX_KEY_LENGTH):
        for code, label in enumerate(labels):
            if not is_unicode(label) or (is_key and len(label) > MAX_KEY_LENGTH):
                cause = f"a key is at most {MAX_KEY_LENGTH:,} characters" if is_unicode(label) else "not valid Unicode"
                raise RecordError(int(np.argmax(codes == code)), name, cause, "invalid_text")
    if plain and "" not in labels and len(set(labels)) == len(labels):
        return Text(codes, labels)
    code_of: dict[str, int] = {}
    recoded = [code_of.setdefault(label, len(code_of)) if label else NO_TEXT for label in labels]
    return Text(np.array([*recoded, NO_TEXT], np.int64)[codes], list(code_of))


def add_times(
    batch: Batch, schema: Schema, settings: StreamSettings, columns: Columns, *, keep_bad_times: bool
) -> Schema:
    parts = [columns.named[name] for name in schema.time_field if name in columns.named]
    name = schema.time_field[0]
    if name not in columns.named:
        batch.times = np.full(len(batch), NO_TIME)
        return schema
    times, zoned = read_times(parts, schema)
    batch.times = times
    if len(bad := np.flatnonzero(times == UNREADABLE)):
        texts = _joined(parts, bad)
        if not keep_bad_times or len(bad) > max(len(times) / 2, 1):
            order = f" with date_order {schema.date_order}" if schema.date_order else ""
            cause = f"{quoted(texts[0])} is not a time that can be read{order}; ISO 8601 is like 2026-03-01T10:00:00Z"
            raise RecordError(int(bad[0]), name, cause, "invalid_time")
        batch.strays += [Stray(row, name, text) for row, text in zip(bad.tolist(), texts, strict=True)]
        times[bad] = NO_TIME
    if settings.timezone == "UTC" or zoned.all():
        return schema
    keys = [batch.texts[name] for name in settings.key_fields or schema.evident_key if name in batch.texts]

    def key_at(row: int) -> str:
        return "/".join(key.at(row) or "" for key in keys)

    hour = zones.to_utc(times, ~zoned & (times != NO_TIME), settings.zone, schema.repeated_hour, key_at)
    return replace(schema, repeated_hour=hour)


def _joined(parts: list[Column], rows: Ints) -> list[str]:
    return [" ".join(map(_label, cells)) for cells in zip(*(as_list(pick(part, rows)) for part in parts), strict=True)]
