"""A request's body, as chunks of columns."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS, MAX_RECORD_BYTES, MAX_WHOLE_BYTES
from streamdetect.records.batch import Batch
from streamdetect.records.columns import Columns, in_chunks
from streamdetect.records.formats import json_records
from streamdetect.records.formats.delimited import DelimitedText
from streamdetect.records.formats.json_records import Part, Place
from streamdetect.records.formats.text import Recoder, as_utf8, in_pieces, whole_lines
from streamdetect.records.schema import Schema
from streamdetect.wording import quoted

Shortcut = Callable[[bytes], Batch | Columns | None]  # reads JSON of known fields, or declines

_ARROW_STARTS = (b"\xff\xff\xff\xff", b"ARROW1")
# What clients send when their user names no type. The bytes decide.
_VAGUE_TYPES = ("application/x-www-form-urlencoded", "application/octet-stream", "text/plain", "*/*")
_TYPES = "application/json, application/x-ndjson, text/csv or application/vnd.apache.arrow.stream"


class Body(NamedTuple):
    data: bytes
    content_type: str | None

    @property
    def media_type(self) -> str:
        """Empty if the bytes must decide."""
        media_type = (self.content_type or "").partition(";")[0].strip().lower()
        return "" if media_type in _VAGUE_TYPES else media_type

    @property
    def may_be_json(self) -> bool:
        return "json" in (self.media_type or "json")

    @property
    def is_arrow(self) -> bool:
        return "arrow" in media_type if (media_type := self.media_type) else self.data.startswith(_ARROW_STARTS)

    def columns(self, schema: Schema) -> Iterator[Columns]:
        return (chunk for chunk in self.chunks(schema, lambda _: None) if isinstance(chunk, Columns))

    def chunks(self, schema: Schema, shortcut: Shortcut) -> Iterable[Batch | Columns]:
        """At least one chunk, which may have no records."""
        data, media_type = self.data, self.media_type
        vague, is_short = not media_type, len(data) <= MAX_RECORD_BYTES
        if is_short and self.may_be_json and (known := shortcut(data)) is not None:
            return (known,)
        if self.is_arrow:
            from streamdetect.records.formats import arrow

            return arrow.body_chunks(data, MAX_FIELDS, MAX_WHOLE_BYTES)
        if not vague and not any(word in media_type for word in ("json", "csv", "tab-separated", "tsv")):
            message = f"cannot read Content-Type {quoted(media_type)}; send {_TYPES}"
            raise InputError(message, "unsupported_media_type", status=415)
        if data.startswith(b"\x1f\x8b"):
            raise InputError("the body is compressed; add Content-Encoding: gzip", "invalid_format", status=400)
        pieces = as_utf8(in_pieces(data, MAX_RECORD_BYTES))
        first = b"".join(pieces) if is_short else next((piece for piece in pieces if not piece.isspace()), b"")
        if not first or first.isspace():
            raise InputError("the body is empty", "empty_body", status=400)
        if "json" in media_type or (vague and json_records.starts_like_json(first)):
            if is_short:
                return _json_chunks([Part(Recoder()(first), Place(), {})], lambda _: None)
            from streamdetect.records.formats import json_parts  # loads numba

            return _json_chunks(json_parts.parts(chain([first], pieces), MAX_RECORD_BYTES), shortcut)
        if b"\n" not in first and b"\r" not in first and (vague or len(first) > 200):
            message = (
                f"the body is one line that is not JSON. Send {_TYPES}; "
                "with curl, use --data-binary for CSV, since -d drops a file's line breaks"
            )
            raise InputError(message, "invalid_format", status=400)
        return _csv_chunks([first] if is_short else whole_lines(chain([first], pieces), MAX_RECORD_BYTES), schema)


def _json_chunks(parts: Iterable[Part], shortcut: Shortcut) -> Iterator[Batch | Columns]:
    for part in parts:
        if not part.shared and (known := shortcut(part.text)) is not None:
            yield known
        else:
            yield from in_chunks(part.records(), json_records.to_columns, MAX_FIELDS)


def _csv_chunks(blocks: Iterable[bytes], schema: Schema) -> Iterator[Columns]:
    reader = DelimitedText(MAX_FIELDS, schema.roles, pad_short_rows=False)
    for block in map(Recoder(), blocks):
        for columns in reader.read(block):
            headless = reader.layout is not None and reader.layout.header is None
            if headless and columns.length and schema.roles and schema.roles.keys().isdisjoint(columns.named):
                raise InputError("the CSV needs a header line, since this stream's fields have names", "invalid_csv")
            yield columns
