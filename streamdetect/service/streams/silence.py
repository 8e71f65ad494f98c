"""Keys that have stopped sending. This reads the clock, and never touches a model."""

import math
import time
from collections.abc import Collection
from datetime import datetime, timedelta

import cramjam
import msgspec
import numpy as np

from streamdetect.alerts import Alert, Incident, incident_name, resolution
from streamdetect.arrays import Array, Bools, Ints, Struct, struct
from streamdetect.detectors.slab import Part, Slab
from streamdetect.kernels import kernel
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.history.feedback import Verdict
from streamdetect.pipeline.incidents.pace import GAPS_TO_LEARN, MARGIN, PATIENCE, longest_gap
from streamdetect.pipeline.incidents.wording import duration_in_words
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.records.batch import NO_TEXT, NO_TIME, Batch
from streamdetect.records.writing.export import iso_time

# Times and gaps are in seconds.
_TIMER = struct(
    last_seen=np.float64,  # when its last record arrived; 0 until one has arrived live
    arrived=np.float64,  # the same, but of any record, and put off by the time that the service was down
    paused=np.bool_,  # since its last record, so that the gap teaches nothing
    gap=np.float64,  # the longest recent gap between arrivals
    step=np.float64,  # the longest recent step between record times
    span=np.float64,  # what its first live request covered, which hints at when the next will come
    tolerated=np.float64,  # a silence that feedback has called normal
    waited=np.float64,  # how long it had been quiet when its last incident opened
    newest=np.float64,
    gaps=np.int64,
    steps=np.int64,
    last_seq=np.int64,
)
DETECTOR = "silence"
_LEAST_SILENCE = 10.0  # shorter ones are pauses of the network or of a runtime


class _Note(msgspec.Struct, array_like=True):
    """This is part of the stored format."""

    keys: list[Key]
    timers: memoryview
    noted: float
    seq: int | None = None  # it includes the records before this one

    def encode(self) -> bytes:
        """Compressed, since ingestion waits while it is written, and 100,000 keys make 10 MB."""
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self), 1))


def blank_note(seq: int) -> bytes:
    return _Note([], memoryview(b""), time.time(), seq).encode()


def is_of_key(alert: Alert) -> bool:
    """Whether the alert is about a whole key's silence. The pipeline follows that of single sensors."""
    return alert["kind"] == "silence" and alert["detector"] == DETECTOR


class Silence:
    def __init__(self, pipeline: Pipeline, open_alerts: list[Alert]) -> None:
        self._pipeline = pipeline
        self._slab = Slab(1, timer=Part(_TIMER))
        self._index: dict[Key, int] = {}
        self._open = {alert["key"]: alert for alert in open_alerts if is_of_key(alert)}
        self._known_until = 0.0  # when the service was last known to be up

    @property
    def _timers(self) -> Array:
        return self._slab.arrays[0][: len(self._index)]

    def note(self, seq: int) -> bytes:
        return _Note(list(self._index), self._timers.view(np.uint8).data, time.time(), seq).encode()

    def restore(self, encoded: bytes | None) -> int:
        """Returns the seq of the first record that the note does not include."""
        if not encoded:
            return 0
        note = msgspec.msgpack.decode(bytes(cramjam.zstd.decompress(encoded)), type=_Note)
        self._indices(note.keys)
        self._timers[:] = np.frombuffer(note.timers, _TIMER)[: len(self._index)]
        self._known_until = note.noted
        return int(self._timers["last_seq"].max(initial=-1)) + 1 if note.seq is None else note.seq

    def resume(self, since: float) -> bool:
        """Before `since` we were not listening, so the keys were not silent. Returns whether that moved any timer."""
        last_seen = self._timers["last_seen"]
        moved = (last_seen > 0) & (last_seen < since)
        last_seen[moved] = since
        self._timers["arrived"] += max(since - self._known_until, 0.0)
        return bool(moved.any())

    def expect(self, keys: Collection[Key], now: float) -> None:
        """Start the time to retirement for those of the keys that have no timer, as after a change of the key."""
        indices = self._indices(list(keys))
        indices = indices[indices >= 0]
        self._timers["arrived"][indices[self._timers["arrived"][indices] == 0]] = now

    def idle(self, since: float, most: int) -> list[Key]:
        """Some of the keys from which nothing has arrived since then."""
        indices = np.flatnonzero(self._timers["arrived"] < since)[:most].tolist()
        keys = list(self._index) if indices else []
        return [keys[index] for index in indices]

    def disarm(self, keys: Collection[Key], now: float, why: str) -> list[Alert]:
        """End these keys' silences, and time each again only from its next record."""
        self.stop_timers(self._pipeline.records, keys)
        return [self._close(key, self._open[key]["seq"], now, why) for key in keys if key in self._open]

    def stop_timers(self, seq: int, keys: Collection[Key]) -> None:
        """Of those keys that have had no record from `seq` on."""
        indices = np.array([self._index[key] for key in keys if key in self._index], np.int64)
        self._timers["last_seen"][indices[self._timers["last_seq"][indices] < seq]] = 0.0

    def forget(self, keys: Collection[Key]) -> None:
        for key in keys:
            del self._index[key]
        kept = self._slab.arrays[0][list(self._index.values())]
        self._slab.arrays[0][:] = np.zeros((), _TIMER)
        self._index = {key: index for index, key in enumerate(self._index)}
        self._timers[:] = kept

    def learn(self, batch: Batch, first_seq: int, live: Bools, now: float) -> tuple[list[Key], Ints]:
        """Learn the pace of the batch's keys. Returns those keys, and each record's place among them."""
        column = key_column(batch, self._pipeline.settings.key_fields)
        if column is None:
            labels: list[Key] = [None]
            codes = np.zeros(len(batch), np.int64)
        else:
            labels, codes = [*column.labels, *[None] * (NO_TEXT in column.codes)], column.codes
        times = np.empty(0, np.int64) if batch.times is None else batch.times
        _learn_pace(self._indices(labels)[codes], times, live, first_seq, now, self._slab.arrays[0])
        self._known_until = now
        return labels, codes

    def reset_timers(self, batch: Batch, first_seq: int, live: Bools, now: float) -> list[Alert]:
        """Learn from the batch, and resolve the silences that it ends."""
        labels, codes = self.learn(batch, first_seq, live, now)
        if not self._open:
            return []
        distinct, firsts = np.unique(codes, return_index=True)
        back = [(labels[code], row) for code, row in zip(distinct.tolist(), firsts.tolist(), strict=True)]
        return [
            self._close(key, first_seq + row, now, "records are arriving again")
            for key, row in back
            if key in self._open
        ]

    def _close(self, key: Key, seq: int, now: float, message: str) -> Alert:
        return resolution(self._open.pop(key), message) | {"seq": seq, "time": _iso(now)}

    def apply_verdict(self, incident: Incident, verdict: Verdict, now: float) -> list[Alert]:
        """End a silence if it is open. Unless the data was at fault, allow the key one as long from now on."""
        key, last = incident.last["key"], incident.last
        endings = [] if last["state"] == "resolved" else [self._close(key, last["seq"], now, f"marked {verdict}")]
        if key in self._index:
            timer = self._timers[self._index[key]]
            if endings:
                timer.last_seen = 0.0  # it is timed again from its next record
            if verdict != "contaminated":
                opened, ended = (datetime.fromisoformat(str(a["time"])) for a in (incident.first, (*endings, last)[0]))
                timer.tolerated = max(timer.tolerated, MARGIN * (timer.waited + (ended - opened).total_seconds()))
        return endings

    def check(self, now: float) -> tuple[list[Alert], float]:
        """Open an incident for each key that is overdue. Also returns when the next could be."""
        timers, setting = self._timers, self._pipeline.settings.silence_after
        if setting == "never" or not len(timers):
            return [], math.inf
        if self._pipeline.in_maintenance(round(now * 1e6)):
            timers["last_seen"][timers["last_seen"] > 0] = now
        pace = np.maximum.reduce([timers["gap"], timers["step"], np.where(timers["gaps"] > 0, 0, timers["span"])])
        if isinstance(setting, timedelta):
            allowed = np.full(len(timers), setting.total_seconds())
        else:
            learnt = np.maximum(timers["gaps"], timers["steps"]) >= GAPS_TO_LEARN
            allowed = np.where(learnt, np.maximum(PATIENCE * pace, _LEAST_SILENCE), np.inf)
        due = np.where(timers["last_seen"] > 0, timers["last_seen"] + np.maximum(allowed, timers["tolerated"]), np.inf)
        overdue = np.flatnonzero(due <= now).tolist()
        keys = list(self._index) if overdue else []
        alerts = []
        for index in overdue:
            key, timer = keys[index], timers[index]
            if key in self._open:
                continue
            patience = due[index] - timer.last_seen
            watched = max(self._pipeline.active_for(key, round(now * 1e6)) / 1e6, 0.0)
            if watched < patience:
                timer.last_seen, timer.paused, due[index] = now - watched, True, now - watched + patience
            else:
                alerts.append(self._opening(key, timer, pace[index], now))
        return alerts, float(due.min(where=due > now, initial=np.inf))

    def _opening(self, key: Key, timer: Struct, pace: float, now: float) -> Alert:
        pipeline, seq = self._pipeline, int(timer.last_seq)
        timer.waited = now - timer.last_seen
        usually = f"; the longest usual gap is {duration_in_words(pace)}" if pace else ""
        self._open[key] = Alert(
            id=0,
            incident=incident_name(pipeline.stream, pipeline.generation, key, "silence", round(now * 1e6)),
            state="open",
            kind="silence",
            stream=pipeline.stream,
            key=key,
            detector=DETECTOR,
            seq=seq,
            start_seq=seq,
            end_seq=None,
            time=_iso(now),
            score=None,
            fields=[],
            labels={},
            message=f"no records for {duration_in_words(timer.waited)}{usually}",
            backfill=False,
        )
        return self._open[key]

    def _indices(self, keys: list[Key]) -> Ints:
        """Each key's place in the slab; -1 for one that the pipeline has no room for either."""
        indices = list(map(self._index.get, keys))
        if None in indices:
            for key in keys:
                if len(self._index) < self._pipeline.max_keys:
                    self._index.setdefault(key, len(self._index))
            if len(self._index) > len(self._slab.arrays[0]):
                self._slab.resize(len(self._index) * 9 // 8, 0)
            indices = [self._index.get(key, -1) for key in keys]
        return np.array(indices, np.int64)


@kernel
def _learn_pace(indices: Ints, times: Ints, live: Bools, first_seq: int, now: float, timers: Array) -> None:
    for row, index in enumerate(indices):
        if index < 0:
            continue
        timer = timers[index]
        timer.last_seq, timer.arrived = first_seq + row, now
        if len(times) and times[row] != NO_TIME:
            moment = times[row] / 1e6
            if timer.newest == 0 or timer.paused:
                timer.newest = moment
            elif moment > timer.newest:
                timer.step = longest_gap(timer.step, moment - timer.newest, timer.steps, _LEAST_SILENCE)
                if timer.last_seen == now:
                    timer.span += moment - timer.newest
                timer.newest = moment
                timer.steps += 1
        if live[row] and 0 < timer.last_seen < now and not timer.paused:
            timer.gap = longest_gap(timer.gap, now - timer.last_seen, timer.gaps, _LEAST_SILENCE)
            timer.gaps += 1
        if live[row] or timer.last_seen > 0:
            timer.last_seen = now
        timer.paused = False


def _iso(now: float) -> str | None:
    return iso_time(round(now * 1e3) * 1000)
