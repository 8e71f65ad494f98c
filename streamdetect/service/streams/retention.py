"""Expiring a stream's oldest records. They are folded into the base checkpoint, from which the rest can be replayed."""

import math
import time

from streamdetect.pipeline.history.replay import Replay
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.recovery import base_mark, commit_steps, pipeline_at
from streamdetect.store import reserve
from streamdetect.store.checkpoints import Checkpoint, Mark, Milestones
from streamdetect.store.database import Write

_STEP_SECONDS = 0.05


def expire(engine: Engine, now: float) -> float:
    """Do a step of it. Returns when it is next due, which is `now` if it did anything.

    Only records that a restart no longer needs are expired, and only between whole stored batches.
    """
    definition, checkpointer = engine.definition, engine.live.checkpointer
    if (retention := definition.settings.retention) is None:
        return math.inf
    expired_to = engine.log.arrived_before(now - retention.total_seconds(), definition.kept_from)
    if (end := engine.log.boundary(min(expired_to, checkpointer.replay_from))) > definition.kept_from:
        timers = engine.save_timers() if end > engine.silence_store.saved_to else []
        kept_from, writes = _fold(engine, end)
        engine.define(definition._replace(kept_from=kept_from), *writes, *timers, share=reserve.MOST)
    elif expired_to <= checkpointer.replay_from:
        return now + retention.total_seconds() / 10
    elif not checkpointer.continue_checkpoint(reserve.MOST) and expired_to > checkpointer.replay_from:
        if now < (due := engine.checkpoint_due(checkpointer)) < math.inf:
            return due
        checkpointer.begin_checkpoint()
    return now


def _fold(engine: Engine, end: int) -> tuple[int, list[Write]]:
    """Fold some of the records before `end` into the base. Returns the oldest seq left, and the last writes."""
    database, log = engine.shared.database, engine.log
    base, mark = Checkpoint(database, engine.name, "base"), base_mark(database, engine.definition)
    pipeline = pipeline_at(engine.definition, engine.shared.settings.max_keys, base, mark.start)
    replay = Replay(pipeline, log.changes())
    for stored in log.read(mark.replay_from, mark.progress.records):  # of a fold that was cut short
        replay.feed(stored.records)
    pipeline.resume(mark.progress)
    deadline = time.monotonic() + _STEP_SECONDS
    for stored in log.read(pipeline.records, end):
        replay.feed(stored.records)
        if time.monotonic() > deadline:
            break

    snapshots, progress, seq = pipeline.snapshots, pipeline.progress(), pipeline.records
    _, retired = snapshots.take([])  # they go last, so that a fold that is cut short retires and counts them again
    *earlier, last = commit_steps(pipeline, snapshots.unsaved()) or [[]]
    for keys in earlier:
        database.commit(base.save(Mark(mark.replay_from, progress), *snapshots.take(keys)), reserve=reserve.MOST)
        retired -= set(keys)  # a key may have been retired and come back
    saving = base.save(Mark(seq, progress), snapshots.take(last)[0], retired)
    milestones = Milestones(database, engine.name)
    return seq, [saving, log.remove(0, seq), log.remove_retirements(seq), milestones.remove_before(seq)]
