"""Sending alerts to webhooks and Alertmanagers: in order, at least once, each from a stored cursor of its own."""

import asyncio
import hmac
import logging
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any, Generic, TypeVar

import httpx
import msgspec

from streamdetect.integrations.receivers import alertmanager, slack
from streamdetect.integrations.receivers.filters import Notice, ReceiverFilter
from streamdetect.service import metrics
from streamdetect.service.retries import backoff
from streamdetect.settings.integrations import AlertmanagerSettings, ReceiverSettings, WebhookSettings
from streamdetect.store import outbox
from streamdetect.store.alerts import AlertLog
from streamdetect.store.database import Database

S = TypeVar("S", bound=ReceiverSettings)

_PAGES_A_ROUND = 1_000
_PAGES_A_MESSAGE = 50_000
_ALERTS_A_REQUEST = 500
_TIMEOUT = 10.0
_LONGEST_REPLY = 65_536
_LONGEST_STATUS = 2**24  # it holds Alertmanager's whole configuration
_LONGEST_RETRY_AFTER = 300
_BETWEEN_REVIEWS = 1.0  # seconds, so that a storm's holds end several at a time
# These blame the message, and retrying it for ever would hold back every later one. Any other failure is waited out.
_REFUSALS = (400, 413, 422)
_PATIENCE_WITH_REFUSALS = 600.0

logger = logging.getLogger(__name__)


class Receiver(ABC, Generic[S]):
    _holds = False  # whether its incidents begin on hold

    def __init__(self, name: str, settings: S, database: Database, public_url: str) -> None:
        self.name, self.settings = name, settings
        self.cursor = 0
        self.news = asyncio.Event()
        self.error: str | None = None
        self.failing_since: float | None = None
        self.counts = dict.fromkeys(("delivered", "failed", "dropped"), 0)
        self._database, self._log, self._public_url = database, AlertLog(database), public_url
        self._url = httpx.URL(settings.url.get_secret_value())
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._client = httpx.AsyncClient(
            headers={"Content-Type": "application/json", "User-Agent": "streamdetect"}, timeout=None
        )
        self._filter = ReceiverFilter(settings, {}, holds=self._holds)
        self._wake_at = math.inf
        self._back_since = 0.0  # when its last failure ended
        self._missed_pages = True  # some may be gone, with a deleted stream or past the limit, resolutions among them
        self._note_health(None)
        for outcome in self.counts:
            metrics.DELIVERIES.labels(name, outcome)

    def enrol(self) -> None:
        """Start a new receiver at the end of the log."""
        self._database.commit(outbox.advance(self.name, outbox.newest(self._database), self._filter.changes()))

    async def run(self) -> None:
        async with self._client:
            for delay in backoff():
                try:
                    self.cursor = outbox.cursors(self._database)[self.name]
                    self._filter = await asyncio.to_thread(
                        lambda: ReceiverFilter(
                            self.settings, outbox.reminders(self._database, self.name), holds=self._holds
                        )
                    )
                    while True:
                        await self._round()
                except Exception:
                    logger.exception("delivery starts again from its cursor", extra={"receiver": self.name})
                    await asyncio.sleep(delay)

    @abstractmethod
    async def _deliver(self, notices: list[Notice]) -> None: ...

    async def _round(self) -> None:
        began = self.cursor
        notices, cursor = await self._collect(began)
        if notices:
            notices, cursor = await self._widen(notices, cursor)
        await self._deliver(notices)
        await self._save(cursor)
        if cursor == began:
            rest = min(self._filter.next_due, self._wake_at) - time.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(rest, 60)):
                    await self.news.wait()

    async def _widen(self, notices: list[Notice], cursor: int) -> tuple[list[Notice], int]:
        """Add whatever should go out together with these notices."""
        return notices, cursor

    async def _collect(self, cursor: int, limit: int = _PAGES_A_ROUND) -> tuple[list[Notice], int]:
        self.news.clear()
        over = await asyncio.to_thread(self._no_longer_open) if self._missed_pages else []
        now, newest = time.time(), outbox.newest(self._database)
        found = await asyncio.to_thread(outbox.after, self._database, cursor, limit) if newest > cursor else []
        notices = [notice for page in found for notice in self._filter.admit(page.alert, page.queued)]
        end = found[-1].id if found else cursor
        if len(found) < limit:  # only now is it certain that no resolution is still to come
            end, self._missed_pages = max(end, newest), False
            notices += self._filter.abandon(over) + self._filter.release(now)
        self._missed_pages |= end - cursor > len(found)
        return notices, end

    def _no_longer_open(self) -> list[str]:
        followed = self._filter.followed()
        still_open = {incident.first["incident"] for incident in self._log.paging()} if followed else set()
        return [name for name in followed if name not in still_open]

    async def _save(self, cursor: int) -> None:
        if (changes := self._filter.changes()) or cursor > self.cursor:
            await asyncio.to_thread(self._database.commit, outbox.advance(self.name, cursor, changes))
            self.cursor = cursor

    async def _post(self, request: Callable[[], tuple[bytes, dict[str, str]]]) -> None:
        """Return once the receiver has taken the request, which is made anew for each try."""
        refused_since = math.inf
        for delay in backoff():
            status, error, retry_after = await self._try(*request())
            self._note_health(error)
            self._count("failed" if error else "delivered")
            if error is None:
                return
            refused_since = min(refused_since, time.time()) if status in _REFUSALS else math.inf
            if time.time() - refused_since > _PATIENCE_WITH_REFUSALS:
                logger.error("a message was refused for too long, and is dropped", extra={"receiver": self.name})
                self._count("dropped")
                return
            await asyncio.sleep(max(delay * random.uniform(0.8, 1), min(retry_after, _LONGEST_RETRY_AFTER)))

    async def _try(self, body: bytes, headers: dict[str, str]) -> tuple[int, str | None, int]:
        """The status, what went wrong, and the seconds to wait. An error's own text may quote the URL."""
        try:
            request = self._client.build_request("POST", self._url, content=body, headers=self._headers | headers)
            reply, _ = await self._exchange(request, _LONGEST_REPLY)
        except TimeoutError:
            return 0, f"no answer within {_TIMEOUT:g} s", 0
        except httpx.HTTPError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            return 0, "its certificate is not trusted" if untrusted else f"no connection ({type(error).__name__})", 0
        wait = reply.headers.get("retry-after", "")[:9]
        problem = None if reply.is_success else f"it answered {reply.status_code}"
        return reply.status_code, problem, int(wait) if wait.isdecimal() else 0

    async def _exchange(self, request: httpx.Request, limit: int) -> tuple[httpx.Response, bytes]:
        """The reply, and its body up to about `limit` bytes. Reading that lets the connection be used again."""
        body = bytearray()
        async with asyncio.timeout(_TIMEOUT), aclosing(await self._client.send(request, stream=True)) as reply:
            async for chunk in reply.aiter_raw():
                body += chunk
                if len(body) > limit:
                    break
        return reply, bytes(body)

    def _note_health(self, error: str | None) -> None:
        if error and error != self.error:
            logger.warning("a receiver is failing", extra={"receiver": self.name, "cause": error})
        elif self.error and not error:
            logger.info("a receiver is back", extra={"receiver": self.name})
            self._back_since = time.time()
        self.error, self.failing_since = error, (self.failing_since or time.time()) if error else None
        metrics.RECEIVER_UP.labels(self.name).set(error is None)

    def _count(self, outcome: str) -> None:
        self.counts[outcome] += 1
        metrics.DELIVERIES.labels(self.name, outcome).inc()


class Webhook(Receiver[WebhookSettings]):
    async def _collect(self, cursor: int, limit: int = _PAGES_A_ROUND) -> tuple[list[Notice], int]:
        # Short rounds, since a crash repeats the one in progress.
        return await super()._collect(cursor, 16 if self.settings.format == "json" else limit)

    async def _widen(self, notices: list[Notice], cursor: int) -> tuple[list[Notice], int]:
        if self.settings.format == "slack":
            await asyncio.sleep(self.settings.group_wait.total_seconds())
            end = min(outbox.newest(self._database), cursor + _PAGES_A_MESSAGE)
            while True:
                more, cursor = await self._collect(cursor)
                notices += more
                if cursor >= end:
                    break
        return notices, cursor

    async def _deliver(self, notices: list[Notice]) -> None:
        if self.settings.format == "json":
            for notice in notices:
                await self._send(notice.alert)
        elif notices:
            await self._send(slack.message(notices, self._public_url))

    async def _send(self, content: Any) -> None:
        body, headers = msgspec.json.encode(content), {}
        if secret := self.settings.secret:
            digest = hmac.new(secret.get_secret_value().encode(), body, "sha256").hexdigest()
            headers["X-Streamdetect-Signature"] = f"sha256={digest}"
        await self._post(lambda: (body, headers))


class Alertmanager(Receiver[AlertmanagerSettings]):
    _holds = True

    def __init__(self, name: str, settings: AlertmanagerSettings, database: Database, public_url: str) -> None:
        super().__init__(name, settings, database, public_url)
        base = self._url.path.rstrip("/").removesuffix(alertmanager.ALERTS_PATH)
        self._url = self._url.copy_with(path=base + alertmanager.ALERTS_PATH)
        self._status_url = self._url.copy_with(path=base + alertmanager.STATUS_PATH)
        self._status = alertmanager.Status()
        self._resend_at = self._reviewed = 0.0
        self._review: asyncio.Task[float] | None = None  # runs beside delivery, so that a slow status delays no page

    @property
    def _hold(self) -> float:
        return self.settings.min_firing.total_seconds() if self.settings.min_firing else self._status.hold

    def enrol(self) -> None:
        """Alertmanager shows what is wrong now, so a new one also gets the incidents that are open."""
        for incident in self._log.paging():
            for alert in (incident.first, incident.last):
                self._filter.admit(alert, time.time())
        super().enrol()

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            if self._review:
                self._review.cancel()
                await asyncio.gather(self._review, return_exceptions=True)

    async def _deliver(self, notices: list[Notice]) -> None:
        now = time.time()
        resend = now >= self._resend_at
        if (review := self._review) and review.done():
            self._review = None
            notices = notices + self._filter.end_holds(self._reviewed - self._hold, review.result())
        if resend:
            self._resend_at = now + self.settings.resend.total_seconds()
            notices = notices + self._filter.announced()
        latest = {notice.alert["incident"]: notice for notice in notices}
        unsent = list(latest.values())
        for begin in range(0, len(unsent), _ALERTS_A_REQUEST):
            await self._send(unsent[begin : begin + _ALERTS_A_REQUEST])
        self._filter.mark_sent(latest, time.time())
        review_at = max(self._filter.held_since + self._hold, self._reviewed + _BETWEEN_REVIEWS)
        if not self._review and (resend or now >= review_at):
            self._review = asyncio.create_task(self._last_start())
            self._review.add_done_callback(lambda _: self.news.set())
        self._wake_at = self._resend_at if self._review else min(self._resend_at, review_at)

    async def _last_start(self) -> float:
        """When Alertmanager last started, and so forgot the incidents that are on hold."""
        self._reviewed = time.time()
        known = await self._read_status()
        if not known and self._filter.held_since + self._hold <= self._reviewed:
            # It serves no status, or it is down and may have told no one. In that case this waits until it is back.
            await self._send([])
            known = await self._read_status()
        return self._status.started if known else self._back_since  # any failure may have been a restart

    async def _read_status(self) -> bool:
        headers = self._headers | {"Accept-Encoding": "identity"}
        with suppress(TimeoutError, httpx.HTTPError):
            request = self._client.build_request("GET", self._status_url, headers=headers)
            _, body = await self._exchange(request, _LONGEST_STATUS)
            if status := alertmanager.read_status(body):
                self._status = status
                return True
        return False

    async def _send(self, notices: list[Notice]) -> None:
        def request() -> tuple[bytes, dict[str, str]]:
            alerts = alertmanager.alerts(notices, self.settings, self._public_url, self._hold, time.time())
            return msgspec.json.encode(alerts), {}

        await self._post(request)
