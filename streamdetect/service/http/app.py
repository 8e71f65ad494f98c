"""The ASGI application: the access check, a shortcut for posting records, and FastAPI for all else."""

from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streamdetect.errors import InputError
from streamdetect.service.http import routes
from streamdetect.service.http.access import Access
from streamdetect.service.http.responses import ErrorReply, error_response
from streamdetect.service.http.routes import records
from streamdetect.service.integrations import Integrations
from streamdetect.service.service import Service

# The usual queries of a POST of records, as (scores, backfill). Any other goes through FastAPI's validation.
_USUAL_QUERIES = {b"": (False, False), b"scores=true": (True, False), b"backfill=true": (False, True)}
_JSON = (b"content-type", b"application/json")


class App:
    def __init__(self, service: Service, integrations: Integrations) -> None:
        self._service = service
        self._access = Access(service.settings, service.database)
        self._api = FastAPI(
            title="streamdetect",
            version=version("streamdetect"),
            summary="Post records, and get scores and alerts.",
            redoc_url=None,
            redirect_slashes=False,
            responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
            exception_handlers=dict.fromkeys((InputError, RequestValidationError, HTTPException, Exception), _handle),
        )
        self._api.state.service, self._api.state.access = service, self._access
        self._api.state.integrations = integrations
        for module in iter_modules(routes.__path__):
            self._api.include_router(import_module(f"{routes.__name__}.{module.name}").router)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            self._access.check(scope, headers)
            reply = await self._shortcut(scope, headers, receive)
        except Exception as error:
            await error_response(error)(scope, receive, send)
            return
        if reply is None:
            await self._api(scope, receive, send)
            return
        await send(
            {"type": "http.response.start", "status": 200, "headers": [_JSON, (b"content-length", b"%d" % len(reply))]}
        )
        await send({"type": "http.response.body", "body": reply})

    async def _shortcut(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> bytes | None:
        """FastAPI's routing costs as much as all the rest of a one-record POST, so that request skips it."""
        if scope.get("method") == "POST" and (options := _USUAL_QUERIES.get(scope["query_string"])):
            match scope["path"].split("/"):
                case ["", "v1", "streams", name, "records"]:
                    return await records.store(self._service, name, headers, receive, *options)
        return None


async def _handle(_: Request, error: Exception) -> Response:
    return error_response(error)
