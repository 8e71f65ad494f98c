"""Taking alerts that a cluster raised into the one log of alerts."""

import asyncio
import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.limits import MAX_KEY_LENGTH, MAX_NAME_LENGTH
from streamdetect.service.http.parameters import TheService, body_of, gives
from streamdetect.service.http.responses import json_response

router = APIRouter(prefix="/v1/alerts", tags=["alerts"])

_MOST_ALERTS = 10_000
_MOST_BYTES = 8 * 2**20  # the body is parsed whole
_BODY = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/AlertPage"}}}, "required": True}


class Posting(msgspec.Struct):
    alerts: list[dict[str, Any]]


class Receipt(BaseModel):
    stored: int
    duplicates: int


@router.post("", responses=gives(Receipt), openapi_extra={"requestBody": _BODY})
async def post_alerts(request: Request, service: TheService) -> Response:
    """Store alerts of one stream that were raised elsewhere, such as on Spark. The service gives each its `id`.

    Those that it already has are ignored, so a request can be repeated. The stream is made if need be,
    and must not be one that was made for records.
    """
    async with body_of(request, min(_MOST_BYTES, service.settings.max_body)) as body:
        alerts = await asyncio.to_thread(_read, body)
        stored = 0
        if alerts:
            stream = service.stream_for_writing(alerts[0]["stream"])
            stored = await stream.post_alerts(alerts)
    return json_response({"stored": stored, "duplicates": len(alerts) - stored})


def _read(body: bytes) -> list[Alert]:
    try:
        given = msgspec.json.decode(body, type=Posting).alerts
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f'the body is not like {{"alerts": [...]}}: {error}', "invalid_json", status=400) from None
    if len(given) > _MOST_ALERTS:
        raise InputError(f"the limit is {_MOST_ALERTS:,} alerts a request", "too_many_alerts", status=413)
    alerts: list[Alert] = []
    for number, each in enumerate(given):
        try:
            alerts.append(_checked(msgspec.convert(each | {"id": 0}, Alert)))
            if alerts[-1]["stream"] != alerts[0]["stream"]:
                raise ValueError("the alerts of one request must be of one stream")
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            raise InputError(f"alert {number}: {error}", "invalid_alert", record=number) from None
    return alerts


def _checked(alert: Alert) -> Alert:
    if not re.fullmatch(r"[\w-]{1,64}", alert["incident"], re.ASCII):
        raise ValueError("incident must be 1 to 64 letters, digits, '_' or '-'")
    if alert["kind"] == "silence":
        raise ValueError("silence is judged by the service's own clock, and cannot be posted")
    if len(alert["key"] or "") > 32 * MAX_KEY_LENGTH or len(alert["detector"]) > MAX_NAME_LENGTH:
        raise ValueError("the key or the detector's name is too long")
    if not all(0 <= seq < 2**63 for seq in (alert["seq"], alert["start_seq"], alert["end_seq"] or 0)):
        raise ValueError("seq, start_seq and end_seq count from 0, and must fit in 63 bits")
    if alert["time"] is None:
        return alert
    if (time := datetime.fromisoformat(alert["time"])).tzinfo is None:
        raise ValueError("time needs a zone, as in 2026-03-01T10:00:00Z")
    return alert | {"time": time.astimezone(UTC).isoformat().replace("+00:00", "Z")}
