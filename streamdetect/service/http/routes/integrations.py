"""Prometheus remote write, and the state of the connections to other programs."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from streamdetect.errors import InputError
from streamdetect.integrations.prometheus.remote_write import MAX_BYTES
from streamdetect.service.http.bodies import Body
from streamdetect.service.http.parameters import TheService
from streamdetect.service.integrations import Integrations

router = APIRouter(prefix="/v1", tags=["integrations"])

_PROTOBUF = "application/x-protobuf"
_VERSION_1 = (_PROTOBUF, f"{_PROTOBUF};proto=prometheus.writerequest")
_TAKES_PROTOBUF = {
    "requestBody": {"required": True, "content": {_PROTOBUF: {"schema": {"type": "string", "format": "binary"}}}}
}


async def _integrations(request: Request) -> Integrations:
    integrations: Integrations = request.app.state.integrations
    return integrations


TheIntegrations = Annotated[Integrations, Depends(_integrations)]


class ReceiverStatus(BaseModel):
    name: str
    healthy: bool
    error: str | None
    failing_since: datetime | None
    backlog: int = Field(description="Alerts that it has yet to send or filter out.")
    requests: dict[str, int] = Field(description="By outcome, since the server started.")


class MqttStatus(BaseModel):
    client_id: str
    healthy: bool
    error: str | None
    messages: dict[str, int] = Field(description="By outcome, since the server started.")
    last_refusal: str | None


class IntegrationStatus(BaseModel):
    receivers: list[ReceiverStatus] = Field(description="Webhooks and then Alertmanagers, in the settings' order.")
    mqtt: MqttStatus | None


@router.get("/integrations")
async def get_integrations(integrations: TheIntegrations) -> IntegrationStatus:
    """How webhooks, Alertmanagers and MQTT are doing. No URL is shown, since it may hold a secret."""
    receivers = [
        ReceiverStatus(
            name=receiver.name,
            healthy=receiver.error is None,
            error=receiver.error,
            failing_since=datetime.fromtimestamp(receiver.failing_since, UTC) if receiver.failing_since else None,
            backlog=integrations.backlog(receiver),
            requests=receiver.counts,
        )
        for receiver in integrations.receivers
    ]
    status = IntegrationStatus(receivers=receivers, mqtt=None)
    if mqtt := integrations.mqtt:
        status.mqtt = MqttStatus(
            client_id=mqtt.client_id,
            healthy=mqtt.error is None,
            error=mqtt.error,
            messages=mqtt.counts,
            last_refusal=mqtt.last_refusal,
        )
    return status


@router.post("/streams/{name}/write", status_code=204, openapi_extra=_TAKES_PROTOBUF)
async def remote_write(name: str, request: Request, service: TheService, integrations: TheIntegrations) -> None:
    """Prometheus remote write 1.0. Each series is a key, and counters become rates. A repeat stores nothing."""
    headers = dict(request.scope["headers"])
    media_type = request.headers.get("content-type", _PROTOBUF).replace(" ", "").lower()
    if media_type not in _VERSION_1 or headers.pop(b"content-encoding", b"snappy").lower() != b"snappy":
        message = f"send remote write 1.0: a prometheus.WriteRequest as {_PROTOBUF}, with Content-Encoding: snappy"
        raise InputError(message, "unsupported_media_type", status=415)
    try:
        async with Body(service, headers, request.receive, min(service.settings.max_body, MAX_BYTES)) as body:
            await integrations.remote_writer(name).write(body)
    except InputError as error:
        if error.status == 429:  # by default Prometheus drops a batch on 429, and retries it on 5xx
            error.status = 503
        raise
