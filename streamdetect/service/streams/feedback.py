"""A user's verdict on an incident: it closes the incident, corrects the key's models, and joins the log."""

import time

from msgspec.structs import replace

from streamdetect.alerts import Alert, Incident, resolution
from streamdetect.errors import InputError
from streamdetect.pipeline.buckets import dropouts
from streamdetect.pipeline.history import feedback
from streamdetect.pipeline.history.feedback import Feedback, Verdict
from streamdetect.pipeline.history.replay import Replay
from streamdetect.pipeline.keys.table import SnapshotSource
from streamdetect.service.streams.engine import Engine
from streamdetect.service.streams.recovery import base_mark, pipeline_at
from streamdetect.service.streams.silence import is_of_key
from streamdetect.store import external_alerts
from streamdetect.store.checkpoints import Checkpoint, Milestones
from streamdetect.store.database import Write


def give_feedback(engine: Engine, name: str, verdict: Verdict) -> Incident | None:
    database, alerts = engine.shared.database, engine.shared.alerts
    external_alerts.refuse_feedback(database, engine.name)
    incident = alerts.incident(name)
    if incident is None or incident.verdict == verdict:
        return incident
    if incident.verdict is not None:
        raise InputError(f"this incident was already marked {incident.verdict}", "already_judged", status=409)
    last, live = incident.last, engine.live
    if last["kind"] != "silence" and last["start_seq"] < base_mark(database, engine.definition).progress.records:
        raise InputError("this incident's records are past the stream's retention", "records_expired", status=409)

    if is_of_key(last):
        endings, writes = live.silence.apply_verdict(incident, verdict, time.time()), engine.save_timers()
    elif last["key"] in live.pipeline.snapshots:
        endings, writes = _correct_models(engine, incident, verdict)
    else:
        endings, writes = [], []  # the key has been retired, so there is no model to correct
    database.commit(*writes, alerts.append(endings), alerts.set_verdict(name, verdict))
    return alerts.incident(name)


def _correct_models(engine: Engine, incident: Incident, verdict: Verdict) -> tuple[list[Alert], list[Write]]:
    last = incident.last
    if last["detector"] == dropouts.DETECTOR:  # its last alert names only the sensors that came back last
        last = last | {"fields": incident.first["fields"]}
    pipeline, key, why = engine.live.pipeline, last["key"], f"marked {verdict}"
    endings = []
    if was_open := last["state"] != "resolved":
        sensors = [field["name"] for field in last["fields"]]
        ended = next(iter(pipeline.alerts.close(key, why, last["detector"], sensors)), resolution(last, why))
        last = ended | {"incident": last["incident"], "backfill": last["backfill"]}
        endings.append(last)
    given = Feedback.about(last, verdict, pipeline.records, was_open)
    writes = [engine.log.append_change(given)]
    if given.rewrites_history:
        endings += pipeline.alerts.close(key, f"another incident was {why}")
        writes.append(_replay_key(engine, given))
    feedback.apply(pipeline, given)
    return endings, [*writes, engine.live.checkpointer.save([key])]


def _replay_key(engine: Engine, given: Feedback) -> Write:
    """Give a key the state that it would have, had the feedback been known all along."""
    database, definition, live = engine.shared.database, engine.definition, engine.live.pipeline
    milestones = Milestones(database, engine.name)
    source: SnapshotSource
    if milestone := milestones.last(given.key, definition.kept_from, given.start_seq):
        source, progress = {given.key: milestone[1]}, replace(live.progress(), records=milestone[0])
    else:
        source, progress = Checkpoint(database, engine.name, "base"), base_mark(database, definition).start
    pipeline = pipeline_at(definition, live.max_keys, source, progress, only=[given.key])
    replay = Replay(pipeline, [*engine.log.changes(), given])
    for stored in engine.log.read(pipeline.records):
        replay.feed(stored.records)
    if snapshot := pipeline.snapshots.get(given.key):
        live.snapshots.restore(given.key, snapshot)
    return milestones.remove_after(given.key, given.start_seq)
