"""Incidents, and feedback on them."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from streamdetect.alerts import Alert, Incident
from streamdetect.errors import InputError
from streamdetect.pipeline.history.feedback import Verdict
from streamdetect.service.http.parameters import Position, TheService, gives, read_model, takes
from streamdetect.service.http.responses import json_response
from streamdetect.settings.base import Model

router = APIRouter(prefix="/v1/incidents", tags=["incidents"])


class Judgement(Model):
    verdict: Verdict = Field(
        description="unlikely: rare but normal. discordant: the new normal. contaminated: bad data."
    )


class IncidentReply(BaseModel):
    first: Alert
    last: Alert
    verdict: Verdict | None


class IncidentPage(BaseModel):
    incidents: list[IncidentReply]


@router.get("", responses=gives(IncidentPage))
def list_incidents(
    service: TheService,
    stream: str | None = None,
    only_open: Annotated[bool, Query(alias="open")] = False,
    before: Position = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """Incidents with their first and latest alerts, newest first. To page, set `before` to the last `first.id`."""
    incidents = service.alerts.newest_incidents(stream or None, only_open, before, limit)
    return json_response({"incidents": [incident._asdict() for incident in incidents]})


@router.get("/{incident}", responses=gives(IncidentReply))
def get_incident(incident: str, service: TheService) -> Response:
    return json_response(_found(service.alerts.incident(incident))._asdict())


@router.post("/{incident}/feedback", responses=gives(IncidentReply), openapi_extra=takes(Judgement))
async def give_feedback(incident: str, request: Request, service: TheService) -> Response:
    """Say what an incident was. It closes, and the verdict is logged in order with the records."""
    verdict = (await read_model(request, Judgement)).verdict
    stream = service.stream(_found(await asyncio.to_thread(service.alerts.incident, incident)).first["stream"])
    return json_response(_found(await stream.give_feedback(incident, verdict))._asdict())


def _found(incident: Incident | None) -> Incident:
    if incident is None:
        raise InputError("there is no such incident", "unknown_incident", status=404)
    return incident
