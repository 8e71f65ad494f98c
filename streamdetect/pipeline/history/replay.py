"""Bringing a pipeline up to date from a stream's log."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from streamdetect.alerts import Alert
from streamdetect.pipeline.admission import REFUSED
from streamdetect.pipeline.core import Pipeline
from streamdetect.pipeline.history import feedback
from streamdetect.pipeline.history.feedback import Feedback
from streamdetect.pipeline.keys.column import Key
from streamdetect.records.batch import Batch
from streamdetect.settings import StreamSettings


class SettingsChange(msgspec.Struct, frozen=True, tag="settings"):
    """New settings, from record `seq` on. `rebuilt` says that the models were made anew, which ends their incidents."""

    seq: int
    settings: dict[str, Any]
    rebuilt: bool


class Retirement(msgspec.Struct, frozen=True, tag="retirement"):
    """Keys whose incidents ended before record `seq`, and which were then forgotten, or else kept for their return."""

    seq: int
    keys: list[Key]
    forgotten: bool


Change = SettingsChange | Feedback | Retirement


class Replay:
    """Feeds records to a pipeline, with each of the log's changes at its place between them.

    The pipeline keeps its own detectors throughout, and takes the rules that held at the time.
    """

    def __init__(self, pipeline: Pipeline, changes: Sequence[Change]) -> None:
        self._pipeline = pipeline
        start = pipeline.records
        if retirements := [each.seq for each in changes if isinstance(each, Retirement) and each.forgotten]:
            pipeline.retirer.last_seq = max((seq for seq in retirements if seq < start), default=0)
        steps: list[tuple[int, Callable[[], None]]] = []
        settings_changes = [change for change in changes if isinstance(change, SettingsChange)]
        superseded = {id(change) for change in settings_changes if change.seq <= start}
        for change in changes:
            if isinstance(change, SettingsChange):
                superseded.discard(id(change))
                if change.rebuilt:
                    steps.append((change.seq, partial(_end_incidents, pipeline, change.seq)))
                if not superseded:
                    steps.append((change.seq, partial(_configure, pipeline, change)))
            elif isinstance(change, Retirement):
                if change.seq >= start:
                    steps.append((change.seq, partial(_retire, pipeline, change)))
            elif change.seq >= start:
                steps.append((change.seq, partial(feedback.apply, pipeline, change)))
        steps += [
            (change.start_seq, partial(feedback.correct, pipeline, change))
            for change in changes
            if isinstance(change, Feedback) and change.rewrites_history and change.start_seq >= start
        ]
        self._steps = deque(sorted(steps, key=lambda step: step[0]))
        self._take_steps()

    def feed(self, batch: Batch) -> list[Alert]:
        """Process the next records of the log."""
        pipeline, alerts = self._pipeline, []
        if pipeline.settings.key_field is not None:  # the batch may have been stored before that was set
            batch = replace(batch, evident_key=())
        while self._steps and (before := self._steps[0][0] - pipeline.records) < len(batch):
            alerts += pipeline.process(batch.take(slice(before))).alerts
            batch = batch.take(slice(before, None))
            self._take_steps()
        alerts += pipeline.process(batch).alerts
        self._take_steps()
        return alerts

    def _take_steps(self) -> None:
        while self._steps and self._steps[0][0] <= self._pipeline.records:
            self._steps.popleft()[1]()


def _configure(pipeline: Pipeline, change: SettingsChange) -> None:
    pipeline.configure(StreamSettings.read(change.settings).with_models_of(pipeline.settings))


def _retire(pipeline: Pipeline, change: Retirement) -> None:
    """Leave alone the keys whose state came from a later checkpoint."""
    table = pipeline.models.keys
    slots = {key: table.slot(key) for key in change.keys if table.has(key)}
    keys = [key for key, slot in slots.items() if slot != REFUSED and table.counters[slot].next_seq <= change.seq]
    if change.forgotten:
        pipeline.retirer.retire(keys, pipeline.records)
    else:
        for key in keys:
            pipeline.alerts.close(key)


def _end_incidents(pipeline: Pipeline, seq: int) -> None:
    """Silently close what was open before record `seq`: now for the keys in memory, and for others as they return."""

    def close(key: Key) -> None:
        if pipeline.models.keys.counters[pipeline.models.keys.slots[key]].next_seq <= seq:
            pipeline.alerts.close(key)

    for key in pipeline.models.keys.slots:
        close(key)
    pipeline.models.keys.on_load = close
