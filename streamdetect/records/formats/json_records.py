"""JSON text, and Python dictionaries, as columns."""

import json
import operator
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NAME_LENGTH, MAX_NESTING
from streamdetect.records.columns import CHUNK_RECORDS, Columns, RecordError, Room, check_name, is_missing
from streamdetect.records.values.numbers import is_number
from streamdetect.wording import quoted

# Names of the list in an envelope. A record may well have a list of its own under one of the doubtful ones.
_DOUBTFUL_ENVELOPES = ("items", "results", "events", "readings")
_ENVELOPES = ("records", "data", "rows", *_DOUBTFUL_ENVELOPES)
_SCALARS = {str, int, float, bool, type(None)}
_BETWEEN_VALUES = re.compile(r"(?:[\s,\x1e]+|(?://|#|```)[^\r\n]*)*+")
_PACKED_INFINITY = re.compile(rb"\xcb[\x7f\xff]\xf0\0{6}").search
_FEWEST_IN_COLUMN = 10
_FEW_SHARED = 8
_STRICT = msgspec.json.Decoder()
# Python writes NaN and Infinity, which JSON lacks. It also refuses to read very long integers as such.
_LENIENT = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) <= 4_300 else float(digits))


class Place(NamedTuple):
    """In a text, counted from 1."""

    line: int = 1
    column: int = 1

    def after(self, text: bytes | bytearray) -> "Place":
        if (newline := text.rfind(b"\n")) < 0:
            return Place(self.line, self.column + len(text))
        return Place(self.line + text.count(b"\n"), len(text) - newline)


class Part(NamedTuple):
    """Some whole records of a longer text."""

    text: bytes
    place: Place
    shared: dict[str, Any]  # the other members of their envelope

    def records(self) -> list[Any]:
        return _with_shared(self.shared, parse(self.text, self.place))


def starts_like_json(head: bytes) -> bool:
    text = head[:4096].decode(errors="ignore")
    return bool(re.match(r'\{|\[\s*+(?:[\[\]{"]|[-\d.,\s]++[\]\s]*+$|$)', text[_skip(text, 0) :]))


def _skip(text: str, position: int) -> int:
    return _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]


def too_deep() -> InputError:
    return InputError(f"the JSON is nested more than {MAX_NESTING} deep", "too_deep", status=413)


def parse(data: bytes, place: Place = Place()) -> list[Any]:  # noqa: B008
    """The records in one JSON value, or in several such as the lines of NDJSON."""
    try:
        try:
            values = _STRICT.decode_lines(data)
        except ValueError:
            values = list(_parse_leniently(data.decode(), place))
    except RecursionError:
        raise too_deep() from None
    if len(values) == 1:
        return _records_in(values[0])
    return [record for value in values for record in _records_in(value)]


def unfolded(records: list[Any]) -> Iterator[list[Any]]:
    """A file that holds one object of equally long columns, as pandas and R write, has a record for each position."""
    record = records[0] if len(records) == 1 else None
    columns = []
    if isinstance(record, dict) and all(isinstance(column, list | dict) for column in record.values()):
        columns = [list(column.values()) if isinstance(column, dict) else column for column in record.values()]
    if record is None or len(set(map(len, columns))) != 1 or len(columns[0]) < _FEWEST_IN_COLUMN:
        yield records
        return
    rows = zip(*columns, strict=True)
    while some := [dict(zip(record, row, strict=True)) for row in islice(rows, 10 * CHUNK_RECORDS)]:
        yield some


def _parse_leniently(text: str, place: Place) -> Iterator[Any]:
    position = count = 0
    while (position := _skip(text, position)) < len(text):
        try:
            value, position = _LENIENT.raw_decode(text, position)
        except json.JSONDecodeError as error:
            column = error.colno + (place.column - 1 if error.lineno == 1 else 0)
            message = f"line {place.line + error.lineno - 1}, column {column}: not valid JSON: {error.msg}"
            record = count if text[position] == "{" else None
            raise InputError(message.removesuffix(" at"), "invalid_json", record=record, status=400) from None
        count += 1
        yield value


def _records_in(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        for name in _ENVELOPES:
            inner = value.get(name)
            if isinstance(inner, list) and all(isinstance(record, dict) for record in inner):
                shared = {other: member for other, member in value.items() if other != name}
                if not shared or _is_envelope(name, shared, inner):
                    return _with_shared(shared, inner)
    return [value]


def _is_envelope(name: str, shared: dict[str, Any], inner: list[Any]) -> bool:
    """Otherwise it is a record with a list, whose own values would be lost, or repeated for each item."""
    return bool(inner) and (name not in _DOUBTFUL_ENVELOPES or not _has_number(shared) or _has_number(inner))


def _has_number(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, dict | list):
        return not is_missing(value) and is_number(value)
    members = value.values() if isinstance(value, dict) else value
    return depth <= MAX_NESTING and any(_has_number(member, depth + 1) for member in members)


def _with_shared(shared: dict[str, Any], records: list[Any]) -> list[Any]:
    """A few members are copied into each record. Many are only referred to, since copies would dwarf the text."""
    join = operator.or_ if len(shared) <= _FEW_SHARED else lambda outer, own: ChainMap(own, outer)
    return [join(shared, record) if isinstance(record, dict) else record for record in records] if shared else records


def to_columns(records: Sequence[Any], room: Room) -> Columns:
    """Nested objects and arrays become fields named like `cpu.user` and `load.0`."""
    if not set(map(type, records)) <= {dict}:
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                cause = f'{quoted(record)} is not an object with named fields, like {{"value": 1.5}}'
                raise RecordError(row, None, cause, "not_a_record")
    columns = Columns({}, len(records))
    _add_members(columns, "", records, 1, room)
    return columns


def _add_members(columns: Columns, prefix: str, objects: Sequence[Any], depth: int, room: Room) -> None:
    if depth > MAX_NESTING:
        row = next((row for row, members in enumerate(objects) if members), 0)
        raise RecordError(row, prefix[:-1], f"nested more than {MAX_NESTING} deep", "too_deep", 413)
    members: dict[Any, Any] = dict.fromkeys(objects[0]) if objects else {}
    room.check(columns.length, len(members))
    for one in objects:
        members.update(one)
    room.check(columns.length, len(columns.named) + len(members))
    for member in members:
        name = prefix + str(member).strip() or "index"
        if len(name) > MAX_NAME_LENGTH:
            check_name(name)
        add_column(columns, name, [one.get(member) for one in objects], depth, room)


def add_column(columns: Columns, name: str, values: list[Any], depth: int, room: Room) -> None:
    """Add a column of Python values, and one more for each member of those that are nested."""
    types = set(map(type, values))
    if types == {dict} or (types == {list} and max(map(len, values)) <= room.fields):  # the usual nesting, done quickly
        if any(values):
            objects = values if dict in types else list(map(dict, map(enumerate, values)))
            _add_members(columns, name + ".", objects, depth + 1, room)
        values = [None] * len(values)
    elif not types <= _SCALARS:
        nested = [_members(value, room) for value in values]
        values = [_scalar(value) if inner is None else None for value, inner in zip(values, nested, strict=True)]
        if any(nested):
            _add_members(columns, name + ".", [inner or {} for inner in nested], depth + 1, room)
    if name in columns.named:  # both {"a": {"b": 1}} and {"a.b": 1}
        earlier = columns.named[name]
        for row, (old, new) in enumerate(zip(earlier, values, strict=True)):
            if old is not None and new is not None:
                raise RecordError(row, name, "given twice", "duplicate_field")
        values = [new if old is None else old for old, new in zip(earlier, values, strict=True)]
    columns.named[name] = values
    room.check(columns.length, len(columns.named))


def _members(value: Any, room: Room) -> Mapping[Any, Any] | None:
    if isinstance(value, list | tuple | np.ndarray):
        room.check(1, len(value))
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _scalar(value: Any) -> Any:
    """The value as `encode` writes it, so times and decimals are read from their text."""
    if type(value) in _SCALARS:
        return value
    with suppress(TypeError, ValueError, RecursionError):
        if type(plain := msgspec.to_builtins(value, enc_hook=_builtin)) in _SCALARS:
            return plain
    return str(value)


def _builtin(value: object) -> object:
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):  # a subclass, such as pandas's
        return None if value != value else value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a record cannot hold a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_builtin).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_builtin).encode


def encode(records: Any) -> bytes:
    """Python's records as JSON that `parse` reads back."""
    data = _encode(records)
    # msgspec writes an infinity as null. MessagePack is the quickest way to learn whether there was one.
    if b"null" in data and _PACKED_INFINITY(_pack(records)):
        return json.dumps(msgspec.to_builtins(records, enc_hook=_builtin)).encode()
    return data
