"""Subscribing to an MQTT broker. A message is acknowledged only once its records are on disk."""

import asyncio
import hashlib
import logging
import secrets
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from paho.mqtt.client import Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from streamdetect.errors import InputError
from streamdetect.integrations.mqtt import Reading, Topics, decode
from streamdetect.service import metrics
from streamdetect.service.retries import backoff
from streamdetect.service.service import Service
from streamdetect.settings.integrations import MqttSettings
from streamdetect.store import catalogue

_MOST_WAITING = 1_000  # messages; beyond that we stop reading, and they wait in the broker
_LARGEST_PAYLOAD = 2**20
_LEAST_RECEIPTS = 128
_SECONDS_BETWEEN_WARNINGS = 10.0
_CLIENT_NOTE, _RECEIPTS_NOTE = "mqtt client", "mqtt receipts"

logger = logging.getLogger(__name__)


class _Delivery(NamedTuple):
    message: MQTTMessage
    connection: int
    arrived: float

    @property
    def receipt(self) -> int:
        """Tells a message that the broker sends again from a new one that has the same packet id."""
        content = self.message.topic.encode() + b"\0" + self.message.payload
        return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


class Subscriber:
    def __init__(self, service: Service, settings: MqttSettings) -> None:
        self.error: str | None = "not connected yet"
        self.last_refusal: str | None = None
        self.counts = Counter(dict.fromkeys(("stored", "repeated", "retained", "refused"), 0))
        self._service, self._settings = service, settings
        self._topics = Topics(settings.subscriptions)
        self._loop = asyncio.get_running_loop()
        self._inbox = asyncio.Queue[_Delivery]()
        self._room = threading.Semaphore(_MOST_WAITING)
        self._connection = 0
        self._stopping = False
        self._warned_at = 0.0
        self.client_id = settings.client_id or self._own_client_id()
        self._client = self._new_client()

    async def run(self) -> None:
        metrics.MQTT_UP.labels(self.client_id).set_function(lambda: self.error is None)
        self._client.loop_start()
        try:
            while True:
                deliveries = [await self._inbox.get()]
                deliveries += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
                await self._store(deliveries)
                for message, connection, _ in deliveries:
                    if connection == self._connection:  # on a later one, its packet id may be another message's
                        self._client.ack(message.mid, message.qos)
                self._room.release(len(deliveries))
        finally:
            self._stopping = True
            self._room.release()
            self._client.disconnect()
            await asyncio.to_thread(self._client.loop_stop)

    async def _store(self, deliveries: list[_Delivery]) -> None:
        by_stream: dict[str, list[tuple[_Delivery, Reading]]] = defaultdict(list)
        for delivery in deliveries:
            message = delivery.message
            try:
                if message.retain:  # an old value, which the broker sends at every subscription
                    self._count("retained")
                elif len(message.payload) > _LARGEST_PAYLOAD:
                    raise InputError(f"the payload is over the limit of {_LARGEST_PAYLOAD:,} bytes")
                else:
                    reading = self._topics.read(message.topic, bytes(message.payload), delivery.arrived)
                    by_stream[reading.stream].append((delivery, reading))
            except ValueError as error:
                self._refuse(delivery, error)
        await asyncio.gather(*(self._store_new(*item) for item in by_stream.items()))

    async def _store_new(self, stream: str, items: list[tuple[_Delivery, Reading]]) -> None:
        """Leave out the messages that were stored, but whose acknowledgement did not reach the broker."""
        note = catalogue.note(self._service.database, stream, _RECEIPTS_NOTE)
        receipts: dict[int, int] = msgspec.msgpack.decode(note) if note else {}
        seen, new = dict(receipts), []
        for delivery, reading in items:
            if delivery.message.dup and seen.get(delivery.message.mid) == delivery.receipt:
                self._count("repeated")
            else:
                seen[delivery.message.mid] = delivery.receipt
                new.append((delivery, reading))
        if new:
            await self._post(stream, new, receipts, max(2 * len(items), _LEAST_RECEIPTS))

    async def _post(
        self, stream: str, items: list[tuple[_Delivery, Reading]], receipts: dict[int, int], kept: int
    ) -> None:
        news = {delivery.message.mid: delivery.receipt for delivery, _ in items if delivery.message.qos}
        latest = [*(item for item in receipts.items() if item[0] not in news), *news.items()][-kept:]
        writes = [catalogue.set_note(stream, _RECEIPTS_NOTE, msgspec.msgpack.encode(dict(latest)))] if news else []
        readings = [reading for _, reading in items]
        for delay in backoff():
            try:
                await self._service.post(stream, b"", lambda decoder: [decode(readings, decoder)], writes=writes)
            except Exception as error:
                if _is_passing(error):
                    self._warn("MQTT messages wait to be stored", stream=stream, cause=str(error))
                    await asyncio.sleep(delay)
                    continue
                if len(items) == 1:
                    self._refuse(items[0][0], error)
                else:  # so that the one at fault fails alone
                    await self._post(stream, items[: len(items) // 2], receipts, kept)
                    await self._post(stream, items[len(items) // 2 :], receipts, kept)
            else:
                receipts.clear()
                receipts.update(latest)
                self._count("stored", len(items))
            return

    def _refuse(self, delivery: _Delivery, error: Exception) -> None:
        self._count("refused")
        self.last_refusal = f"{delivery.message.topic[:200]}: {error}".encode(errors="replace").decode()
        self._warn("an MQTT message was refused", cause=self.last_refusal)

    def _warn(self, message: str, **details: str) -> None:
        if time.time() > self._warned_at + _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.time()
            logger.warning(message, extra=details)

    def _count(self, outcome: str, count: int = 1) -> None:
        self.counts[outcome] += count
        metrics.MQTT_MESSAGES.labels(outcome).inc(count)

    def _own_client_id(self) -> str:
        """The broker keeps our session under this, and two servers must not share one."""
        database = self._service.database
        if not (name := catalogue.note(database, "", _CLIENT_NOTE)):
            name = f"streamdetect{secrets.token_hex(5)}".encode()
            database.commit(catalogue.set_note("", _CLIENT_NOTE, name))
        return name.decode()

    def _new_client(self) -> Client:
        settings, url = self._settings, urlsplit(self._settings.url.get_secret_value())
        client = Client(CallbackAPIVersion.VERSION2, self.client_id, clean_session=False, manual_ack=True)
        if username := settings.username or unquote(url.username or ""):
            password = settings.password.get_secret_value() if settings.password else unquote(url.password or "")
            client.username_pw_set(username, password or None)
        if url.scheme == "mqtts":
            try:
                client.tls_set(str(settings.ca_certificate) if settings.ca_certificate else None)
            except OSError as error:
                raise InputError(f"mqtt.ca_certificate cannot be used: {error}") from None
        client.on_connect, client.on_subscribe, client.on_message = self._connected, self._subscribed, self._received
        client.on_connect_fail = lambda *_: self._report("cannot connect to the broker")
        client.on_disconnect = lambda *_: self._report(self.error or "the connection was lost")
        client.reconnect_delay_set(1, 10)
        client.connect_async(url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883), keepalive=30)
        return client

    # The rest runs on the client's own thread.

    def _connected(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._report(f"the broker refused the connection: {reason}")
        else:
            self._connection += 1
            client.subscribe([(subscription.topic, 1) for subscription in self._settings.subscriptions])

    def _subscribed(self, client: Client, _: Any, mid: int, reasons: list[ReasonCode], properties: Any) -> None:
        topics = zip(self._settings.subscriptions, reasons, strict=False)
        refused = [subscription.topic for subscription, reason in topics if reason.is_failure]
        self._report(f"the broker refused the subscription to {refused[0]}" if refused else None)

    def _received(self, client: Client, _: Any, message: MQTTMessage) -> None:
        if not self._stopping:
            self._room.acquire()
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, _Delivery(message, self._connection, time.time()))

    def _report(self, error: str | None) -> None:
        if error != self.error and not self._stopping:
            if error:
                logger.warning("MQTT is down", extra={"cause": error})
            else:
                logger.info("MQTT is connected")
        self.error = error


def _is_passing(error: Exception) -> bool:
    if isinstance(error, InputError):
        return error.status == 429 or error.status >= 500
    return isinstance(error, sqlite3.Error | OSError | MemoryError)
