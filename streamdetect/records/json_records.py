"""JSON text, and Python dictionaries, as columns."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NAME_LENGTH, MAX_NESTING
from streamdetect.records.columns import Columns, RecordError, check_name, check_size, quoted
from streamdetect.records.text import Recoder

_ENVELOPES = ("records", "data", "rows", "items", "results", "events", "readings")
_SCALARS = {str, int, float, bool, type(None)}
_BETWEEN_VALUES = re.compile(r"(?:[\s,\x1e]+|(?://|#|```)[^\r\n]*)*+")
_ARRAY_START = re.compile(rb'\s*\[\s*\{\s*("[^"]*")')
_PACKED_INFINITY = re.compile(rb"\xcb[\x7f\xff]\xf0\0{6}").search
_FEWEST_IN_COLUMN = 10
_STRICT = msgspec.json.Decoder()
# Python writes NaN and Infinity, which JSON lacks. It also refuses to read very long integers as such.
_LENIENT = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 300 else float(digits))


def starts_like_json(head: bytes) -> bool:
    text = head[:4096].decode(errors="ignore")
    return bool(re.match(r'\{|\[\s*(?:[\[\]{"]|[-\d.,\s]+[\]\s]*$|$)', text[_skip(text, 0) :]))


def _skip(text: str, position: int) -> int:
    return _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]


def parse(data: bytes, first_line: int = 1) -> list[Any]:
    """The records in one JSON value, or in several such as the lines of NDJSON."""
    try:
        try:
            values = _STRICT.decode_lines(data)
        except ValueError:
            values = list(_parse_leniently(data.decode(), first_line))
    except RecursionError:
        raise InputError(f"the JSON is nested more than {MAX_NESTING} deep", "too_deep", status=413) from None
    if len(values) == 1:
        return _records_in(values[0])
    return [record for value in values for record in _records_in(value)]


def parse_pieces(pieces: Iterable[bytes]) -> Iterator[list[Any]]:
    """The records of a long text, a piece at a time: NDJSON, indented objects one after another, or one array."""
    recode = Recoder()
    rest, line, tried = b"", 1, 0
    started = False
    for piece in pieces:
        rest += piece
        if len(rest) < 2 * tried:
            continue
        head, tail = _cut(rest)
        if not head:
            tried = len(rest) if len(rest) > 2**20 else 0
            continue
        try:
            records = parse(recode(head), line)
        except InputError:
            if not tail.startswith(b"["):
                raise
            tried = len(rest)  # the cut fell inside a record, or else the fault shows again at the end
            continue
        yield records if started or len(records) > 1 else _unfolded(records)
        started = True
        rest, line, tried = tail, line + head.count(b"\n"), 0
    records = parse(recode(rest), line)
    yield records if started or len(records) > 1 else _unfolded(records)


def _cut(text: bytes) -> tuple[bytes, bytes]:
    """Whole records and the remainder, each valid as the start of a JSON text."""
    if array := _ARRAY_START.match(text):
        near_end = max(len(text) - 2**18, 0)
        if gaps := list(re.finditer(rb"\}\s*(,)\s*\{\s*" + re.escape(array[1]), text[near_end:])):
            comma = near_end + gaps[-1].start(1)
            return text[:comma] + b"]", b"[" + text[comma + 1 :]
        return b"", text
    if re.match(rb"\s*[\[{]\s*\n", text):  # indented, so only a brace at the margin ends a value
        end = text.rfind(b"\n}") + 1
        end += bool(end)
    else:
        end = text.rfind(b"}", 0, text.rfind(b"\n") + 1) + 1
    return text[:end], text[end:]


def _unfolded(records: list[Any]) -> list[Any]:
    """A file that holds one object of equally long columns, as pandas and R write, has a record for each position."""
    record = records[0] if records else None
    if not isinstance(record, dict) or not all(isinstance(column, list | dict) for column in record.values()):
        return records
    columns = [list(column.values()) if isinstance(column, dict) else column for column in record.values()]
    if len(set(map(len, columns))) != 1 or len(columns[0]) < _FEWEST_IN_COLUMN:
        return records
    return [dict(zip(record, row, strict=True)) for row in zip(*columns, strict=True)]


def _parse_leniently(text: str, first_line: int) -> Iterator[Any]:
    position = count = 0
    while (position := _skip(text, position)) < len(text):
        try:
            value, position = _LENIENT.raw_decode(text, position)
        except json.JSONDecodeError as error:
            message = f"line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON: {error.msg}"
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
                check_size(len(inner), len(shared), len(shared))
                return [shared | record for record in inner] if shared else inner
    return [value]


def to_columns(records: Sequence[Any], max_fields: int) -> Columns:
    """Nested objects and arrays become fields named like `cpu.user` and `load.0`."""
    if not set(map(type, records)) <= {dict}:
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                cause = f'{quoted(record)} is not an object with named fields, like {{"value": 1.5}}'
                raise RecordError(row, None, cause, "not_a_record")
    columns = Columns({}, len(records))
    _add_members(columns, "", records, 1, max_fields)
    return columns


def _add_members(columns: Columns, prefix: str, objects: Sequence[Any], depth: int, max_fields: int) -> None:
    if depth > MAX_NESTING:
        row = next((row for row, members in enumerate(objects) if members), 0)
        raise RecordError(row, prefix[:-1], f"nested more than {MAX_NESTING} deep", "too_deep", 413)
    members: dict[Any, Any] = {}
    for one in objects:
        members.update(one)
    check_size(columns.length, len(columns.named) + len(members), max_fields)
    for member in members:
        name = prefix + str(member).strip() or "index"
        if len(name) > MAX_NAME_LENGTH:
            check_name(name)
        add_column(columns, name, [one.get(member) for one in objects], depth, max_fields)


def add_column(columns: Columns, name: str, values: list[Any], depth: int, max_fields: int) -> None:
    """Add a column of Python values, and one more for each member of those that are nested."""
    if not set(map(type, values)) <= _SCALARS:
        nested = [_members(value, max_fields) for value in values]
        values = [_scalar(value) if inner is None else None for value, inner in zip(values, nested, strict=True)]
        if any(nested):
            _add_members(columns, name + ".", [inner or {} for inner in nested], depth + 1, max_fields)
    if name in columns.named:  # both {"a": {"b": 1}} and {"a.b": 1}
        earlier = columns.named[name]
        for row, (old, new) in enumerate(zip(earlier, values, strict=True)):
            if old is not None and new is not None:
                raise RecordError(row, name, "given twice", "duplicate_field")
        values = [new if old is None else old for old, new in zip(earlier, values, strict=True)]
    columns.named[name] = values
    check_size(columns.length, len(columns.named), max_fields)


def _members(value: Any, max_fields: int) -> Mapping[Any, Any] | None:
    if isinstance(value, list | tuple | np.ndarray):
        check_size(1, len(value), max_fields)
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
