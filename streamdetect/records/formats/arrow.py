"""Arrow data as columns."""

import re
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import msgspec
import pyarrow as pa

from streamdetect.errors import InputError
from streamdetect.limits import MAX_WHOLE_BYTES
from streamdetect.records.batch import Stray
from streamdetect.records.columns import Columns, Room, check_size, field_names, in_chunks
from streamdetect.records.formats.arrow_columns import Flattener, all_types, is_view, unsupported, viewed_bytes
from streamdetect.records.schema import Role

METADATA_KEY = b"streamdetect"
_FILE_START = b"ARROW1"
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3  # kinds of message in Arrow's Message.fbs
_BUFFER_BYTES = 256  # what Arrow spends on each buffer, however short
_ARRAY_BYTES = 512  # and on each array
_LISTED_BYTES = 16  # and on each value in a list of Parquet
_RUN_BYTES = 2**24  # of short batches that are read as one
_MOST_REPEATS = 16  # times the limit on bytes, in dictionaries that Arrow checks again for each batch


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
        reader = pa.ipc.open_stream(stream)
        own = (reader.schema.metadata or {}).get(METADATA_KEY)
        declared = msgspec.json.decode(own, type=Declared) if own else Declared()
        begin = 0
        for columns in _bounded(reader, reader.schema, max_fields, max_bytes):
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
        _check_parquet_types(reader.schema_arrow)
        names = list(wanted) if wanted and set(wanted) <= set(reader.schema_arrow.names) else None
        options = {"batch_size": _rows_in(cells, about.num_columns), "columns": names, "use_threads": False}
        if not max_bytes:
            for batch in reader.iter_batches(**options):
                yield from _validated(batch, max_fields)
            return
        _check_parquet_size(reader, max_fields, max_bytes)
        # Text that repeats is small in the file, and must stay so. Nested dictionaries cannot span row groups.
        texts = [at for at in range(about.num_columns) if about.schema.column(at).physical_type == "BYTE_ARRAY"]
        reader = ParquetFile(file, read_dictionary=texts)
        batches = (
            batch for at in range(about.num_row_groups) for batch in reader.iter_batches(row_groups=[at], **options)
        )
        if (first := next(batches, None)) is not None:
            yield from _bounded(chain([first], batches), first.schema, max_fields, max_bytes)


def _check_parquet_types(schema: pa.Schema) -> None:
    """Arrow aborts the process when it reads no values into an extension of a dictionary."""
    for column in schema:
        for kind in all_types(column.name, column.type):
            if isinstance(kind, pa.BaseExtensionType) and pa.types.is_dictionary(kind.storage_type):
                raise unsupported(column.name, kind)


def _check_parquet_size(file: Any, max_fields: int, max_bytes: int) -> None:
    about = file.metadata
    check_size(about.num_rows, about.num_columns, max_fields)
    # Lists, and values of a fixed length, are unpacked in full however often they repeat.
    columns = map(about.schema.column, range(about.num_columns))
    costs = [max(column.length, 0) + _LISTED_BYTES * (column.max_repetition_level > 0) for column in columns]
    size = 0
    for number in range(about.num_row_groups):
        group = about.row_group(number)
        if any(costs):  # `group.column` aborts the process on damage, for which reading no rows raises an error
            next(file.reader.iter_batches(0, [number], use_threads=False), None)
        size += sum(cost * max(group.column(at).num_values, 0) for at, cost in enumerate(costs) if cost)
        size += max(group.total_byte_size, 0)
        _check_bytes(size, max_bytes)


def _rows_in(cells: int, fields: int) -> int:
    return max(cells // max(fields, 1), 64)


def _bounded(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, max_fields: int, max_bytes: int
) -> Iterator[Columns]:
    """A stranger's batches, as at least one chunk. They are not all held, since each may have its own dictionary."""
    kinds = [kind for column in schema for kind in all_types(column.name, column.type)]
    has_views = any(map(is_view, kinds))
    run: list[pa.RecordBatch] = []
    held = checked = viewed = 0
    for batch in batches:
        if held > _RUN_BYTES:
            yield from _validated(pa.Table.from_batches(run), max_fields)
            run, held = [], 0
        if has_views:
            batch.validate()
            viewed += sum(map(viewed_bytes, batch.columns))
        size = batch.get_total_buffer_size() + _ARRAY_BYTES * len(kinds)
        held, checked = held + size, checked + size
        _check_bytes(max(viewed, checked // _MOST_REPEATS), max_bytes)
        run.append(batch)
    yield from _validated(pa.Table.from_batches(run, schema), max_fields)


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
    flattener = Flattener(columns, room)
    for name, array in zip(field_names(table.schema.names), table.columns, strict=True):
        flattener.add(name, array)
    return columns
