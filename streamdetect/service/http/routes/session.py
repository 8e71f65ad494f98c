"""Signing a browser in and out."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from streamdetect.service.http.access import COOKIE, SESSION_PATH
from streamdetect.service.http.parameters import TheService, gives
from streamdetect.service.http.responses import json_response
from streamdetect.settings.server import Role

router = APIRouter(prefix=SESSION_PATH, tags=["access"])


class Session(BaseModel):
    roles: list[Role]
    needs_token: bool


@router.get("", responses=gives(Session))
async def get_session(request: Request, service: TheService) -> Response:
    """What the caller may do. Without a valid token or cookie, `roles` is empty."""
    roles = request.app.state.access.roles(dict(request.scope["headers"]))
    return json_response({"roles": sorted(roles), "needs_token": bool(service.settings.tokens)})


@router.post("", responses=gives(Session))
async def sign_in(request: Request, service: TheService) -> Response:
    """Trade the bearer token for a cookie, which a browser also sends on the websocket."""
    response = await get_session(request, service)
    if cookie := await request.app.state.access.sign_in(dict(request.scope["headers"])):
        secure = request.headers.get("origin", request.url.scheme).startswith("https")
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="strict", secure=secure)
    return response


@router.delete("", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    """End the cookie's session and close its websockets. Other browsers stay signed in."""
    await request.app.state.access.sign_out(dict(request.scope["headers"]))
    response.delete_cookie(COOKIE)
