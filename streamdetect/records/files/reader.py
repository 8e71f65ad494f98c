"""The records of a file, or of standard input, in time order and in bounded memory."""

import io
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS
from streamdetect.records.assembly import assemble, learn_ahead
from streamdetect.records.columns import CHUNK_RECORDS, Columns, RecordError
from streamdetect.records.files import ordering, stdin
from streamdetect.records.files.ordering import Numbered
from streamdetect.records.files.sources import BINARY_STARTS, Source
from streamdetect.records.schema import Role, Schema
from streamdetect.records.schema.roles import with_settings
from streamdetect.records.values.times import UNREADABLE, read_times
from streamdetect.settings import StreamSettings
from streamdetect.wording import listed, quoted

Location = str | os.PathLike[str] | bytes  # a path, "-" for standard input, or a file's contents
Item = TypeVar("Item")

_CHUNK_BYTES = 2**22


class RecordFile:
    """Iterating gives batches and the row of each record, counted from 1 without the header and blank lines.

    Text that comes through a pipe is passed on as it arrives, unsorted.
    """

    def __init__(
        self, source: Source, settings: StreamSettings, size: int | None, arriving: Iterable[bytes] | None = None
    ) -> None:
        self.settings = settings
        self.schema = with_settings(Schema(), settings)
        self.size = size  # in bytes; None for a pipe
        self.roles: dict[str, Role] = {}  # known beforehand
        self.names: dict[str, None] = {}  # of all the columns so far, in the file's order
        self._source = source
        self._arriving = arriving
        self._batch_cells = CHUNK_RECORDS * source.max_fields // 4
        self._counted_rows = self._rows_read = 0
        self._only_chunk: list[Columns] | None = None

    @property
    def expected_rows(self) -> int:
        """How many records there are in all. For a file without times this is an estimate, from the bytes read."""
        return self._counted_rows or self._rows_read * (self.size or 0) // max(self._source.position, 1)

    @property
    def notes(self) -> list[str]:
        """What was done to the file that its owner may not expect."""
        return self._source.notes

    def __iter__(self) -> Iterator[Numbered]:
        if self._arriving is not None:
            return self.in_file_order()
        rises, falls = self._count_steps()
        if not falls:
            return _read_ahead(self.in_file_order())
        self.notes.append("read from the last row up" if falls > rises else "sorted by time")
        return ordering.in_time_order(
            self._decode(ordering.backwards(self._chunks())) if falls > rises else self.in_file_order()
        )

    def in_file_order(self) -> Iterator[Numbered]:
        return self._decode((chunk, chunk.first_row + np.arange(chunk.length)) for chunk in self._chunks())

    def _chunks(self, wanted: Collection[str] | None = None) -> Iterable[Columns]:
        if self._arriving is not None:
            return self._source.chunks_of_text(self._arriving)
        return self._source.chunks(wanted) if self._only_chunk is None else self._only_chunk

    def _decode(self, chunks: Iterable[tuple[Columns, Ints]]) -> Iterator[Numbered]:
        for chunk, all_rows in chunks:
            with _naming(all_rows):
                self._learn(chunk)
            size = max(self._batch_cells // max(len(self.schema.roles), 1), 1)
            for number, columns in enumerate(chunk.runs(size)):
                with _naming(rows := all_rows[number * size :][:size]):
                    batch, self.schema = assemble(self.schema, self.settings, columns, keep_bad_times=True)
                self._rows_read += len(batch)
                yield batch, rows
        if not self.names:
            raise InputError("there are no records in the file", "no_records")
        self._require_fields()

    def _require_fields(self) -> None:
        for name in self.settings.fields or ():
            if name not in self.names:
                message = f"there is no field {quoted(name)}, only {listed(list(self.names))}"
                raise InputError(message, "missing_field", field=name)

    def _learn(self, columns: Columns) -> None:
        self.names.update(dict.fromkeys(columns.named))
        columns.roles = columns.roles | self.roles
        ahead = self._chunks if self._arriving is None else lambda _: ()
        self.schema = learn_ahead(self.schema, self.settings, columns, self._source.max_fields, ahead)

    def _count_steps(self) -> tuple[int, int]:
        """How often the time rises from one record to the next, and how often it falls."""
        top = list(islice(self._chunks(), 2))
        if len(top) < 2:
            self._only_chunk = top
        for columns in top[:1]:
            with _naming(columns.first_row + np.arange(columns.length)):
                self._learn(columns)
            if self._only_chunk is not None:
                self._require_fields()
        del top
        rises = falls = 0
        previous = np.empty(0, np.int64)
        time_field = self.schema.time_field
        for columns in self._chunks(time_field) if time_field else ():
            self._counted_rows += columns.length
            if time_field[0] in columns.named:
                timed = {name: columns.named[name] for name in time_field if name in columns.named}
                with _naming(columns.first_row + np.arange(columns.length)):
                    self._learn(Columns(timed, columns.length))
                times = read_times(list(timed.values()), self.schema)[0]
                times = np.append(previous, times[times > UNREADABLE])
                steps, previous = np.diff(times), times[-1:]
                rises, falls = rises + int(np.sum(steps > 0)), falls + int(np.sum(steps < 0))
        return rises, falls


@contextmanager
def _naming(rows: Ints) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise error.in_row(int(rows[error.record or 0])) from None


def _read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Read the next item while the caller works on this one. Both mostly run without the GIL."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


@contextmanager
def open_records(
    location: Location,
    settings: StreamSettings,
    max_bytes: int | None = None,
    *,
    chunk_bytes: int = _CHUNK_BYTES,
    max_fields: int = MAX_FIELDS,
) -> Iterator[RecordFile]:
    """Open a file of any format. `max_bytes` bounds its size after unpacking, for one from a stranger."""
    source = partial(Source, chunk_bytes=chunk_bytes, max_fields=max_fields, max_bytes=max_bytes)
    if isinstance(location, bytes):
        yield RecordFile(source(partial(io.BytesIO, location)), settings, len(location))
        return
    with ExitStack() as stack:
        path = Path(location)
        if str(location) == "-" or stat.S_ISFIFO(path.stat().st_mode) or path.is_char_device():
            file = sys.stdin.buffer if str(location) == "-" else stack.enter_context(path.open("rb"))
            pieces = stdin.arriving(file, chunk_bytes)
            first = next(pieces)
            pieces = chain([first], pieces)
            if not first.startswith(BINARY_STARTS) and not stdin.is_whole(file):
                yield RecordFile(source(io.BytesIO), settings, None, pieces)
                return
            path = Path(stack.enter_context(TemporaryDirectory())) / "input"
            with path.open("wb") as copy:
                copy.writelines(pieces)
        yield RecordFile(source(lambda: path.open("rb")), settings, path.stat().st_size)
