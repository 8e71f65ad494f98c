"""JSON replies, and every error in one shape."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from streamdetect.errors import InputError
from streamdetect.service import metrics
from streamdetect.settings.base import refusal

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    code: str
    message: str
    record: int | None
    field: str | None


class ErrorReply(BaseModel):
    error: Problem


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """`content` may be JSON already. NaN becomes null."""
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return Response(body, status, headers, "application/json")


def json_list_response(
    others: dict[str, Any], name: str, pages: Iterable[bytes], headers: dict[str, str] | None = None
) -> Response:
    """An object that ends in a list, which is sent as it is made. Each page is some items with commas between."""

    def content() -> Iterator[bytes]:
        separator, start = b"", msgspec.json.encode(others | {name: []}).removesuffix(b"]}")
        for page in filter(None, pages):
            yield b"".join((start, separator, page))
            separator, start = b",", b""
        yield start + b"]}"

    return StreamingResponse(content(), headers=headers, media_type="application/json")


def error_response(error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        detail = error.errors()[0]
        error = refusal({**detail, "loc": detail["loc"][1:]}, "invalid_request")
    elif isinstance(error, HTTPException):
        headers = dict(error.headers or {})
        error = InputError(error.detail, error.detail.lower().replace(" ", "_"), status=error.status_code)
    if not isinstance(error, InputError):
        logger.error("a request failed", exc_info=error)
        error = InputError("the server failed, and its log says why", "internal_error", status=500)
    metrics.REFUSALS.labels(error.status).inc()
    message, field = (text and text.encode(errors="replace").decode() for text in (error.message, error.field))
    problem = {"code": error.code, "message": message, "record": error.record, "field": field}
    return json_response({"error": problem}, error.status, headers | _HEADERS.get(error.status, {}))
