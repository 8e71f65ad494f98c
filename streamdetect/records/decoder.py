"""The one way in for request bodies and for tables in memory."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS, MAX_UNPACKED_BYTES
from streamdetect.records import frames, json_records
from streamdetect.records.assembly import assemble, learn
from streamdetect.records.batch import Batch
from streamdetect.records.columns import Columns, quoted
from streamdetect.records.delimited import DelimitedText
from streamdetect.records.roles import with_settings
from streamdetect.records.schema import Schema
from streamdetect.records.text import Recoder, as_utf8
from streamdetect.settings import StreamSettings

if TYPE_CHECKING:
    from streamdetect.records.known import KnownFields

_ARROW_STARTS = (b"\xff\xff\xff\xff", b"ARROW1")
# What clients send when their user names no type. The bytes decide.
_VAGUE_TYPES = ("", "application/x-www-form-urlencoded", "application/octet-stream", "text/plain", "*/*")
_TYPES = "application/json, application/x-ndjson, text/csv or application/vnd.apache.arrow.stream"


class Decoder:
    """Reads records under a stream's settings and schema.

    A decoder never changes. Each method returns the batch and the decoder for what follows it, which is this one
    unless the records taught it something.
    """

    def __init__(self, settings: StreamSettings, schema: Schema = Schema()) -> None:  # noqa: B008
        self.settings = settings
        self.schema = with_settings(schema, settings)

    @cached_property
    def _known(self) -> "KnownFields | None":
        roles = self.schema.roles
        if "number" not in roles.values() or not roles.keys() >= {*self.settings.key_fields, *self.schema.time_field}:
            return None
        from streamdetect.records.known import KnownFields  # loads numba, which a client has no use for

        return KnownFields(self.settings, self.schema)

    def body(self, data: bytes, content_type: str | None = None) -> tuple[Batch, "Decoder"]:
        """Read a JSON object or array, NDJSON, CSV or an Arrow IPC stream."""
        media_type = (content_type or "").partition(";")[0].strip().lower()
        vague = media_type in _VAGUE_TYPES
        if (vague or "json" in media_type) and self._known and (known := self._known.json(data)) is not None:
            return self._decode(known)
        if "arrow" in media_type or (vague and data.startswith(_ARROW_STARTS)):
            from streamdetect.records import arrow

            return self._decode(arrow.read_body(data, MAX_FIELDS, MAX_UNPACKED_BYTES))
        if not vague and not any(word in media_type for word in ("json", "csv", "tab-separated", "tsv")):
            message = f"cannot read Content-Type {quoted(media_type)}; send {_TYPES}"
            raise InputError(message, "unsupported_media_type", status=415)
        text = _as_text(data)
        if "json" in media_type or (vague and json_records.starts_like_json(text)):
            return self._decode(json_records.to_columns(json_records.parse(text), MAX_FIELDS))
        return self._decode(self._split_csv(text, vague))

    def table(self, table: Any) -> tuple[Batch, "Decoder"]:
        """Read a NumPy array, a pandas or polars frame, an Arrow table, a list of dicts or one dict."""
        known: Batch | Columns | None = None
        if type(table) is np.ndarray and self._known:
            known = self._known.array(table)
        elif (type(table) is dict or (type(table) is list and table and type(table[0]) is dict)) and self._known:
            known = self._known.dicts(table)
        columns = frames.to_columns(table, self.settings.fields, MAX_FIELDS) if known is None else known
        return self._decode(columns, pack_keys=True)

    def _decode(self, columns: Batch | Columns, *, pack_keys: bool = False) -> tuple[Batch, "Decoder"]:
        if isinstance(columns, Batch):
            return columns, self
        schema = learn(self.schema, self.settings, columns, MAX_FIELDS)
        batch, schema = assemble(schema, self.settings, columns, keep_bad_times=False, pack_keys=pack_keys)
        return batch, self if schema == self.schema else Decoder(self.settings, schema)

    def _split_csv(self, text: bytes, vague: bool) -> Columns:
        one_line = b"\n" not in text and b"\r" not in text
        if one_line and (vague or len(text) > 200):
            message = (
                f"the body is one line that is not JSON. Send {_TYPES}; "
                "with curl, use --data-binary for CSV, since -d drops a file's line breaks"
            )
            raise InputError(message, "invalid_format", status=400)
        reader = DelimitedText(MAX_FIELDS, self.schema.roles, pad_short_rows=False)
        columns = reader.read(text)
        headless = reader.layout is not None and reader.layout.header is None
        if headless and columns.length and self.schema.roles and self.schema.roles.keys().isdisjoint(columns.named):
            raise InputError("the CSV needs a header line, since this stream's fields have names", "invalid_csv")
        return columns


def _as_text(data: bytes) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        raise InputError("the body is compressed; add Content-Encoding: gzip", "invalid_format", status=400)
    text = Recoder()(b"".join(as_utf8([bytes(data)])))
    if not text or text.isspace():
        raise InputError("the body is empty", "empty_body", status=400)
    return text
