"""Who may do what."""

import asyncio
import hashlib
import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import cookie_parser
from starlette.types import Scope

from streamdetect.errors import InputError
from streamdetect.service.http.sessions import Sessions
from streamdetect.settings.server import Role, ServerSettings, is_loopback
from streamdetect.store.database import Database

COOKIE = "streamdetect"
SESSION_PATH = "/v1/session"

_GUARDED = ("/v1/", "/metrics")  # all else is the same for everyone: pages, scripts and the health check
# A POST needs the admin token unless it is one of these: under /v1/streams/{name}/, or under /v1/.
_STREAM_POSTS: dict[str, Role] = {"records": "ingest", "write": "ingest", "score": "read", "backtest": "read"}
_OTHER_POSTS: dict[str, Role] = {"/v1/alerts": "ingest"}


class Access:
    def __init__(self, settings: ServerSettings, database: Database) -> None:
        tokens = {role: token.get_secret_value().encode() for role, token in settings.tokens.items()}
        self._tokens = {role: _digest(token) for role, token in tokens.items()}
        self._sessions = Sessions(database, tokens)

    def check(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        """Raise unless the request may go on."""
        host = headers.get(b"host", b"")
        # Without a token, a page could point its own host name at this machine and pass for one of ours.
        if not self._tokens and not _names_loopback(host):
            raise _forbidden("without a token, the Host must be localhost or a loopback address")
        if not scope["path"].startswith(_GUARDED):
            return
        origin = headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            raise _forbidden("requests from other web pages are refused: Origin must match Host")
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise _forbidden("requests from other web pages are refused")
        if not self._tokens or (scope["path"] == SESSION_PATH and scope.get("method") in ("GET", "DELETE")):
            return  # anyone may ask whether they are signed in, and sign out
        roles = self.roles(headers)
        if not roles:
            raise InputError("send a valid token as 'Authorization: Bearer TOKEN'", "unauthorized", status=401)
        if "admin" not in roles and (needed := _role_needed(scope)) not in roles:
            raise _forbidden(f"this needs the {needed} token")

    def roles(self, headers: dict[bytes, bytes]) -> set[Role]:
        if not self._tokens:
            return {"admin"}
        if (token := _bearer(headers)) is not None:
            return self._roles_of(_digest(token))
        session = self._sessions.find(_cookie(headers))
        return self._roles_of(self._tokens[session.role]) if session else set()

    async def sign_in(self, headers: dict[bytes, bytes]) -> str | None:
        """A new cookie for a request with a token. A cookie alone gets none, or a copy could renew itself for ever."""
        token = _bearer(headers)
        if token is None or not (roles := self._roles_of(_digest(token))):
            return None
        return await self._sessions.start("admin" if "admin" in roles else "read", replacing=_cookie(headers))

    async def sign_out(self, headers: dict[bytes, bytes]) -> None:
        await self._sessions.end(_cookie(headers))

    async def wait_for_end(self, headers: dict[bytes, bytes]) -> None:
        """Return when these headers stop giving access. Only a cookie does that while the server runs."""
        if self._tokens and _bearer(headers) is None:
            await self._sessions.wait_for_end(_cookie(headers))
        else:
            await asyncio.Event().wait()

    def _roles_of(self, digest: bytes) -> set[Role]:
        return {role for role, expected in self._tokens.items() if hmac.compare_digest(digest, expected)}


def _bearer(headers: dict[bytes, bytes]) -> bytes | None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else None


def _cookie(headers: dict[bytes, bytes]) -> str:
    return cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")


def _role_needed(scope: Scope) -> Role:
    method, path = scope.get("method", "GET"), scope["path"]
    if method in ("GET", "HEAD") or path == SESSION_PATH:
        return "read"
    if method != "POST":
        return "admin"
    if path.startswith("/v1/streams/") and path.count("/") == 4:
        return _STREAM_POSTS.get(path.rpartition("/")[2], "admin")
    return _OTHER_POSTS.get(path, "admin")


def _digest(secret: bytes) -> bytes:
    """Comparing digests hides the secret's length too."""
    return hashlib.sha256(secret).digest()


@lru_cache(maxsize=64)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False


def _forbidden(message: str) -> InputError:
    return InputError(message, "forbidden", status=403)
