"""A client for the service: posts that are safe to retry, and a subscription that misses nothing."""

import json
import os
import ssl
import time
import uuid
from collections.abc import Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import is_loopback

if TYPE_CHECKING:
    from types import TracebackType

DEFAULT_URL = "http://127.0.0.1:8000"
_PASSING = (429, 502, 503, 504, 507)
_LONGEST_PAUSE = 5.0


class Client:
    """`token` defaults to `STREAMDETECT_TOKEN`. A request that fails for a passing reason is repeated for `retry_for`
    seconds. A refusal raises `InputError`, and a service that cannot be reached `ConnectionError`.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        token: str | None = None,
        *,
        retry_for: float = 60.0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        try:
            self._url = httpx.URL(url.rstrip("/") if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r} is not a URL: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError(f"{url!r} is not a URL like {DEFAULT_URL}")
        token = token or os.environ.get("STREAMDETECT_TOKEN")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._retry_for = retry_for
        self._tls = tls or (ssl.create_default_context() if self._url.scheme == "https" else None)
        self._may_use_proxy = not is_loopback(self._url.host)
        self._http = httpx.Client(
            base_url=self._url,
            headers=self._headers,
            timeout=httpx.Timeout(600, connect=10),
            verify=self._tls or False,  # plain HTTP has no use for the certificates, which are slow to load
            trust_env=self._may_use_proxy,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: "type[BaseException] | BaseException | TracebackType | None") -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def configure(
        self,
        stream: str,
        settings: StreamSettings | Mapping[str, Any],
        *,
        new_fields: bool = False,
        discard_models: bool = False,
    ) -> dict[str, Any]:
        """Make the stream or replace its settings. Returns its status.

        `new_fields` lets the settings name fields that no record has had yet, and `discard_models` lets a rebuild lose
        what was learnt from expired records.
        """
        content = StreamSettings.read(settings).model_dump_json()
        flags = _flags(new_fields=new_fields, discard_models=discard_models)
        return self.request("PUT", _path(stream), content=content, params=flags)

    def status(self, stream: str) -> dict[str, Any]:
        return self.request("GET", _path(stream))

    def settings(self, stream: str) -> StreamSettings:
        """The stream's settings, which are the defaults if it does not exist yet."""
        try:
            return StreamSettings.read(self.status(stream)["settings"])
        except InputError as error:
            if error.status != 404:
                raise
            return StreamSettings()

    def delete(self, stream: str) -> None:
        self.request("DELETE", _path(stream))

    def post(
        self, stream: str, table: Any, *, backfill: bool = False, scores: bool = False, batch_size: int = 10_000
    ) -> dict[str, Any]:
        """Post whatever `Pipeline.process` takes, in order and each record once. Returns the replies joined into one.

        If a batch is refused, those before it stay stored, and the error's `record` counts from the table's start.
        """
        from streamdetect.records.writing.bodies import bodies

        joined: dict[str, Any] = {}
        for body, content_type in bodies(table, batch_size, lambda: self.settings(stream)):
            try:
                reply = self.post_body(stream, body, content_type, backfill=backfill, scores=scores)
            except InputError as error:
                if not (done := joined.get("accepted")):
                    raise
                message = f"after {done:,} records were stored, the next batch was refused: {error.message}"
                record = None if error.record is None else done + error.record
                raise InputError(message, error.code, record=record, field=error.field, status=error.status) from None
            joined = _join(joined, reply) if joined else reply
        return joined

    def post_body(
        self, stream: str, body: bytes, content_type: str, *, backfill: bool = False, scores: bool = False
    ) -> dict[str, Any]:
        """Post one request's worth of encoded records."""
        flags = _flags(backfill=backfill, scores=scores)
        headers = {"Content-Type": content_type, "Idempotency-Key": uuid.uuid4().hex}
        return self.request("POST", f"{_path(stream)}/records", content=body, params=flags, headers=headers)

    def alerts(self, stream: str | None = None, after: int = 0) -> list[Alert]:
        """All stored alerts with an id above `after`."""
        alerts: list[Alert] = []
        while page := self.request("GET", "/v1/alerts", params=_alert_query(stream, after))["alerts"]:
            alerts += page
            after = page[-1]["id"]
        return alerts

    def outliers(self, stream: str, **options: Any) -> dict[str, Any]:
        """The stored records, ranked against all of them."""
        return self.request("GET", f"{_path(stream)}/outliers", params=options)

    def feedback(self, incident: str, verdict: str) -> dict[str, Any]:
        return self.request("POST", f"/v1/incidents/{quote(incident, safe='')}/feedback", json={"verdict": verdict})

    def subscribe(self, stream: str | None = None, after: int | None = None) -> Iterator[Alert]:
        """The alerts after id `after`, or from this call on. It reconnects for ever, with no gap and no repeat."""
        return self._follow(self._connect(stream, after, self._retry_for), stream)

    def request(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Any other call, with the same retries. `options` are httpx's."""
        deadline = time.monotonic() + self._retry_for
        for attempt in count():
            try:
                response = self._http.request(method, path, **options)
            except httpx.TransportError as error:
                self._pause(attempt, deadline, self._unreachable(error))
                continue
            if response.is_success:
                reply: dict[str, Any] = response.json() if response.content else {}
                return reply
            refusal = _refusal(response.status_code, response.content)
            if response.status_code not in _PASSING:
                raise refusal
            self._pause(attempt, deadline, refusal, response.headers.get("Retry-After", ""))
        raise AssertionError

    def _follow(self, socket: ClientConnection, stream: str | None) -> Iterator[Alert]:
        while True:
            assert socket.response is not None
            after = int(socket.response.headers["After"])
            try:
                with socket:
                    for message in socket:
                        alert: Alert = json.loads(message)
                        after = alert["id"]
                        yield alert
            except WebSocketException:
                pass
            socket = self._connect(stream, after, float("inf"))

    def _connect(self, stream: str | None, after: int | None, patience: float) -> ClientConnection:
        query = httpx.QueryParams(_alert_query(stream, after))
        url = f"{str(self._url).replace('http', 'ws', 1)}/v1/alerts/ws?{query}"
        deadline = time.monotonic() + patience
        for attempt in count():
            try:
                return connect(url, ssl=self._tls, additional_headers=self._headers, proxy=self._may_use_proxy or None)
            except InvalidStatus as error:
                refusal = _refusal(error.response.status_code, bytes(error.response.body))
                if refusal.status not in _PASSING:
                    raise refusal from None
                self._pause(attempt, deadline, refusal)
            except (OSError, WebSocketException) as error:
                self._pause(attempt, deadline, self._unreachable(error))
        raise AssertionError

    def _pause(self, attempt: int, deadline: float, failure: Exception, retry_after: str = "") -> None:
        """Wait before the next attempt, or raise `failure` if that would pass the deadline."""
        pause = int(retry_after) if retry_after.isdigit() else min(0.05 * 2 ** min(attempt, 10), _LONGEST_PAUSE)
        if time.monotonic() + pause > deadline:
            raise failure from None
        time.sleep(pause)

    def _unreachable(self, cause: Exception) -> ConnectionError:
        return ConnectionError(f"cannot reach streamdetect at {self._url.netloc.decode()}: {cause}")


def _path(stream: str) -> str:
    return f"/v1/streams/{quote(stream, safe='')}"


def _flags(**flags: bool) -> dict[str, str]:
    return {name: "true" for name, wanted in flags.items() if wanted}


def _alert_query(stream: str | None, after: int | None) -> dict[str, Any]:
    return {name: value for name, value in (("stream", stream), ("after", after)) if value is not None}


def _refusal(status: int, body: bytes) -> InputError:
    try:
        return InputError(**json.loads(body)["error"], status=status)
    except (ValueError, KeyError, TypeError):  # a proxy's page, say
        return InputError(f"the server answered with status {status}", "http_error", status=status)


def _join(joined: dict[str, Any], reply: dict[str, Any]) -> dict[str, Any]:
    for name in ("accepted", "alerts", "warnings"):
        joined[name] += reply[name]
    for detector, columns in reply.get("scores", {}).items():
        for name, column in columns.items():
            joined["scores"][detector][name] += column
    return joined
