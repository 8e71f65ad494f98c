"""Keeps the timers of silence recoverable: they are saved now and then, and the log has what arrived since."""

import time
from collections.abc import Iterator, Sequence

import msgspec

from streamdetect.pipeline.keys.column import Key
from streamdetect.service.streams.silence import Silence, blank_note
from streamdetect.store import catalogue
from streamdetect.store.database import Database, Write
from streamdetect.store.journal import Journal
from streamdetect.store.log import Log

_TOPIC = "silence"
_ENDED = msgspec.msgpack.Decoder(tuple[int, list[Key]])  # before which seq, and which keys
_LEAST_COMMITS = 256  # between saves that are not due by the clock


class SilenceStore:
    def __init__(self, database: Database, stream: str) -> None:
        self._database, self._stream = database, stream
        self._ended = Journal(database, stream, "ended")
        self._saved_at = time.time()
        self.saved_to = 0  # the seq from which a restart needs the log's batches as they arrived
        self.commits = 0  # since the last save
        self.listening_since: float | None = None  # None while the stream cannot take records for a long time
        self.must_save = False  # with the next records, or a replay would take the downtime for a usual gap

    def load(self, silence: Silence) -> Iterator[None]:
        """Bring `silence` up to date, a step at a time."""
        self.saved_to = silence.restore(catalogue.note(self._database, self._stream, _TOPIC))
        for first_seq, records, live, arrived in Log(self._database, self._stream).arrivals(self.saved_to):
            silence.learn(records, first_seq, live, arrived)
            yield
        for entry in self._ended.read():
            silence.stop_timers(*_ENDED.decode(entry))
        self.listening_since = self.listening_since or time.time()
        self.must_save = silence.resume(self.listening_since)

    def due(self, interval: float, keys: int) -> float:
        """When to save. A save costs more with more keys, and a restart more with more commits."""
        return 0.0 if self.commits >= max(_LEAST_COMMITS, keys) else self._saved_at + interval

    def save(self, silence: Silence, seq: int) -> list[Write]:
        self._saved_at, self.saved_to, self.commits, self.must_save = time.time(), seq, 0, False
        return self._replace(silence.note(seq))

    def clear(self, seq: int) -> list[Write]:
        """For when the records before `seq` had other keys."""
        return self._replace(blank_note(seq))

    def end(self, seq: int, keys: Sequence[Key]) -> Write:
        """Remember that these keys will send no more after the records before `seq`."""
        return self._ended.append(msgspec.msgpack.encode((seq, keys)))

    def _replace(self, note: bytes) -> list[Write]:
        return [catalogue.set_note(self._stream, _TOPIC, note), self._ended.clear]
