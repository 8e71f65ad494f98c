"""A file of any format, as a series of chunks of columns."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from streamdetect.errors import InputError
from streamdetect.limits import MAX_RECORD_BYTES, MAX_WHOLE_BYTES
from streamdetect.records.columns import Columns, RecordError, check_size, in_chunks
from streamdetect.records.formats import json_records
from streamdetect.records.formats.delimited import DelimitedText
from streamdetect.records.formats.text import Recoder, as_utf8, whole_lines
from streamdetect.wording import listed

Opener = Callable[[], IO[bytes]]

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP, _PARQUET, _ARROW_FILE, _ARROW_STREAM, _OLD_EXCEL = (
    b"PK\x03\x04",
    b"PAR1",
    b"ARROW1",
    b"\xff" * 4,
    b"\xd0\xcf\x11\xe0",
)
BINARY_STARTS = (*_COMPRESSIONS, _ZIP, _PARQUET, _ARROW_FILE, _ARROW_STREAM, _OLD_EXCEL)
_DAMAGE = (zipfile.BadZipFile, OSError, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
_LONGEST_COLUMNS = 16 * 2**20  # of a stranger's JSON object with a list for each field, which is parsed whole
_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|readme|licen[sc]e)|/$|\.(md|pdf|html|names)$", re.IGNORECASE)


class Source:
    """Can be read any number of times. `max_bytes` bounds what a file may unpack to."""

    def __init__(self, opener: Opener, chunk_bytes: int, max_fields: int, max_bytes: int | None) -> None:
        self.notes: list[str] = []
        self.position = 0  # in the bytes of the file, during the latest reading
        self._opener = opener
        self._chunk_bytes = chunk_bytes
        self.max_fields = max_fields
        self._max_bytes = max_bytes

    def chunks(self, wanted: Collection[str] | None = None) -> Iterator[Columns]:
        """The records in file order. Only the `wanted` columns are sure to be there."""
        with ExitStack() as stack:
            file = stack.enter_context(self._opener())
            try:
                for columns in self._numbered(self._read(file, wanted, stack, layers=0)):
                    self.position = file.tell()
                    yield columns
            except _DAMAGE as error:
                raise InputError(
                    f"the file cannot be read or unpacked: {error}", "invalid_format", status=400
                ) from None

    def chunks_of_text(self, pieces: Iterable[bytes]) -> Iterator[Columns]:
        """The records in text that arrives bit by bit."""
        return self._numbered(self._read_text(pieces, None))

    def _numbered(self, chunks: Iterable[Columns]) -> Iterator[Columns]:
        count = 0
        try:
            for columns in chunks:
                columns.first_row = count + 1
                count += columns.length
                if self._max_bytes:
                    check_size(count, len(columns.named), self.max_fields)
                if columns.length:
                    yield columns
        except RecordError as error:
            raise error.in_row(count + (error.record or 0) + 1) from None

    def _read(
        self, file: IO[bytes], wanted: Collection[str] | None, stack: ExitStack, layers: int
    ) -> Iterable[Columns]:
        start = file.read(8)
        file.seek(0)
        if layers > 2:
            raise InputError("the file is packed too many times over", "invalid_format", status=400)
        for magic, unpack in _COMPRESSIONS.items():
            if start.startswith(magic):
                return self._read(stack.enter_context(unpack(file)), wanted, stack, layers + 1)
        if start.startswith(_OLD_EXCEL):
            raise InputError(
                "this is an .xls or encrypted workbook; save it as .xlsx or CSV", "invalid_format", status=415
            )
        if not start.startswith(BINARY_STARTS):
            return self._read_text(self._pieces(file), wanted)
        if layers:  # these formats jump about, which is slow in a compressed stream
            file = self._unpacked(file)
        if not start.startswith(_ZIP):
            from streamdetect.records.formats import arrow

            read = arrow.parquet_chunks if start.startswith(_PARQUET) else arrow.ipc_chunks
            return read(file, wanted, self._chunk_bytes // 8, self.max_fields, self._max_bytes)
        archive = stack.enter_context(zipfile.ZipFile(file))
        self._check_unpacked(sum(member.file_size for member in archive.infolist()))
        if "xl/workbook.xml" in archive.namelist():
            return self._read_text(self._bounded(self._sheet_as_csv(file)), wanted)
        members = [member for member in archive.infolist() if not _NOT_DATA.search(member.filename)]
        if len(members) != 1 or members[0].flag_bits & 1:
            held = listed([member.filename for member in members]) or "none"
            raise InputError(f"a zip file must hold one data file with no password; this has {held}", "invalid_format")
        return self._read(stack.enter_context(archive.open(members[0])), wanted, stack, layers + 1)

    def _unpacked(self, file: IO[bytes]) -> IO[bytes]:
        whole = io.BytesIO()
        for piece in self._pieces(file):
            whole.write(piece)
            self._check_unpacked(whole.tell(), MAX_WHOLE_BYTES)
        whole.seek(0)
        return whole

    def _pieces(self, file: IO[bytes]) -> Iterator[bytes]:
        return self._bounded(iter(partial(file.read, self._chunk_bytes), b""))

    def _bounded(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        total = 0
        for piece in pieces:
            total += len(piece)
            self._check_unpacked(total)
            yield piece

    def _check_unpacked(self, size: int, most: float = math.inf) -> None:
        if self._max_bytes and size > (limit := min(self._max_bytes, most)):
            raise InputError(f"the file unpacks to more than {limit:,} bytes", "too_large", status=413)

    def _read_text(self, pieces: Iterable[bytes], wanted: Collection[str] | None) -> Iterator[Columns]:
        pieces = as_utf8(pieces)
        first = next(pieces, b"")
        if json_records.starts_like_json(first):
            from streamdetect.records.formats import json_parts  # loads numba

            longest = _LONGEST_COLUMNS if self._max_bytes else None
            for number, part in enumerate(json_parts.parts(chain([first], pieces), longest)):
                for records in [part.records()] if number else json_records.unfolded(part.records()):
                    yield from in_chunks(records, json_records.to_columns, self.max_fields)
            return
        reader = DelimitedText(self.max_fields, pad_short_rows=True)
        blocks = whole_lines(chain([first], pieces), MAX_RECORD_BYTES if self._max_bytes else MAX_WHOLE_BYTES)
        for block in map(Recoder(), blocks):
            for columns in reader.read(block, wanted):
                self.notes += [note for note in reader.notes if note not in self.notes]
                yield columns

    def _sheet_as_csv(self, file: IO[bytes]) -> Iterator[bytes]:
        """A workbook has the same title rows and typed-in words as a CSV file, so it is read as one."""
        from streamdetect.records.formats.workbook import first_sheet

        rows = first_sheet(file, self.notes)
        while True:
            text = io.StringIO()
            csv.writer(text).writerows(islice(rows, 2_000))
            if not text.tell():
                return
            yield text.getvalue().encode()
