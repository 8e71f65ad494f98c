"""Following the log of alerts. A follower is only a cursor, so a slow one costs no memory and misses nothing."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator
from operator import attrgetter

import msgspec

from streamdetect.service import metrics
from streamdetect.store.alerts import AlertLog, Entry

_RECENT = 2_048  # alerts kept in memory, so that followers who keep up need no query
_PAGE = 256


class Feed:
    def __init__(self, log: AlertLog) -> None:
        self._log = log
        self._recent: list[Entry] = []
        self._news = asyncio.Event()
        self.last_id = log.last_id()
        loop = asyncio.get_running_loop()
        log.on_stored = lambda entries: loop.call_soon_threadsafe(self._publish, entries)

    async def follow(self, after: int, stream: str | None = None) -> AsyncIterator[Entry]:
        """Every alert with an id above `after`, in order and for ever."""
        while True:
            while after >= self.last_id:
                await self._news.wait()
            newest = self.last_id
            if self._recent and after >= self._recent[0].id - 1:
                entries = self._recent[bisect_right(self._recent, after, key=attrgetter("id")) :][:_PAGE]
            else:
                entries = await asyncio.to_thread(self._log.after, after, stream, _PAGE)
            after = entries[-1].id if entries else newest
            for entry in entries:
                if stream in (None, entry.stream):
                    yield entry
            await asyncio.sleep(0)  # sending to a ready socket never yields to other tasks

    def _publish(self, entries: list[Entry]) -> None:
        self._recent += entries
        if len(self._recent) > 2 * _RECENT:
            del self._recent[:-_RECENT]
        self.last_id = entries[-1].id
        self._news.set()
        self._news = asyncio.Event()
        for entry in entries:
            alert = msgspec.json.decode(entry.json)
            metrics.ALERTS.labels(alert["kind"], alert["state"]).inc()
