"""Making, inspecting and deleting streams."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from streamdetect.errors import InputError
from streamdetect.service.http.parameters import NewFields, TheService, TheStream, gives, read_model, takes
from streamdetect.service.http.responses import json_response
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.settings import StreamSettings

router = APIRouter(prefix="/v1/streams", tags=["streams"])


class StreamStatus(BaseModel):
    name: str
    records: int
    keys: int
    fields: list[str] = Field([], description="Those that are scored.")
    missing: dict[str, int] = Field({}, description="By field, the records without a usable value.")
    late: int = Field(0, description="Records whose time is not after their key's newest.")
    invalid: int = Field(0, description="Values outside their valid range.")
    unreadable: int = Field(0, description="Values that do not fit their field, such as a word among numbers.")
    unscored: int = Field(0, description="Records of keys past the limit.")
    warm_up_left: int | None = Field(None, description="Records until the key with the fewest has scores.")
    keys_in_memory: int = 0
    evictions: int = Field(0, description="Keys moved to disk since the models were loaded.")
    busy: bool = Field(description="A long job holds the stream, so the counts above may lag.")
    error: str | None = Field(description="Why the models cannot be loaded.")
    kept_from: int = Field(description="The seq of the oldest stored record.")
    queued: int
    open_incidents: int
    skipped: dict[str, int] = Field(description="Remote write samples that made no record since the start, by cause.")
    failing_receivers: list[str] = Field(description="Webhooks and Alertmanagers that alerts are not reaching.")
    days_until_disk_full: float | None
    unapplied: str | None = Field(description="Why its entry in the server's settings file was refused.")
    generation: int
    schema_: dict[str, Any] = Field(alias="schema", description="What was understood of the records.")
    settings: StreamSettings


class StreamList(BaseModel):
    streams: list[StreamStatus]


@router.get("", responses=gives(StreamList))
async def list_streams(service: TheService) -> Response:
    open_incidents = await asyncio.to_thread(service.alerts.count_open)
    statuses = [service.status(stream, open_incidents) for stream in service.streams()]
    streams = []
    for status in await asyncio.gather(*statuses, return_exceptions=True):
        if isinstance(status, dict):
            streams.append(status)
        elif not (isinstance(status, InputError) and status.status == 404):  # deleted meanwhile
            raise status
    return json_response({"streams": streams})


@router.put("/{name}", responses=gives(StreamStatus), openapi_extra=takes(StreamSettings))
async def put_stream(
    name: str,
    request: Request,
    service: TheService,
    new_fields: NewFields = False,
    discard_models: Annotated[bool, Query(description="Rebuild although some records have expired.")] = False,
) -> Response:
    """Make a stream, or replace its settings. Its records and alerts are kept."""
    settings = await read_model(request, StreamSettings)
    stream = await service.configure(name, settings, Consent(new_fields, discard_models))
    return await get_stream(stream, service)


@router.get("/{name}", responses=gives(StreamStatus))
async def get_stream(stream: TheStream, service: TheService) -> Response:
    return json_response(await service.status(stream, service.alerts.count_open()))


@router.delete("/{name}", status_code=204)
async def delete_stream(stream: TheStream) -> None:
    """Delete a stream with its records and alerts. Its open incidents are resolved."""
    await stream.delete()
