"""The browsers that are signed in. Requests are checked in memory, and the store keeps a copy for the next start."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from streamdetect.errors import InputError
from streamdetect.settings.server import Role
from streamdetect.store import catalogue
from streamdetect.store.database import Database, Write

LIFETIME_SECONDS = 14 * 86_400
MAX_SESSIONS = 1_000  # for each role, so that readers cannot push out the admin

_TOPIC = "sessions"
_RETRY_SECONDS = 1.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Session:
    role: Role
    expires_at: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class _Note(msgspec.Struct):
    """What the store keeps. None of it can be used to sign in."""

    salt: bytes
    token_hashes: dict[Role, bytes] = {}
    sessions: list[tuple[bytes, Role, float]] = []  # the cookie's digest, the role and the expiry, oldest first


class Sessions:
    def __init__(self, database: Database, tokens: Mapping[Role, bytes]) -> None:
        stored = _read_note(database)
        self._database = database
        self._salt = stored.salt
        self._token_hashes = {role: _slow_hash(token, stored.salt) for role, token in tokens.items()}
        unchanged = {role for role, _ in self._token_hashes.items() & stored.token_hashes.items()}
        self._sessions = {
            cookie: Session(role, expires_at) for cookie, role, expires_at in stored.sessions if role in unchanged
        }
        self._saving = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None
        # Saved now, or going back to an old token would bring its sessions back.
        if len(self._sessions) < len(stored.sessions):
            try:
                database.commit(self._write())
            except InputError:  # a full disk must not stop the start
                self._save_later()

    def find(self, cookie: str) -> Session | None:
        session = self._sessions.get(_key(cookie))
        return session if session and time.time() < session.expires_at else None

    async def start(self, role: Role, replacing: str = "") -> str:
        """The cookie of a new session. The one that it replaces ends, since its browser can no longer sign it out."""
        self._drop(_key(replacing))
        # All sessions last equally long, so expired ones are the first to go.
        same_role = [key for key, session in self._sessions.items() if session.role == role]
        if len(same_role) >= MAX_SESSIONS:
            self._drop(same_role[0])
        cookie = secrets.token_urlsafe(32)
        self._sessions[_key(cookie)] = Session(role, time.time() + LIFETIME_SECONDS)
        with suppress(InputError):  # on a full disk, the admin must still get in to delete something
            await self._save()
        return cookie

    async def end(self, cookie: str) -> None:
        """The session ends at once, even if this raises because the store cannot take the change yet."""
        if self._drop(_key(cookie)) or self._is_unsaved:  # this may be the second try of a sign-out that failed
            await self._save()

    async def wait_for_end(self, cookie: str) -> None:
        if session := self.find(cookie):
            with suppress(TimeoutError):
                await asyncio.wait_for(session.ended.wait(), session.expires_at - time.time())

    @property
    def _is_unsaved(self) -> bool:
        return self._retrying is not None and not self._retrying.done()

    def _drop(self, key: bytes) -> bool:
        if session := self._sessions.pop(key, None):
            session.ended.set()
        return session is not None

    def _write(self) -> Write:
        sessions = [(key, session.role, session.expires_at) for key, session in self._sessions.items()]
        return catalogue.set_note("", _TOPIC, msgspec.msgpack.encode(_Note(self._salt, self._token_hashes, sessions)))

    async def _commit(self) -> None:
        async with self._saving:  # or an older list could overwrite a newer one
            await asyncio.to_thread(self._database.commit, self._write())

    async def _save(self) -> None:
        try:
            await self._commit()
        except Exception:
            self._save_later()
            raise

    def _save_later(self) -> None:
        if not self._is_unsaved:
            logger.warning("the sessions could not be saved, and will be once the store takes writes again")
            self._retrying = asyncio.create_task(self._retry())

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(Exception):
                return await self._commit()


def _read_note(database: Database) -> _Note:
    if note := catalogue.note(database, "", _TOPIC):
        try:
            return msgspec.msgpack.decode(note, type=_Note)
        except msgspec.DecodeError:
            logger.warning("the stored sessions are damaged, so every browser must sign in again")
    return _Note(secrets.token_bytes(16))


def _key(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()


def _slow_hash(token: bytes, salt: bytes) -> bytes:
    """People choose tokens, so a quick hash would let whoever has a backup guess them."""
    return hashlib.scrypt(token, salt=salt, n=2**14, r=8, p=1, dklen=32)
