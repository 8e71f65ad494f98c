"""Reading the log of alerts, a page at a time or over a websocket."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response, WebSocket, WebSocketDisconnect, status
from pydantic import BaseModel

from streamdetect.alerts import Alert
from streamdetect.service.http.parameters import Position, TheService, gives
from streamdetect.service.http.responses import error_response, json_list_response
from streamdetect.service.streams.queue import overloaded
from streamdetect.store.alerts import AlertLog

router = APIRouter(prefix="/v1/alerts", tags=["alerts"])

_PAGE = 1_000


class AlertPage(BaseModel):
    alerts: list[Alert]


@router.get("", responses=gives(AlertPage))
def get_alerts(
    service: TheService,
    stream: str | None = None,
    after: Position = 0,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1_000,
) -> Response:
    """Alerts with an id above `after`, oldest first. The header `Last-Alert-Id` gives the service's newest.

    The websocket at `/v1/alerts/ws?stream=&after=` sends the same alerts, one a message, and then the live ones.
    """
    headers = {"Last-Alert-Id": str(service.alerts.last_id())}
    return json_list_response({}, "alerts", _pages(service.alerts, after, stream or None, limit), headers)


def _pages(log: AlertLog, after: int, stream: str | None, limit: int) -> Iterator[bytes]:
    while limit and (entries := log.after(after, stream, min(limit, _PAGE))):
        yield ",".join(entry.json for entry in entries).encode()
        after, limit = entries[-1].id, limit - len(entries)


@router.websocket("/ws")
async def follow_alerts(
    socket: WebSocket,
    service: TheService,
    stream: str | None = None,
    after: Annotated[int | None, Query(ge=0, le=2**62)] = None,
) -> None:
    if service.subscribers >= service.settings.max_subscribers:
        await socket.send_denial_response(error_response(overloaded("there are too many subscribers")))
        return
    # An id from the future was another store's, and waiting for it would hide this one's alerts.
    last_id = service.alerts.last_id()
    cursor = last_id if after is None else min(after, last_id)

    async def send() -> None:
        with suppress(WebSocketDisconnect):
            async for entry in service.feed.follow(cursor, stream or None):
                await socket.send_text(entry.json)

    async def listen() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    service.subscribers += 1
    try:
        await socket.accept(headers=[(b"after", b"%d" % cursor)])
        async with asyncio.TaskGroup() as tasks:
            signed_out = tasks.create_task(socket.app.state.access.wait_for_end(dict(socket.scope["headers"])))
            jobs = [signed_out, tasks.create_task(send()), tasks.create_task(listen())]
            done, pending = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for job in pending:
                job.cancel()
        if done == {signed_out}:  # otherwise the client has gone
            with suppress(WebSocketDisconnect):
                await socket.close(status.WS_1008_POLICY_VIOLATION, "the session has ended")
    finally:
        service.subscribers -= 1
