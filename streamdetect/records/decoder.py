"""The one way in for request bodies and for tables in memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS
from streamdetect.records.assembly import assemble, learn, learn_ahead
from streamdetect.records.batch import Batch, concatenate
from streamdetect.records.body import Body
from streamdetect.records.columns import CHUNK_RECORDS, Columns, RecordError, Room, check_size
from streamdetect.records.formats import frames
from streamdetect.records.schema import Schema
from streamdetect.records.schema.roles import with_settings
from streamdetect.settings import StreamSettings

if TYPE_CHECKING:
    from streamdetect.records.known_fields import KnownFields

_SCANNED_BYTES, _PARSED_BYTES = 2**19, 2**12
_SLICE_CELLS = 2**17  # each may hold a word, and so become a Python object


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
        from streamdetect.records.known_fields import KnownFields  # loads numba, which a client has no use for

        return KnownFields(self.settings, self.schema)

    def slices(self, data: bytes, content_type: str | None = None) -> Iterator[tuple[Batch, "Decoder"]]:
        """Read a JSON object or array, NDJSON, CSV or an Arrow IPC stream, as one or more batches of bounded size."""
        body, decoder, count = Body(data, content_type), self, 0

        def scan(text: bytes) -> Batch | Columns | None:
            known = decoder._known  # the latest, since the first chunks may settle the schema
            return known.json(text, CHUNK_RECORDS * MAX_FIELDS) if known else None

        try:
            for chunk in body.chunks(self.schema, scan):
                for batch, following in decoder._assemble(chunk, body):
                    count, decoder = count + len(batch.values), following
                    check_size(count, len(decoder.schema.roles), MAX_FIELDS)
                    yield batch, decoder
        except RecordError as error:
            raise error.after(count) from None
        except InputError as error:
            error.record = None if error.record is None else count + error.record
            raise

    def at_once(self, data: bytes, content_type: str | None = None) -> Iterator[tuple[Batch, "Decoder"]]:
        """As `slices` for a body that is sure to be quick to read, and otherwise nothing.

        A short body can be slow: compressed Arrow, or sparse records that each get all of a wide stream's fields.
        """
        body = Body(data, content_type)
        if len(data) <= _SCANNED_BYTES and self._known and (content_type == "application/json" or body.may_be_json):
            batch = self._known.json(data, _SLICE_CELLS)
            if isinstance(batch, Batch):
                yield batch, self
                return
        if len(data) <= _PARSED_BYTES and not body.is_arrow:
            yield from self.slices(data, content_type)

    def body(self, data: bytes, content_type: str | None = None) -> tuple[Batch, "Decoder"]:
        """All the slices as one batch."""
        batches, decoders = zip(*self.slices(data, content_type), strict=True)
        return concatenate(batches), decoders[-1]

    def table(self, table: Any) -> tuple[Batch, "Decoder"]:
        """Read a NumPy array, a pandas or polars frame, an Arrow table, a list of dicts or one dict."""
        known: Batch | Columns | None = None
        if type(table) is np.ndarray and self._known:
            known = self._known.array(table)
        elif (type(table) is dict or (type(table) is list and table and type(table[0]) is dict)) and self._known:
            known = self._known.dicts(table)
        columns = frames.to_columns(table, self.settings.fields, Room(MAX_FIELDS)) if known is None else known
        return self._decode(columns, pack_keys=True)

    def _decode(self, columns: Batch | Columns, *, pack_keys: bool = False) -> tuple[Batch, "Decoder"]:
        if isinstance(columns, Batch):
            return columns, self
        schema = learn(self.schema, self.settings, columns, MAX_FIELDS)
        batch, schema = assemble(schema, self.settings, columns, keep_bad_times=False, pack_keys=pack_keys)
        return batch, self._with(schema)

    def _assemble(self, chunk: Batch | Columns, body: Body) -> Iterator[tuple[Batch, "Decoder"]]:
        if isinstance(chunk, Batch):
            yield chunk, self
            return
        schema = learn_ahead(self.schema, self.settings, chunk, MAX_FIELDS, lambda _: body.columns(self.schema))
        decoder = self
        for columns in chunk.runs(_SLICE_CELLS // max(len(schema.roles), 1)):
            batch, schema = assemble(schema, self.settings, columns, keep_bad_times=False)
            decoder = decoder._with(schema)
            yield batch, decoder

    def _with(self, schema: Schema) -> "Decoder":
        return self if schema == self.schema else Decoder(self.settings, schema)
