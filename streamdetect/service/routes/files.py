"""Making a stream of a file."""

import asyncio
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from streamdetect.errors import InputError
from streamdetect.limits import MAX_CELLS, MAX_UNPACKED_BYTES
from streamdetect.records.batch import pieces
from streamdetect.records.export import to_arrow
from streamdetect.records.files import open_records
from streamdetect.records.wire import ARROW
from streamdetect.service.requests import QueryModel, TheService, body_of, gives
from streamdetect.service.responses import json_response
from streamdetect.service.service import Service
from streamdetect.settings import StreamSettings
from streamdetect.store.log import BATCH_CELLS

router = APIRouter(prefix="/v1/streams/{name}", tags=["records"])

_TAKES_A_FILE = {
    "requestBody": {"required": True, "content": {"application/octet-stream": {"schema": {"format": "binary"}}}}
}
_MOST_RECORDS_A_POST = 16_384  # each may be of another key, whose models must all fit in memory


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
    """Make a new stream of a file in any format that `scan` reads, as backfill. If it is refused, no stream remains."""
    settings = StreamSettings.read(reading.model_dump(exclude_none=True))
    async with body_of(request) as contents, service.heavy_work:
        if any(stream.engine.name == name for stream in service.streams()):
            raise InputError(f"there is already a stream called {name!r}", "stream_exists", status=409)
        stream = await service.configure(name, settings)
        try:
            return json_response(await _load(service, name, contents, settings))
        except Exception:
            with suppress(InputError):  # deleted meanwhile
                await stream.delete()
            raise


async def _load(service: Service, name: str, contents: bytes, settings: StreamSettings) -> dict[str, Any]:
    notes: list[str] = []
    accepted = incidents = 0
    with closing(_bodies(contents, settings, notes)) as bodies:
        while body := await asyncio.to_thread(next, bodies, b""):
            posted = await service.post(name, body, lambda decoder: decoder.body(body, ARROW), backfill=True)
            reply = msgspec.json.decode(posted)
            accepted += reply["accepted"]
            incidents += sum(alert["state"] == "open" for alert in reply["alerts"])
    return {"accepted": accepted, "incidents": incidents, "notes": notes}


def _bodies(contents: bytes, settings: StreamSettings, notes: list[str]) -> Generator[bytes, None, None]:
    cells = unreadable = 0
    with open_records(contents, settings, MAX_UNPACKED_BYTES) as file:
        for batch, _ in file:
            width = len(batch.fields) + len(batch.texts) + 1
            cells, unreadable = cells + len(batch) * width, unreadable + len(batch.strays)
            if cells > MAX_CELLS:
                message = f"the file has over {MAX_CELLS:,} values; post it with `streamdetect replay`"
                raise InputError(message, "too_large", status=413)
            for piece in pieces(batch, min(BATCH_CELLS // width, _MOST_RECORDS_A_POST)):
                yield to_arrow(piece, file.schema)
        if not file.schema.fields("number"):
            raise InputError("there is no numeric field to score; for a table of categories, use `streamdetect report`")
        notes += file.notes + [f"values that cannot be read, and count as missing: {unreadable:,}"] * bool(unreadable)
