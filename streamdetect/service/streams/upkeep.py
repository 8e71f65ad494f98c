"""What a stream does between requests: silence, eviction, retirement, checkpoints, retention and compaction."""

import math
import time

from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.retention import expire
from streamdetect.service.streams.retirement import retire_idle
from streamdetect.store import reserve

_LONGEST_REST = 60.0
_EXPIRY_RETRY_SECONDS = 30.0


class Upkeep:
    """Each task does one short step, and returns when it is next due. That is `now` if it has more to do."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._definition = engine.stored
        self._compacted_to = 0
        self._retirement_due = self._expiry_paused_until = 0.0

    def step(self, oldest_waiting: float | None) -> float:
        """Returns the time by which to call again.

        Silence is judged as of `oldest_waiting`, the arrival of the first request in the queue, which may end one.
        """
        engine, now = self._engine, time.time()
        if engine.stored is None:
            return math.inf
        self._notice_changes()
        database, is_full = engine.shared.database, engine.shared.database.is_full
        if is_full and now >= self._expiry_paused_until:  # before anything else that may fail for want of room
            self._expiry_paused_until = now + _EXPIRY_RETRY_SECONDS  # unless it works
            again, self._expiry_paused_until = expire(engine, now), 0.0
            if again <= now:
                return now
        alerts, due = engine.live.silence.check(oldest_waiting or now)
        due = max(due, now + 0.1)
        if alerts:
            database.commit(engine.shared.alerts.append(alerts))
        if is_full:
            return min(due, now + 1)
        engine.live.checkpointer.evict()
        if self._retirement_due <= (oldest_waiting or now):
            self._retirement_due = retire_idle(engine, oldest_waiting or now)
        due = min(due, self._retirement_due)
        for task in (_save_timers, _checkpoint, expire):
            if (again := task(engine, now)) <= now:
                return now
            due = min(due, again)
        self._compacted_to, more = engine.log.compact(self._compacted_to, engine.silence_store.saved_to)
        return now if more else min(due, now + _LONGEST_REST)

    def _notice_changes(self) -> None:
        earlier, self._definition = self._definition, self._engine.definition
        if earlier is None or earlier.settings is not self._definition.settings:
            self._retirement_due = 0.0
        if earlier is None or earlier.generation != self._definition.generation:  # it may have been made anew
            self._compacted_to = 0


def _save_timers(engine: Engine, now: float) -> float:
    pipeline, store = engine.live.pipeline, engine.silence_store
    if pipeline.records <= store.saved_to:
        return math.inf
    due = store.due(engine.shared.settings.checkpoint_interval.total_seconds(), len(pipeline.snapshots))
    if due <= now:
        engine.shared.database.commit(*engine.save_timers(), reserve=reserve.NONE)
    return due


def _checkpoint(engine: Engine, now: float) -> float:
    checkpointer = engine.live.checkpointer
    if checkpointer.continue_checkpoint():
        return now
    if checkpointer.pipeline.records <= checkpointer.replay_from:
        return math.inf
    if now < (due := engine.checkpoint_due(checkpointer)) or not checkpointer.checkpoint_pays():
        return max(due, now + 1)
    checkpointer.begin_checkpoint()
    return now
