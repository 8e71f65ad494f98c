"""When the disk will be full."""

from collections import deque

from streamdetect.store.database import Database

_SAMPLE_SECONDS = 60
_SAMPLES = 24 * 60


class DiskForecast:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)

    def sample(self, now: float) -> None:
        if not self._samples or now >= self._samples[-1][0] + _SAMPLE_SECONDS:
            self._samples.append((now, self._database.space()[0]))

    def days_left(self, now: float) -> float | None:
        """At the store's growth over the last day, or since the start. None if it has not grown."""
        used, reusable, free = self._database.space()
        then, used_then = self._samples[0]
        if used <= used_then:
            return None
        return round((reusable + free) / (used - used_then) * (now - then) / 86_400, 2)
