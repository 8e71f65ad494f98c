"""Incidents that opened in backfill. They page no one, unless they are still open when their key sends live."""

from collections.abc import Iterable

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Bools
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.records.batch import NO_TEXT, NO_TIME, Batch
from streamdetect.settings import StreamSettings


def recent(batch: Batch, now: float, settings: StreamSettings) -> Bools:
    """Which records are too recent to be backfill, if they arrive at `now`. One without a time is."""
    if batch.times is None:
        return np.ones(len(batch.values), np.bool_)
    is_recent: Bools = batch.times >= (now - settings.backfill_after.total_seconds()) * 1e6
    is_recent |= batch.times == NO_TIME
    return is_recent


class BackfillIncidents:
    def __init__(self, unpaged: Iterable[Alert]) -> None:
        self.latest = {alert["incident"]: alert for alert in unpaged}  # of each that is open and has not paged

    def release(self, alerts: list[Alert], batch: Batch, live: Bools, key_fields: tuple[str, ...]) -> list[Alert]:
        """Take note of a batch and its alerts. Returns the latest alerts of the incidents that should page now."""
        for alert in alerts:
            was_unpaged = self.latest.pop(alert["incident"], None)
            if alert["backfill"] and (alert["state"] == "open" or (was_unpaged and alert["state"] == "updated")):
                self.latest[alert["incident"]] = alert
        if not self.latest or not live.any():
            return []
        sending: set[Key] = {None}
        if (column := key_column(batch, key_fields)) is not None:
            codes = np.unique(column.codes[live]).tolist()
            sending = {None if code == NO_TEXT else column.labels[code] for code in codes}
        return [self.latest.pop(name) for name, alert in list(self.latest.items()) if alert["key"] in sending]
