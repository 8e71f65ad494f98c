"""Incidents that opened in backfill. They page no one, unless they are still open when their key sends live."""

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Bools
from streamdetect.pipeline.keys.column import Key, key_column
from streamdetect.records.batch import NO_TEXT, Batch


class HeldIncidents:
    def __init__(self, unpaged: list[Alert]) -> None:
        self._keys: dict[str, Key] = {alert["incident"]: alert["key"] for alert in unpaged}

    def release(self, alerts: list[Alert], batch: Batch, live: Bools, key_fields: tuple[str, ...]) -> list[str]:
        """Take note of a batch and its alerts. Returns the incidents that should page now."""
        for alert in alerts:
            if alert["backfill"] and alert["state"] == "open":
                self._keys[alert["incident"]] = alert["key"]
            elif alert["state"] == "resolved" or not alert["backfill"]:
                self._keys.pop(alert["incident"], None)
        if not self._keys or not live.any():
            return []
        heard: set[Key] = {None}
        if (column := key_column(batch, key_fields)) is not None:
            codes = np.unique(column.codes[live]).tolist()
            heard = {None if code == NO_TEXT else column.labels[code] for code in codes}
        released = [incident for incident, key in self._keys.items() if key in heard]
        for incident in released:
            del self._keys[incident]
        return released
