"""Arrow data as columns."""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
import pyarrow as pa

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NESTING, MAX_WHOLE_BYTES
from streamdetect.records import json_records
from streamdetect.records.batch import Stray
from streamdetect.records.columns import ArrowArray, Columns, Room, check_size, field_names, in_chunks, quoted
from streamdetect.records.schema import Role

METADATA_KEY = b"streamdetect"
_FILE_START = b"ARROW1"
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3  # kinds of message in Arrow's Message.fbs
_BUFFER_BYTES = 256  # what Arrow spends on each buffer, however short


class Declared(msgspec.Struct):
    """What our own streams add to their columns, so that the receiver has nothing to guess."""

    roles: dict[str, Role] = {}
    evident_key: tuple[str, ...] | None = None
    strays: list[Stray] = []


@contextmanager
def refusing_damage(format_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError, struct.error) as error:
        cause = ascii(str(error).partition("\n")[0][:200])[1:-1]
        raise InputError(f"not valid {format_name}: {cause}", "invalid_format", status=400) from None


def body_chunks(data: bytes, max_fields: int, max_bytes: int) -> Iterator[Columns]:
    with refusing_damage("Arrow IPC"):
        stream = pa.py_buffer(_stream_in_file(data) if data.startswith(_FILE_START) else data)
        _check_unpacked_size(stream, max_bytes)
        table = pa.ipc.open_stream(stream).read_all()
        own = (table.schema.metadata or {}).get(METADATA_KEY)
        declared = msgspec.json.decode(own, type=Declared) if own else Declared()
        begin = 0
        for columns in _validated(table, max_fields):
            columns.roles, columns.evident_key = declared.roles, declared.evident_key
            columns.strays = [
                stray.in_row(stray.row - begin)
                for stray in declared.strays
                if 0 <= stray.row - begin < columns.length and stray.field in columns.named
            ]
            begin += columns.length
            yield columns


def _stream_in_file(data: bytes) -> bytes:
    """The file format is a stream between a mark and a footer, except that polars leaves the schema unframed."""
    first = re.match(rb"(?s)(?:.{8})+?(?=\xff{4})", data[: 2**24])
    schema, rest = (data[8 : first.end()], data[first.end() :]) if first else (b"", b"")
    return b"\xff" * 4 + struct.pack("<i", len(schema)) + schema + rest if any(schema) else rest


def ipc_chunks(
    file: IO[bytes], wanted: Collection[str] | None, cells: int, max_fields: int, max_bytes: int | None
) -> Iterator[Columns]:
    if max_bytes:
        yield from body_chunks(file.read(), max_fields, min(max_bytes, MAX_WHOLE_BYTES))
        return
    with refusing_damage("Arrow IPC"):
        is_file = file.read(len(_FILE_START)) == _FILE_START
        file.seek(0)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file)
        step = _rows_in(cells, len(reader.schema))
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)
            for start in range(0, batch.num_rows, step):
                yield from in_chunks(batch.slice(start, step), to_columns, max_fields)


def parquet_chunks(
    file: IO[bytes], wanted: Collection[str] | None, cells: int, max_fields: int, max_bytes: int | None
) -> Iterator[Columns]:
    from pyarrow.parquet import ParquetFile

    with refusing_damage("Parquet"):
        reader = ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        about = reader.metadata
        if max_bytes:
            check_size(about.num_rows, about.num_columns, max_fields)
            _check_bytes(sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups)), max_bytes)
            # Text that repeats is small in the file, and must stay so.
            texts = [column.name for column in reader.schema_arrow if "string" in str(column.type)]
            reader = ParquetFile(file, read_dictionary=texts)
        names = list(wanted) if wanted and set(wanted) <= set(reader.schema_arrow.names) else None
        for batch in reader.iter_batches(_rows_in(cells, about.num_columns), columns=names, use_threads=False):
            yield from _validated(batch, max_fields)


def _rows_in(cells: int, fields: int) -> int:
    return max(cells // max(fields, 1), 64)


def _validated(table: pa.Table | pa.RecordBatch, max_fields: int) -> Iterator[Columns]:
    check_size(table.num_rows, table.num_columns, max_fields)
    table.validate(full=True)
    return in_chunks(table, to_columns, max_fields)


def _check_bytes(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"the data unpacks to more than {max_bytes:,} bytes", "too_large", status=413)


def _check_unpacked_size(data: pa.Buffer, max_bytes: int) -> None:
    """Arrow allocates whatever size a compressed buffer claims, so add up the claims first."""
    total = 0
    for message in pa.ipc.MessageReader.open_stream(data):
        total += sum(size + _BUFFER_BYTES for size in _claimed_sizes(message.metadata.to_pybytes(), message.body))
        _check_bytes(total, max_bytes)


def _claimed_sizes(header: bytes, body: pa.Buffer) -> Iterator[int]:
    def number(code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, header, at)[0])

    def member(table: int, index: int) -> int:
        """Where a member of a flatbuffer table is, or 0 if it is absent."""
        layout = table - number("i", table)
        offset = number("H", layout + 4 + 2 * index) if 4 + 2 * index < number("H", layout) else 0
        return offset and table + offset

    def follow(at: int) -> int:
        return at + number("I", at)

    message = follow(0)
    kind = number("B", member(message, 1))
    if kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        return
    batch = follow(member(message, 2))
    if kind == _DICTIONARY_BATCH:
        batch = follow(member(batch, 1))
    buffers = follow(member(batch, 2))
    for start, length in struct.iter_unpack("<qq", header[buffers + 4 :][: 16 * number("I", buffers)]):
        compressed = member(batch, 3) and length >= 8
        yield max(length, struct.unpack_from("<q", body, start)[0] if compressed else 0)


def to_columns(table: pa.Table | pa.RecordBatch, room: Room) -> Columns:
    room.check(table.num_rows, table.num_columns)
    columns = Columns({}, table.num_rows)
    for name, array in zip(field_names(table.schema.names), table.columns, strict=True):
        add_array(columns, name, array, 1, room)
    return columns


def add_array(columns: Columns, name: str, array: ArrowArray, depth: int, room: Room) -> None:
    if depth > MAX_NESTING:
        raise InputError(
            f"field {quoted(name)}: nested more than {MAX_NESTING} deep", "too_deep", field=name, status=413
        )
    room.check(columns.length, len(columns.named) + 1)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks or [pa.nulls(0, array.type)])
    kind, types = array.type, pa.types
    if types.is_struct(kind):
        for member, inner in zip(kind, array.flatten(), strict=True):
            add_array(columns, f"{name}.{member.name}", inner, depth + 1, room)
    elif types.is_nested(kind) and hasattr(array, "values"):
        _count_nested(array, 0, room)
        json_records.add_column(columns, name, array.to_pylist(maps_as_pydicts="lossy"), depth, room)
    elif not types.is_null(kind):
        columns.named[name] = _plain(name, array)


def _count_nested(array: ArrowArray, count: int, room: Room) -> int:
    """Add to `count` the Python objects that the array would become, and refuse too many before they are made."""
    import pyarrow.compute as pc

    kind, count = array.type, count + len(array)
    room.check(count, 1)
    if pa.types.is_map(kind):
        array = array.view(pa.list_(kind.field(0)))
    if pa.types.is_struct(kind):
        for inner in array.flatten():
            count = _count_nested(inner, count, room)
    elif hasattr(array, "flatten"):
        room.check(count + (pc.sum(pc.list_value_length(array)).as_py() or 0), 1)
        count = _count_nested(array.flatten(), count, room)
    return count


def _plain(name: str, array: ArrowArray) -> ArrowArray:
    """The array as one of the few types that the rest of the package reads."""
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        values = _plain(name, array.dictionary)
        if types.is_large_string(values.type):
            return pa.DictionaryArray.from_arrays(array.indices, values)
        return values.take(array.indices)
    if types.is_timestamp(kind) or types.is_date(kind):
        return array.cast(pa.timestamp("us", "UTC" if getattr(kind, "tz", None) else None), safe=False)
    if types.is_floating(kind) or types.is_decimal(kind):
        return (array.cast(pa.string()) if types.is_decimal(kind) else array).cast(pa.float64())
    if types.is_integer(kind) or types.is_boolean(kind):
        return array
    if types.is_duration(kind):
        return array.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)
    try:
        if isinstance(kind, pa.UuidType):
            return pa.array([value and str(value) for value in array.to_pylist()], pa.large_string())
        return array.cast(pa.large_string())
    except pa.ArrowException:
        message = f"field {quoted(name)}: values of type {quoted(kind)} are neither numbers, times nor text"
        raise InputError(message, "unsupported_type", field=name) from None
