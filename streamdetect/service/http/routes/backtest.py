"""Trying other settings on a stream's stored records."""

import asyncio
from functools import partial

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from streamdetect.alerts import Alert
from streamdetect.service.http.parameters import NewFields, TheService, TheStream, gives, read_model, takes
from streamdetect.service.http.responses import json_response
from streamdetect.service.queries.backtest import MOST_LISTED, MOST_SECONDS, backtest
from streamdetect.service.streams.reconfiguration import check_names
from streamdetect.settings import StreamSettings
from streamdetect.store import search

router = APIRouter(prefix="/v1/streams/{name}", tags=["streams"])


class TrialIncident(BaseModel):
    first: Alert
    last: Alert
    new: bool = Field(description="No stored incident of its key shares a record with it.")


class Backtest(BaseModel):
    records: int = Field(description=f"Those replayed, oldest first, in at most {MOST_SECONDS} seconds.")
    stored_records: int
    unscored: int = Field(description="Records of the keys whose models did not fit in memory.")
    count: int
    stored_count: int = Field(description="The incidents that the same records did raise.")
    new: int
    gone: int
    incidents: list[TrialIncident] = Field(description=f"The newest {MOST_LISTED:,}, newest first.")


@router.post("/backtest", responses=gives(Backtest), openapi_extra=takes(StreamSettings))
async def run_backtest(
    stream: TheStream, service: TheService, request: Request, new_fields: NewFields = False
) -> Response:
    """The incidents that the stored records would have raised under these settings. Nothing changes."""
    settings = await read_model(request, StreamSettings)
    if not new_fields:
        check_names(stream.definition, settings)
    hang_up = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can come
    try:
        async with service.heavy_work:
            definition = stream.definition
            spans = partial(search.spans, service.database, definition.name)
            arguments = (stream.log, definition, settings, service.settings, spans, hang_up.done)
            return json_response(await asyncio.to_thread(backtest, *arguments))
    finally:
        hang_up.cancel()
