"""What a user's verdict on an incident does to a pipeline."""

from typing import Literal

import msgspec

from streamdetect.alerts import Alert, AlertField, Kind
from streamdetect.pipeline.admission import REFUSED
from streamdetect.pipeline.buckets import dropouts
from streamdetect.pipeline.core import Pipeline
from streamdetect.pipeline.keys.column import Key

Verdict = Literal["unlikely", "discordant", "contaminated"]
_MOST_RELEARNT = 1_000  # enough to learn a new normal, and few enough that a frozen key is soon frozen again


class Feedback(msgspec.Struct, frozen=True, tag="feedback"):
    """A verdict, given before record `seq`, with the facts of its incident so that a replay needs no alerts."""

    seq: int
    verdict: Verdict
    incident: str
    key: Key
    detector: str
    kind: Kind
    was_open: bool
    start_seq: int
    end_seq: int
    score: float | None
    fields: list[AlertField]

    @classmethod
    def about(cls, resolved: Alert, verdict: Verdict, seq: int, was_open: bool) -> "Feedback":
        return msgspec.convert({**resolved, "verdict": verdict, "seq": seq, "was_open": was_open}, cls)

    @property
    def rewrites_history(self) -> bool:
        """Whether the key must be replayed. Silence and invalid values never reached a model."""
        return self.verdict != "unlikely" and self.kind not in ("silence", "invalid")


def correct(pipeline: Pipeline, feedback: Feedback) -> None:
    """Do what `feedback` asks for at the start of its incident. Only a replay knows of it that early."""
    if (slot := _slot_before(pipeline, feedback.key, feedback.start_seq)) is None:
        return
    key = pipeline.models.keys.counters[slot]
    if feedback.verdict == "contaminated":
        key.drop_before = max(key.drop_before, feedback.end_seq + 1)
        return
    kept = (
        key.next_seq,
        key.drop_before,
        key.dropped + key.count,
        min(max(key.learnt, key.to_relearn), _MOST_RELEARNT),
    )
    pipeline.models.keys.clear(slot)
    key.next_seq, key.drop_before, key.dropped, key.to_relearn = kept


def apply(pipeline: Pipeline, feedback: Feedback) -> None:
    """Do what `feedback` asks for at the point where it was given."""
    if (slot := _slot_before(pipeline, feedback.key, feedback.seq)) is None:
        return
    if feedback.rewrites_history:
        pipeline.alerts.close(feedback.key)  # the replay may have left one open that nobody has heard of
        return
    silent = [field["name"] for field in feedback.fields]
    if feedback.was_open:
        pipeline.alerts.close(feedback.key, detector=feedback.detector, sensors=silent)
    if feedback.detector == dropouts.DETECTOR and feedback.verdict != "contaminated" and pipeline.models.gatherer:
        dropouts.tolerate(pipeline.models.gatherer.sensors(slot), pipeline.fields, silent)
    for watcher in pipeline.models.watchers:
        if watcher.name == feedback.detector and feedback.verdict == "unlikely":
            watcher.tolerate(slot, feedback.kind, feedback.score or 0.0, feedback.fields, pipeline.models.measures)


def _slot_before(pipeline: Pipeline, key: Key, seq: int) -> int | None:
    """The key's slot, unless its state came from a checkpoint taken after record `seq`."""
    slot = pipeline.models.keys.slot(key)
    if slot == REFUSED or pipeline.models.keys.counters[slot].next_seq > seq:
        return None
    pipeline.models.keys.residences[slot].unsaved = True
    return slot
