"""Making a stream of a file."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from streamdetect.errors import InputError
from streamdetect.limits import MAX_CELLS, MAX_RECORD_BYTES, MAX_UNPACKED_BYTES
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.files.reader import open_records
from streamdetect.service.http.parameters import QueryModel, TheService, body_of, gives
from streamdetect.service.http.responses import json_response
from streamdetect.settings import StreamSettings

router = APIRouter(prefix="/v1/streams/{name}", tags=["records"])

_TAKES_A_FILE = {
    "requestBody": {"required": True, "content": {"application/octet-stream": {"schema": {"format": "binary"}}}}
}


class Reading(QueryModel):
    """The settings that a file may leave in doubt."""

    time_field: str | None = None
    key_field: str | None = None
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal_mark: Literal[".", ","] | None = None


class Loaded(BaseModel):
    accepted: int
    incidents: int
    notes: list[str] = Field(description="What was done to the file, and values that could not be read.")


@router.post("/file", responses=gives(Loaded), openapi_extra=_TAKES_A_FILE)
async def post_file(name: str, request: Request, service: TheService, reading: Annotated[Reading, Query()]) -> Response:
    """Make a new stream of a file in any format that `scan` reads, as backfill. It appears whole, or not at all."""
    given = reading.model_dump(exclude_none=True)
    settings = StreamSettings.read(service.settings.streams.get(name, StreamSettings()).model_dump() | given)
    notes: list[str] = []
    async with body_of(request) as contents, service.heavy_work:
        reply = await service.stream_for_writing(name).post_file(partial(_read, contents, notes), settings)
    incidents = sum(alert["state"] == "open" for alert in reply.alerts)
    return json_response({"accepted": reply.accepted, "incidents": incidents, "notes": notes})


def _read(contents: bytes, notes: list[str], decoder: Decoder) -> Iterator[tuple[Batch, Decoder]]:
    cells = unreadable = 0
    with open_records(contents, decoder.settings, MAX_UNPACKED_BYTES, chunk_bytes=MAX_RECORD_BYTES) as file:
        for batch, _ in file:
            cells += len(batch) * (len(batch.fields) + len(batch.texts) + 1)
            unreadable += len(batch.strays)
            if cells > MAX_CELLS:
                message = f"the file has over {MAX_CELLS:,} values; post it with `streamdetect replay`"
                raise InputError(message, "too_large", status=413)
            yield batch, decoder
        if not file.schema.fields("number"):
            raise InputError("there is no numeric field to score; for a table of categories, use `streamdetect report`")
        notes[:] = file.notes + [f"values that cannot be read, and count as missing: {unreadable:,}"] * bool(unreadable)
        yield replace(file.schema.blank(), evident_key=file.schema.evident_key), Decoder(decoder.settings, file.schema)
