"""What the routes take from a request."""

from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, Query, Request
from pydantic import ConfigDict
from starlette.requests import HTTPConnection

from streamdetect.errors import InputError
from streamdetect.service.http.bodies import Body
from streamdetect.service.service import Service
from streamdetect.service.streams.queue import Stream
from streamdetect.settings.base import Model

M = TypeVar("M", bound=Model)
_SMALL_BODY_BYTES = 2**20


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def _stream(name: str, service: TheService) -> Stream:
    return service.stream(name)


TheStream = Annotated[Stream, Depends(_stream)]
Position = Annotated[int, Query(ge=0, le=2**62)]
NewFields = Annotated[bool, Query(description="The settings name fields that no record has had yet.")]


class QueryModel(Model):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a model that is built later


def body_of(request: Request, limit: int | None = None) -> Body:
    return Body(request.app.state.service, dict(request.scope["headers"]), request.receive, limit)


async def read_model(request: Request, model: type[M]) -> M:
    """The body as JSON whatever its Content-Type, since `curl -d` calls everything a form."""
    async with body_of(request, _SMALL_BODY_BYTES) as body:
        try:
            return model.read(msgspec.json.decode(body or b"{}"))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"the body is not JSON: {error}", "invalid_json", status=400) from None


def takes(model: type[Model]) -> dict[str, Any]:
    """The OpenAPI entry of a body that `read_model` reads."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def gives(model: Any) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model}}
