"""The series that come to one stream by remote write: their keys, and where each has come to."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Bools, Ints, struct
from streamdetect.integrations.metric_types import GAUGE, IGNORED, UNFIT, MetricTypes
from streamdetect.integrations.remote_write import WriteRequest
from streamdetect.integrations.samples import INVALID, NO_VALUE, OUTCOMES, SAMPLE, STATE, UNWATCHED, advance
from streamdetect.integrations.selectors import as_rate, selector
from streamdetect.limits import MAX_KEY_LENGTH
from streamdetect.records.batch import Batch, Text

TIME, KEY, VALUE = "time", "series", "value"

# This is part of the stored format.
SAVED = struct(fingerprint="<u8", heard="<u4", state=STATE)

_ENTRY = struct(
    slot=np.int64,  # of its state. Slot 0 stays blank, and serves all series that have none, such as buckets
    heard=np.uint32,  # when a request last held it, in seconds
    type=np.uint8,
    named=np.bool_,  # its type and keys are known; after a restart they are made anew from the labels
)
_FURTHEST_AHEAD = 86_400  # seconds; a later time would make all the series' true samples late
_FORGOTTEN_AFTER = 86_400  # Prometheus gives up its retries after about two hours


class Conversion(NamedTuple):
    batch: Batch
    counts: dict[str, int]  # of samples, by outcome
    ended: list[str]  # keys that will have no more records
    fault: str | None  # of the first invalid sample
    taken: Array  # the samples that changed a state, for `replay`
    fingerprints: Array  # of the request's series
    states: Array  # theirs after it


class SeriesTable:
    """States change only in `keep` and `replay`, so a request that fails leaves no trace."""

    def __init__(self, types: MetricTypes, saved: Array | None = None) -> None:
        saved = np.zeros(0, SAVED) if saved is None else saved
        self.types = types
        self._fingerprints = saved["fingerprint"].copy()  # in order, as are the entries and keys
        self._entries = np.zeros(len(saved), _ENTRY)
        self._entries["slot"], self._entries["heard"] = np.arange(1, len(saved) + 1), saved["heard"]
        self._keys = np.full((len(saved), 2), "", object)
        self._states = np.zeros(len(saved) + 1, STATE)
        self._states[1:] = saved["state"]
        self._slots = len(self._states)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def state_bytes(self) -> int:
        return self._slots * STATE.itemsize

    def save(self) -> Array:
        kept = np.flatnonzero(self._entries["slot"])
        saved = np.zeros(len(kept), SAVED)
        saved["fingerprint"], saved["heard"] = self._fingerprints[kept], self._entries["heard"][kept]
        saved["state"] = self._states_at(kept)
        return saved

    def replay(self, entries: Iterable[bytes]) -> None:
        """Catch up with the samples that were taken since the table was saved."""
        samples = np.frombuffer(bytearray().join(entries), SAMPLE)
        fingerprints, series = np.unique(samples["fingerprint"], return_inverse=True)
        places = self._places(fingerprints)
        states = self._states_at(places)
        advance(samples, series, states)
        np.maximum.at(self._entries["heard"], places[series], samples["heard"])
        self._set_states(places, states)

    def rename(self) -> None:
        """Ask for each series' type again, at its next sample."""
        self._entries["named"] = False

    def convert(self, request: WriteRequest, now: float) -> Conversion:
        given = request.samples
        fingerprints, firsts, series = np.unique(given["fingerprint"], return_index=True, return_inverse=True)
        places = self._places(fingerprints)
        unnamed = ~self._entries["named"][places]
        for index in np.flatnonzero(unnamed).tolist():
            self._name(places[index], request.labels(given[firsts[index]]))
        self._entries["heard"][places] = now
        types, keys, states = self._entries["type"][places][series], self._keys[places], self._states_at(places)
        # A crash may have come between a key's last record and its retirement, so a restart retires it again.
        expected = (states["begun"] & (states["live"] | unnamed[:, None])) > 0

        timely = (given["time"] >= 0) & (given["time"] <= (now + _FURTHEST_AHEAD) * 1e3)
        watched = timely & (types < IGNORED)
        samples = np.zeros(len(given), SAMPLE)
        for member in ("fingerprint", "time", "value", "stale"):
            samples[member] = given[member]
        samples["heard"], samples["type"] = now, types
        outcomes = np.where(types == IGNORED, UNWATCHED, INVALID)
        records, outcomes[watched] = advance(samples.compress(watched), series[watched], states)

        used, codes = np.unique(2 * records["series"] + records["key"], return_inverse=True)
        batch = Batch((VALUE,), records["value"].copy().reshape(-1, 1), records["time"] * 1000)
        batch.texts[KEY] = Text(codes, keys.ravel()[used].tolist())
        expected[records["series"], records["key"]] = True
        ended = keys[expected & (states["live"] == 0)].tolist()

        counts = dict(zip(OUTCOMES, np.bincount(outcomes, minlength=len(OUTCOMES)).tolist(), strict=True))
        fault = _fault(keys[series, GAUGE], types, outcomes == INVALID) if counts["invalid"] else None
        return Conversion(batch, counts, ended, fault, samples.compress(outcomes <= NO_VALUE), fingerprints, states)

    def keep(self, conversion: Conversion) -> None:
        places = self._fingerprints.searchsorted(conversion.fingerprints)
        self._set_states(places, conversion.states)
        self._entries["named"][places] = True

    def prune(self, most: int) -> None:
        """Forget the series that have long been gone, and the idlest of any beyond `most`."""
        heard = self._entries["heard"].astype(np.int64)
        recent = np.argsort(heard)[-most:]
        kept = np.sort(recent[heard[recent] > heard.max(initial=0) - _FORGOTTEN_AFTER])
        self._fingerprints, self._entries, self._keys = self._fingerprints[kept], self._entries[kept], self._keys[kept]
        slots, renumbered = np.unique(np.append(self._entries["slot"], 0), return_inverse=True)
        self._entries["slot"], self._states, self._slots = renumbered[:-1], self._states.take(slots), len(slots)

    def _places(self, fingerprints: Array) -> Ints:
        """Where sorted fingerprints are in the table. New ones join it, with no past."""
        places = self._fingerprints.searchsorted(fingerprints)
        new = places == self._fingerprints.searchsorted(fingerprints, "right")
        if not new.any():
            return places
        self._fingerprints = np.insert(self._fingerprints, places[new], fingerprints[new])
        self._entries = np.insert(self._entries, places[new], np.zeros((), _ENTRY))
        self._keys = np.insert(self._keys, places[new], np.array("", object), axis=0)
        return self._fingerprints.searchsorted(fingerprints)

    def _name(self, place: int, labels: dict[str, str]) -> None:
        metric_type = self.types.of(labels)
        if metric_type != IGNORED:
            key = selector(labels)
            if not key or len(key if metric_type == GAUGE else as_rate(key)) > MAX_KEY_LENGTH:
                metric_type, key = UNFIT, key[:200]
            self._keys[place] = key, as_rate(key)
        self._entries["type"][place] = metric_type

    def _states_at(self, places: Ints) -> Array:
        return self._states.take(self._entries["slot"][places])

    def _set_states(self, places: Ints, states: Array) -> None:
        slots = self._entries["slot"]
        new = places[(slots[places] == 0) & (states["timeline"]["size"] > 0)]
        slots[new] = np.arange(self._slots, self._slots + len(new))
        self._slots += len(new)
        if self._slots > len(self._states):
            grown = np.zeros(self._slots * 9 // 8, STATE)
            _whole(grown)[: len(self._states)] = _whole(self._states)
            self._states = grown
        _whole(self._states)[slots[places]] = _whole(states)


def _whole(states: Array) -> Array:
    """A view that numpy copies in one piece, and not a member at a time."""
    return states.view(f"V{STATE.itemsize}")


def _fault(keys: Array, types: Array, invalid: Bools) -> str:
    first = np.argmax(invalid)
    return f"{keys[first][:200] or 'a series'} has " + (
        f"no labels, or more than {MAX_KEY_LENGTH:,} characters of them"
        if types[first] == UNFIT
        else "a time before 1970 or more than a day ahead"
    )
