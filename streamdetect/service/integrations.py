"""Starting, watching and stopping the parts that connect the service to other programs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from streamdetect.errors import InputError
from streamdetect.service import metrics
from streamdetect.service.alerting.delivery import Alertmanager, Receiver, Webhook
from streamdetect.service.service import Service
from streamdetect.service.sources.prometheus import RemoteWriter, compile_kernels
from streamdetect.settings.integrations import MqttSettings, WebhookSettings
from streamdetect.store import outbox

if TYPE_CHECKING:
    from streamdetect.service.sources.mqtt import Subscriber

_TRIM_SECONDS = 5.0
_LONGEST_BACKLOG = 1_000_000  # pages that wait for a dead receiver; the alerts themselves stay in the log

logger = logging.getLogger(__name__)


class Integrations:
    def __init__(self, service: Service, public_url: str) -> None:
        self._service = service
        self._writers: dict[str, RemoteWriter] = {}
        self.receivers: list[Receiver[Any]] = [
            Webhook(name, settings, service.database, public_url)
            if isinstance(settings, WebhookSettings)
            else Alertmanager(name, settings, service.database, public_url)
            for name, settings in service.settings.receivers.items()
        ]
        self.mqtt = _subscriber(service, service.settings.mqtt) if service.settings.mqtt else None
        service.more_status.append(self._stream_status)

    @classmethod
    @asynccontextmanager
    async def running(cls, service: Service, public_url: str) -> AsyncIterator["Integrations"]:
        integrations = cls(service, public_url)
        integrations._enrol()
        await asyncio.to_thread(compile_kernels)
        runs = [integrations._tidy(), *(receiver.run() for receiver in integrations.receivers)]
        tasks = list(map(asyncio.create_task, runs + ([integrations.mqtt.run()] if integrations.mqtt else [])))
        try:
            yield integrations
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def remote_writer(self, stream: str) -> RemoteWriter:
        if stream not in self._writers:
            self._writers[stream] = RemoteWriter(self._service, stream)
        return self._writers[stream]

    def backlog(self, receiver: Receiver[Any]) -> int:
        return outbox.newest(self._service.database) - receiver.cursor

    def _stream_status(self, stream: str) -> dict[str, Any]:
        return {
            "skipped": dict(self._writers[stream].skipped) if stream in self._writers else {},
            "failing_receivers": [receiver.name for receiver in self.receivers if receiver.error],
        }

    def _enrol(self) -> None:
        """Give new receivers a cursor, and forget those that have left the settings."""
        service, loop = self._service, asyncio.get_running_loop()
        known = outbox.cursors(service.database)
        gone = known.keys() - service.settings.receivers.keys()
        for name in gone:
            unsent = outbox.newest(service.database) - known[name]
            logger.warning("a receiver has left the settings", extra={"receiver": name, "backlog": unsent})
        service.database.commit(outbox.forget(gone))
        for receiver in self.receivers:
            if receiver.name not in known:
                receiver.enrol()
        cursors = outbox.cursors(service.database)
        for receiver in self.receivers:
            receiver.cursor = cursors[receiver.name]
            metrics.RECEIVER_BACKLOG.labels(receiver.name).set_function(partial(self.backlog, receiver))
        if self.receivers:
            service.alerts.on_paged = lambda: loop.call_soon_threadsafe(self._wake_receivers)

    def _wake_receivers(self) -> None:
        for receiver in self.receivers:
            receiver.news.set()

    async def _tidy(self) -> None:
        database = self._service.database
        while True:
            await asyncio.sleep(_TRIM_SECONDS)
            self._writers = {name: w for name, w in self._writers.items() if w.waiting or w.has_stream}
            try:
                newest = outbox.newest(database)
                done = min((receiver.cursor for receiver in self.receivers), default=newest)
                trimmed = await asyncio.to_thread(outbox.trim, database, max(done, newest - _LONGEST_BACKLOG))
                if trimmed and newest - done > _LONGEST_BACKLOG:
                    logger.error("a receiver is too far behind, and misses its oldest alerts")
            except Exception:
                logger.exception("removing delivered pages failed")


def _subscriber(service: Service, settings: MqttSettings) -> "Subscriber":
    try:
        from streamdetect.service.sources.mqtt import Subscriber
    except ModuleNotFoundError:
        raise InputError("MQTT needs an extra: pip install 'streamdetect[mqtt]'") from None
    return Subscriber(service, settings)
