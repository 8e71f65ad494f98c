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
from streamdetect.integrations.mqtt.messages import Reading, Topics, decode
from streamdetect.integrations.mqtt.session import Session
from streamdetect.service import metrics
from streamdetect.service.retries import backoff
from streamdetect.service.service import Service
from streamdetect.settings.integrations import MqttSettings
from streamdetect.store import catalogue

_MOST_WAITING = 1_000  # messages; beyond that we stop reading, and they wait in the broker
_FILTERS_A_PACKET = 8  # since a broker may limit a packet's size or its filters
_LEAST_RECEIPTS = 128
_ROUND_BYTES = 2**20  # of payloads that are parsed at once
_SECONDS_BETWEEN_WARNINGS = 10.0
_CLIENT_NOTE, _RECEIPTS_NOTE = "mqtt client", "mqtt receipts"
_PORTS = {"mqtt": 1883, "mqtts": 8883}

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
        self.counts = Counter(dict.fromkeys(("stored", "repeated", "retained", "unmatched", "refused"), 0))
        self._service, self._settings = service, settings
        self._topics = Topics(settings.subscriptions)
        self._loop = asyncio.get_running_loop()
        self._inbox = asyncio.Queue[_Delivery]()
        self._room = threading.Semaphore(_MOST_WAITING)
        self._connection = 0
        self._stopping = False
        self._warned_at = 0.0
        self.client_id = settings.client_id or self._own_client_id()
        self._url = urlsplit(settings.url.get_secret_value())
        self._address = self._url.hostname or "", self._url.port or _PORTS[self._url.scheme]
        self._session_topic = "mqtt session {} at {}:{}".format(self.client_id, *self._address)
        self._session_note = catalogue.note(service.database, "", self._session_topic)
        self._session = Session([subscription.topic for subscription in settings.subscriptions], self._session_note)
        self._last_request: int | None = None  # the packet id of the one that puts the session in order
        self._last_message: tuple[str, bytes] | None = None
        self._client = self._new_client()

    async def run(self) -> None:
        metrics.MQTT_UP.labels(self.client_id).set_function(lambda: self.error is None)
        self._client.loop_start()
        try:
            while True:
                deliveries = [await self._inbox.get()]
                size = len(deliveries[0].message.payload)
                while not self._inbox.empty() and size < _ROUND_BYTES:
                    deliveries.append(self._inbox.get_nowait())
                    size += len(deliveries[-1].message.payload)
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
            try:
                if reading := self._read(delivery):
                    by_stream[reading.stream].append((delivery, reading))
            except ValueError as error:
                self._refuse(delivery, error)
        await asyncio.gather(*(self._store_new(*item) for item in by_stream.items()))

    def _read(self, delivery: _Delivery) -> Reading | None:
        if delivery.message.retain:  # an old value, which the broker sends at every subscription
            self._count("retained")
            return None
        topic, payload = delivery.message.topic, bytes(delivery.message.payload)
        reading = self._topics.read(topic, payload, delivery.arrived)
        if reading is None:
            self._count("unmatched")
        # The same message twice may be two readings, so both are stored. It may also be a forgotten filter's copy.
        if (topic, payload) == self._last_message or not (reading or self._session.asks_for(topic)):
            self._unsubscribe(self._session.suspects(topic))
        self._last_message = topic, payload
        return reading

    def _unsubscribe(self, filters: list[str]) -> int | None:
        """Returns the packet id of the last request, if there was one."""
        request = None
        for begin in range(0, len(filters), _FILTERS_A_PACKET):
            _, request = self._client.unsubscribe(filters[begin : begin + _FILTERS_A_PACKET])
        return request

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
        settings, url = self._settings, self._url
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
        client.on_unsubscribe = self._unsubscribed
        client.on_connect_fail = lambda *_: self._report("cannot connect to the broker")
        client.on_disconnect = lambda *_: self._report(self.error or "the connection was lost")
        client.reconnect_delay_set(1, 10)
        client.connect_async(*self._address, keepalive=30)
        return client

    # The rest runs on the client's own thread.

    def _connected(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._report(f"the broker refused the connection: {reason}")
        else:
            self._connection += 1
            self._session.begin(flags.session_present)
            self._save_session()
            self._subscribe()

    def _save_session(self) -> None:
        if (note := self._session.note) != self._session_note:
            try:
                self._service.database.commit(catalogue.set_note("", self._session_topic, note))
                self._session_note = note
            except Exception:  # it would end the client's thread; the next connection tries again
                logger.exception("the MQTT subscriptions could not be noted")

    def _subscribe(self) -> None:
        if overlapping := self._session.overlapping:
            logger.warning(
                "MQTT subscriptions overlap, so a message may be stored twice", extra={"topics": overlapping}
            )
        self._client.subscribe([(topic, 1) for topic in self._session.wanted])

    def _subscribed(self, client: Client, _: Any, mid: int, reasons: list[ReasonCode], properties: Any) -> None:
        refused = [topic for topic, reason in zip(self._session.wanted, reasons, strict=False) if reason.is_failure]
        if self._session.narrow(refused):
            self._subscribe()
            return
        # Only now, so that no message falls between the old filters and the new.
        last_request = self._unsubscribe(self._session.unwanted())
        self._last_request = None if refused else last_request
        if refused:
            self._report(f"the broker refused the subscription to {refused[0]}")
        elif last_request is None:
            self._report(None)

    def _unsubscribed(self, client: Client, _: Any, mid: int, reasons: list[ReasonCode], properties: Any) -> None:
        if mid == self._last_request:
            self._last_request = None
            self._report(None)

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
