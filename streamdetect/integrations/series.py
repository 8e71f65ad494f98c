"""From Prometheus samples to records: each series is a key, counters become rates, and repeats are left out.

Each sample is judged by its own series' past alone, so it makes no difference how samples are grouped into requests.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.integrations.remote_write import WriteRequest
from streamdetect.integrations.selectors import as_rate, selector
from streamdetect.kernels import helper, kernel
from streamdetect.limits import MAX_KEY_LENGTH
from streamdetect.records.batch import Batch, Text

TIME, KEY, VALUE = "time", "series", "value"
OUTCOMES = ("stored", "repeated", "stale", "no_value", "unwatched", "invalid")
_STORED, _REPEATED, _STALE, _NO_VALUE, _UNWATCHED, _INVALID = range(len(OUTCOMES))
_UNNAMED, _GAUGE, _COUNTER, _IGNORED, _UNFIT = range(5)

# This is part of the stored format.
SERIES = struct(
    fingerprint="<u8",
    time="<i8",  # of its newest sample, in milliseconds
    total="<f8",  # a counter's last value
    total_time="<i8",
    heard="<u4",  # when a request last held it, in seconds
    kind=np.uint8,
    begun=np.bool_,  # it has made a record, and so has a model
    ended=np.bool_,  # its newest sample is a stale marker
)
_COUNTER_ENDINGS = ("_total", "_count", "_sum")
_CONSTANT_ENDINGS = ("_info", "_created")
_FURTHEST_AHEAD = 86_400  # seconds; a later time would make repeats of all the series' true samples
_FORGOTTEN_AFTER = 86_400  # Prometheus gives up its retries after about two hours


class Conversion(NamedTuple):
    batch: Batch
    counts: dict[str, int]  # of samples, by outcome
    ended: list[str]  # keys that will have no more records
    fault: str | None  # of the first invalid sample
    states: Array  # of the request's series after it


class SeriesTable:
    """Where each series has come to. It changes only in `keep`, so a request that fails leaves no trace."""

    def __init__(self, saved: Iterable[bytes], gauges: Iterable[str]) -> None:
        self.gauges = set(gauges)  # the metrics that are named like counters, but are not
        newest_first = np.frombuffer(b"".join(saved), SERIES)[::-1]
        self._fingerprints, latest = np.unique(newest_first["fingerprint"], return_index=True)
        self.states = newest_first[latest]
        self._keys = np.full(len(self.states), None)  # made anew from the labels after a restart

    def learn_gauges(self, names: set[str]) -> bool:
        """Take note of a request's metadata. Returns whether it had news."""
        news = {name for name in names if name.endswith(_COUNTER_ENDINGS)} - self.gauges
        if news:
            self.gauges |= news
            self._keys[self.states["kind"] == _COUNTER] = None
        return bool(news)

    def convert(self, request: WriteRequest, now: float) -> Conversion:
        samples = request.samples
        fingerprints, firsts, series = np.unique(samples["fingerprint"], return_index=True, return_inverse=True)
        places = self._places(fingerprints)
        states, keys = self.states[places], self._keys[places]
        ended = []
        for index in np.flatnonzero(keys == None).tolist():  # noqa: E711
            state, labels = states[index], request.labels(samples[firsts[index]])
            kind, keys[index] = self._describe(labels)
            if state.kind == _COUNTER and kind == _GAUGE and state.begun:
                ended.append(as_rate(keys[index]))
            elif state.kind in (_UNNAMED, kind):
                self._keys[places[index]] = keys[index]
                self.states[places[index]].kind = kind
            state.kind = kind

        values, outcomes = np.empty(len(samples)), np.empty(len(samples), np.int64)
        states["heard"] = now
        _advance(samples, series, states, round((now + _FURTHEST_AHEAD) * 1e3), values, outcomes)
        stored = outcomes == _STORED
        used, codes = np.unique(series[stored], return_inverse=True)
        batch = Batch((VALUE,), values[stored].reshape(-1, 1), samples["time"][stored] * 1000)
        batch.texts[KEY] = Text(codes, keys[used].tolist())

        marked = np.unique(series[outcomes == _STALE])
        ended += keys[marked[states["ended"][marked] & states["begun"][marked]]].tolist()
        counts = dict(zip(OUTCOMES, np.bincount(outcomes, minlength=len(OUTCOMES)).tolist(), strict=True))
        fault = None
        if counts["invalid"]:
            index = series[np.argmax(outcomes == _INVALID)]
            fault = f"{keys[index][:200] or 'a series'} has " + (
                f"no labels, or more than {MAX_KEY_LENGTH:,} characters of them"
                if states[index].kind == _UNFIT
                else "a time before 1970 or more than a day ahead"
            )
        return Conversion(batch, counts, ended, fault, states)

    def keep(self, conversion: Conversion) -> None:
        self.states[self._fingerprints.searchsorted(conversion.states["fingerprint"])] = conversion.states

    def prune(self, most: int) -> None:
        """Forget the series that have long been gone, and the idlest of any beyond `most`."""
        heard = self.states["heard"].astype(np.int64)
        recent = np.argsort(heard)[-most:]
        kept = np.sort(recent[heard[recent] > heard.max(initial=0) - _FORGOTTEN_AFTER])
        self._fingerprints, self.states, self._keys = self._fingerprints[kept], self.states[kept], self._keys[kept]

    def _places(self, fingerprints: Array) -> Ints:
        """Where sorted fingerprints are in the table. New ones join it, with no past."""
        places = self._fingerprints.searchsorted(fingerprints)
        new = places == self._fingerprints.searchsorted(fingerprints, "right")
        if not new.any():
            return places
        blank = np.zeros(new.sum(), SERIES)
        blank["fingerprint"], blank["time"], blank["total"] = fingerprints[new], -1, np.nan
        self._fingerprints = np.insert(self._fingerprints, places[new], fingerprints[new])
        self.states = np.insert(self.states, places[new], blank)
        self._keys = np.insert(self._keys, places[new], np.array(None))
        return self._fingerprints.searchsorted(fingerprints)

    def _describe(self, labels: dict[str, str]) -> tuple[int, str]:
        name = labels.get("__name__", "")
        bucket = name.endswith("_bucket") and ("le" in labels or "vmrange" in labels)
        if bucket or name.endswith(_CONSTANT_ENDINGS) or name in ("ALERTS", "ALERTS_FOR_STATE"):
            return _IGNORED, ""
        counts = name.endswith(_COUNTER_ENDINGS) and name not in self.gauges
        key = as_rate(selector(labels)) if counts else selector(labels)
        if not 0 < len(key) <= MAX_KEY_LENGTH:
            return _UNFIT, key[:200]
        return _COUNTER if counts else _GAUGE, key


@kernel
def _advance(samples: Array, series: Ints, states: Array, latest: int, values: Floats, outcomes: Ints) -> None:
    for index, sample in enumerate(samples):
        state = states[series[index]]
        if state.kind == _IGNORED:
            outcomes[index] = _UNWATCHED
        elif state.kind == _UNFIT or not 0 <= sample.time <= latest:
            outcomes[index] = _INVALID
        elif sample.time <= state.time:
            outcomes[index] = _REPEATED
        elif sample.stale:
            state.time, state.ended, outcomes[index] = sample.time, True, _STALE
        else:
            state.time, state.ended = sample.time, False
            values[index] = _rate(state, sample) if state.kind == _COUNTER else sample.value
            # A series gets a model with its first value. From then on, a missing one shows that it is still alive.
            state.begun |= math.isfinite(values[index])
            outcomes[index] = _STORED if state.begun else _NO_VALUE


@helper
def _rate(state: Struct, sample: Struct) -> float:
    """A second. Unknown across a reset: counting from 0, as PromQL does, would make each restart look like a dip."""
    if not math.isfinite(sample.value):
        return math.nan
    rate = (sample.value - state.total) * 1e3 / (sample.time - state.total_time)
    state.total, state.total_time = sample.value, sample.time
    return float(rate) if rate >= 0 else math.nan
