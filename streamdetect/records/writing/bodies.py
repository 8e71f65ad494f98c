"""A table as request bodies."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from streamdetect.errors import InputError
from streamdetect.records.batch import pieces
from streamdetect.records.decoder import Decoder
from streamdetect.records.formats import json_records
from streamdetect.records.writing.export import to_arrow
from streamdetect.settings import StreamSettings

ARROW = "application/vnd.apache.arrow.stream"


def bodies(table: Any, size: int, settings: Callable[[], StreamSettings]) -> Iterator[tuple[bytes, str]]:
    """Each body of at most `size` records, with its content type.

    Dicts go as they are. Any other table is read here as `Pipeline` would read it, by the stream's `settings`.
    """
    if isinstance(table, Mapping) and not any(np.ndim(value) for value in table.values()):
        table = [table]
    if isinstance(table, list) and all(isinstance(record, Mapping) for record in table[:1]):
        for begin in range(0, max(len(table), 1), size):
            yield _as_json(table[begin : begin + size]), "application/json"
    else:
        batch, decoder = Decoder(settings()).table(table)
        for piece in pieces(batch, size):
            yield to_arrow(piece, decoder.schema), ARROW


def _as_json(records: list[Any]) -> bytes:
    try:
        return json_records.encode(records)
    except TypeError as error:
        raise InputError(str(error), "unsupported_type") from None
