"""Forgetting keys that have gone quiet. A pipeline has no clock, so by itself it goes by its records' times."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import numpy as np

from streamdetect.alerts import Alert
from streamdetect.arrays import Bools, Ints
from streamdetect.pipeline.buckets.kernel import MOST_ROWS
from streamdetect.pipeline.incidents.alerts import AlertMaker
from streamdetect.pipeline.keys.column import Key
from streamdetect.pipeline.keys.table import KeyTable
from streamdetect.records.batch import NO_TIME
from streamdetect.records.writing.export import iso_time
from streamdetect.settings.base import microseconds

MESSAGE = "the key has been retired"
SWEEPS = 10  # in each `retire_after`
_WINDOW = 8_192  # records searched at once


class Retirer:
    def __init__(self, keys: KeyTable, alerts: AlertMaker) -> None:
        self._keys, self._alerts = keys, alerts
        self.count = 0
        self.swept: int | None = None  # the record time at which it last looked for keys

    @property
    def last_seq(self) -> int:
        """The seq before which keys were last retired."""
        return self._keys.first_number // MOST_ROWS

    @last_seq.setter
    def last_seq(self, seq: int) -> None:
        self._keys.first_number = seq * MOST_ROWS  # above any number that an earlier life can have reached

    def retire(self, keys: Iterable[Key], seq: int) -> list[Alert]:
        """Before record `seq`, resolve these keys' incidents and free their state. One that comes back is new."""
        alerts = []
        for key in filter(self._keys.has, keys):
            alerts += self._alerts.close(key, MESSAGE)
            self._keys.forget(key)
            self.count += 1
        self.last_seq = seq
        return alerts

    def runs(
        self, times: Ints, live: Bools | None, after: timedelta, first_seq: int, alerts: list[Alert]
    ) -> Iterator[slice]:
        """Runs of the records. Before each, the keys that are due by then are retired, which adds to `alerts`."""
        begin = 0
        for end, time in _sweeps(times, self.swept, after):
            if end > begin:
                yield slice(begin, end)
            if idle := self._keys.quiet_since(_horizon(time, self.swept, after)):
                endings = self.retire(sorted(idle, key=str), first_seq + end)
                backfill = live is not None and not live[end]
                alerts += [a | {"seq": first_seq + end, "time": iso_time(time), "backfill": backfill} for a in endings]
            begin, self.swept = end, time
        yield slice(begin, len(times))


def _sweeps(times: Ints, swept: int | None, after: timedelta) -> Iterator[tuple[int, int]]:
    """The index and time of each record that has moved on from the last sweep, or gone far back from it."""
    span, begin = microseconds(after), 0
    while begin < len(times):
        window = times[begin : begin + _WINDOW]
        due = window != NO_TIME
        if swept is not None:
            due &= (window >= swept + span // SWEEPS) | (window < swept - span)
        if due.any():
            begin += int(np.argmax(due))
            swept = int(times[begin])
            yield begin, swept
        else:
            begin += _WINDOW


def _horizon(time: int, swept: int | None, after: timedelta) -> int:
    """Keys with nothing newer are due. It takes two sweeps to agree, so that one wild time retires nothing."""
    return NO_TIME if swept is None else min(time, swept) - microseconds(after)
