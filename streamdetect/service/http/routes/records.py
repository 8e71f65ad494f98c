"""Posting, scoring and reading records."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.types import Receive

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.records.batch import concatenate, pieces
from streamdetect.records.decoder import Decoder
from streamdetect.records.schema import Schema
from streamdetect.records.writing.export import to_dicts
from streamdetect.service.http.bodies import Body
from streamdetect.service.http.parameters import Position, TheService, TheStream, body_of, gives
from streamdetect.service.http.responses import json_list_response, json_response
from streamdetect.service.service import Service
from streamdetect.store.log import Stored

router = APIRouter(prefix="/v1/streams/{name}", tags=["records"])

_LONGEST_KEY = 255
_PAGE_CELLS = 32_768  # that are Python objects at once
_RECORD = {"type": "object", "examples": [{"time": "2026-03-01T10:00:00Z", "cpu": 41.5}]}
_TAKES_RECORDS = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"anyOf": [_RECORD, {"type": "array", "items": _RECORD}]}},
            "application/x-ndjson": {"schema": {"type": "string"}},
            "text/csv": {"schema": {"type": "string"}},
            "application/vnd.apache.arrow.stream": {"schema": {"type": "string", "format": "binary"}},
        },
    }
}


class DetectorScores(BaseModel):
    score: list[float | None] = Field(description="-log10 of the chance of something as unusual; null in warm-up.")
    raw: list[float | None] = Field(description="The method's own statistic.")
    anomaly: list[bool]


class Scored(BaseModel):
    scores: dict[str, DetectorScores]
    warnings: list[str]


class Accepted(BaseModel):
    accepted: int
    first_seq: int
    alerts: list[Alert]
    warnings: list[str]
    scores: dict[str, DetectorScores] | None = None


class StoredRecords(BaseModel):
    first_seq: int = Field(description="The seq of the first record here; the others follow on.")
    records: list[dict[str, Any]]


async def store(
    service: Service, name: str, headers: dict[bytes, bytes], receive: Receive, scores: bool, backfill: bool
) -> bytes:
    key = headers[b"idempotency-key"].decode("latin-1") if b"idempotency-key" in headers else None
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise InputError(f"an Idempotency-Key is 1 to {_LONGEST_KEY} characters", "invalid_request", status=400)
    content_type = headers.get(b"content-type", b"").decode("latin-1") or None
    async with Body(service, headers, receive) as body:
        read = partial(Decoder.slices, data=body, content_type=content_type)
        at_once = partial(Decoder.at_once, data=body, content_type=content_type)
        return await service.post(name, body, read, key=key, backfill=backfill, scores=scores, at_once=at_once)


@router.post("/records", responses=gives(Accepted), openapi_extra=_TAKES_RECORDS)
async def post_records(
    name: str,
    request: Request,
    service: TheService,
    scores: Annotated[bool, Query(description="Also reply with each record's scores.")] = False,
    backfill: Annotated[bool, Query(description="These records are history: their alerts page no one.")] = False,
    _: Annotated[str | None, Header(alias="Idempotency-Key", description="A repeat gets the first reply.")] = None,
) -> Response:
    """Score, learn and store records. The reply comes once they and their alerts are on disk."""
    return json_response(await store(service, name, dict(request.scope["headers"]), request.receive, scores, backfill))


@router.post("/score", responses=gives(Scored), openapi_extra=_TAKES_RECORDS)
async def score_records(stream: TheStream, request: Request) -> Response:
    """Score records without learning or storing them."""
    stream.check_room()
    async with body_of(request) as body:
        read = partial(Decoder.slices, data=body, content_type=request.headers.get("content-type"))
        return json_response(await stream.score(read, len(body)))


@router.get("/records", responses=gives(StoredRecords))
def get_records(
    stream: TheStream, from_seq: Position = 0, limit: Annotated[int, Query(ge=1, le=100_000)] = 1_000
) -> Response:
    """Stored records, in order of arrival."""
    definition = stream.definition
    begin = max(from_seq, definition.kept_from)
    stored = stream.log.read(begin, begin + limit)
    first = next(stored, None)
    pages = _pages(chain([first], stored), first.first_seq, definition.schema) if first else ()
    return json_list_response({"first_seq": first.first_seq if first else begin}, "records", pages)


def _pages(stored: Iterable[Stored], seq: int, schema: Schema) -> Iterator[bytes]:
    blank = schema.blank()
    for first_seq, records, _ in stored:
        if first_seq != seq:  # retention has overtaken the reader
            return
        seq += len(records)
        for piece in pieces(records, max(_PAGE_CELLS // (len(schema.roles) + 1), 1)):
            yield msgspec.json.encode(to_dicts(concatenate([blank, piece]), schema))[1:-1]
