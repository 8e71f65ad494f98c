"""The series that come to one stream by remote write: their keys, and where each has come to."""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, Ints, struct
from streamdetect.errors import InputError
from streamdetect.integrations.prometheus.metric_types import GAUGE, IGNORED, UNFIT, MetricTypes, family
from streamdetect.integrations.prometheus.remote_write import WriteRequest
from streamdetect.integrations.prometheus.samples import INVALID, NO_VALUE, OUTCOMES, SAMPLE, STATE, UNWATCHED, advance
from streamdetect.integrations.prometheus.selectors import as_rate, selector
from streamdetect.limits import MAX_KEY_LENGTH, MAX_KEYS
from streamdetect.records.batch import Batch, Text

TIME, KEY, VALUE = "time", "series", "value"

MAX_SERIES = MAX_KEYS  # that have a state; the table has a place for as many others
MAX_REQUEST_SERIES = 250_000

# This is part of the stored format.
SAVED = struct(fingerprint="<u8", heard="<u4", state=STATE)

_ENTRY = struct(
    slot=np.int32,  # of its state and keys. Slot 0 stays blank, and serves all series that have none, such as buckets
    heard=np.uint32,  # when a request last held it, in seconds
    family=np.uint32,  # see `_family_hash`
    type=np.uint8,
    named=np.bool_,  # its type and keys are known; after a restart they are made anew from the labels
)
_SLICE = 8_192  # states that are copied at a time
_FURTHEST_AHEAD = 86_400  # seconds; a later time would make all the series' true samples late
_FORGOTTEN_AFTER, _FORGOTTEN_IF_FULL = 86_400, 10_800  # Prometheus gives up its retries after about two hours


class Conversion(NamedTuple):
    batch: Batch
    counts: dict[str, int]  # of samples, by outcome
    ended: list[str]  # keys that will have no more records
    fault: str | None  # of the first invalid sample
    taken: Array  # the samples that changed a state, for `replay`
    fingerprints: Array  # of the request's series
    states: Array  # theirs after it


class SeriesTable:
    """States change only in `keep`, `restore` and `replay`, so a request that fails leaves no trace."""

    def __init__(self, types: MetricTypes) -> None:
        self.types = types
        self._fingerprints = np.zeros(0, np.uint64)  # in order, as are the entries
        self._entries = np.zeros(0, _ENTRY)
        self._states, self._keys = np.zeros(1, STATE), np.full((1, 2), "", object)  # by slot
        self._free: Ints = np.zeros(0, np.int64)
        self._key_bytes = 0
        self._newcomers = self._fingerprints  # those that the last request gave a slot

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def state_bytes(self) -> int:
        return self._state_count * STATE.itemsize

    @property
    def memory(self) -> int:
        return self._key_bytes + sum(a.nbytes for a in (self._fingerprints, self._entries, self._states, self._keys))

    @property
    def is_full(self) -> bool:
        return self._state_count >= MAX_SERIES

    @property
    def _state_count(self) -> int:
        return len(self._states) - 1 - len(self._free)

    def save(self) -> Iterator[Array]:
        for places in slices(np.flatnonzero(self._entries["slot"])):
            saved = np.zeros(len(places), SAVED)
            saved["fingerprint"], saved["heard"] = self._fingerprints[places], self._entries["heard"][places]
            saved["state"] = self._states_at(places)
            yield saved

    def restore(self, saved: Array) -> None:
        """Take in a part of what was saved."""
        places = self._places(saved["fingerprint"].copy())
        self._entries["heard"][places] = saved["heard"]
        self._set_states(places, saved["state"].copy())

    def replay(self, entries: Iterable[bytes]) -> None:
        """Catch up with the samples that were taken since the table was saved."""
        for samples in slices(np.frombuffer(bytearray().join(entries), SAMPLE), 8 * _SLICE):
            fingerprints, series = np.unique(samples["fingerprint"], return_inverse=True)
            places = self._places(fingerprints)
            states = self._states_at(places)
            advance(samples, series, states)
            np.maximum.at(self._entries["heard"], places[series], samples["heard"])
            self._set_states(places, states)

    def rename(self, names: list[str] | None = None) -> None:
        """Ask again, at their next samples, for the types of the series that these names bear on; by default of all."""
        if names is None:
            self._entries["named"] = False
        else:
            self._entries["named"] &= ~np.isin(self._entries["family"], list(map(_family_hash, names)))

    def convert(self, request: WriteRequest, now: float) -> Conversion:
        given = request.samples
        fingerprints, firsts, series = np.unique(given["fingerprint"], return_index=True, return_inverse=True)
        if len(fingerprints) > MAX_REQUEST_SERIES:
            raise InputError(f"a request holds at most {MAX_REQUEST_SERIES:,} series", "too_many_values", status=413)
        self._tidy()
        places = self._places(fingerprints)
        unnamed = ~self._entries["named"][places]
        self._newcomers = fingerprints[unnamed & (self._entries["slot"][places] == 0)]
        for part in slices(np.flatnonzero(unnamed)):
            self._name(places[part], (request.labels(given[first]) for first in firsts[part].tolist()))
        self._entries["heard"][places] = now
        types, slots = self._entries["type"][places][series], self._entries["slot"][places]
        keys, states = self._keys[slots], self._states_at(places)
        # A crash may have come between a key's last record and its retirement, so a restart retires it again.
        expected = (states["begun"] & (states["live"] | unnamed[:, None])) > 0

        timely = (given["time"] >= 0) & (given["time"] <= (now + _FURTHEST_AHEAD) * 1e3)
        watched = timely & (types < IGNORED) & (slots[series] > 0)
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
        fault = None
        if counts["invalid"]:
            first = np.argmax(outcomes == INVALID)
            fault = _fault(request.labels(given[first]), types[first], timely[first])
        return Conversion(batch, counts, ended, fault, samples.compress(outcomes <= NO_VALUE), fingerprints, states)

    def keep(self, conversion: Conversion) -> None:
        places = self._fingerprints.searchsorted(conversion.fingerprints)
        self._set_states(places, conversion.states)
        entries = self._entries[places]
        self._entries["named"][places] = (entries["slot"] > 0) | (entries["type"] >= IGNORED)  # others wait for room

    def prune(self) -> None:
        """Forget the series that have long been gone."""
        self._tidy()
        heard = self._entries["heard"].astype(np.int64)
        self._forget(heard <= heard.max(initial=0) - (_FORGOTTEN_IF_FULL if self.is_full else _FORGOTTEN_AFTER))

    def _tidy(self) -> None:
        """Take back the slots that got no sample, as in a refused request, and bound the series that have none."""
        places = self._fingerprints.searchsorted(self._newcomers)
        slots = self._entries["slot"][places]
        self._release(places[(slots > 0) & (self._states["timeline"]["size"][slots] == 0)])
        self._newcomers = self._newcomers[:0]
        if len(self) - self._state_count > MAX_SERIES:
            self._forget(self._entries["slot"] == 0)

    def _forget(self, gone: Array) -> None:
        self._release(np.flatnonzero(gone & (self._entries["slot"] > 0)))
        self._fingerprints, self._entries = self._fingerprints[~gone], self._entries.compress(~gone)

    def _places(self, fingerprints: Array) -> Ints:
        """Where sorted fingerprints are in the table. New ones join it, with no past."""
        places = self._fingerprints.searchsorted(fingerprints)
        new = places == self._fingerprints.searchsorted(fingerprints, "right")
        if not new.any():
            return places
        self._fingerprints = np.insert(self._fingerprints, places[new], fingerprints[new])
        self._entries = np.insert(self._entries, places[new], np.zeros((), _ENTRY))
        return self._fingerprints.searchsorted(fingerprints)

    def _name(self, places: Ints, labelled: Iterable[dict[str, str]]) -> None:
        types, families, keys = [], [], []
        for labels in labelled:
            metric_type = self.types.of(labels)
            key = "" if metric_type == IGNORED else selector(labels)
            rate = as_rate(key)
            if metric_type != IGNORED and not (key and len(key if metric_type == GAUGE else rate) <= MAX_KEY_LENGTH):
                metric_type = UNFIT
            types.append(metric_type)
            families.append(_family_hash(labels.get("__name__", "")))
            keys.append((key, rate))
        self._entries["type"][places], self._entries["family"][places] = types, families
        watched = np.array(types) < IGNORED
        waiting = places[watched & (self._entries["slot"][places] == 0)]
        self._claim(waiting[: max(MAX_SERIES - self._state_count, 0)])
        slots = self._entries["slot"][places]
        keyed = watched & (slots > 0)
        self._set_keys(slots[keyed], np.array(keys, object)[keyed])

    def _claim(self, places: Ints) -> None:
        """Give these series blank slots."""
        if (missing := len(places) - len(self._free)) > 0:
            old = len(self._states)
            new = old + max(missing, min(old // 8, _SLICE))
            # In place, since a copy would double the memory. No view of either outlives a call.
            self._states.resize(new, refcheck=False)
            self._keys.resize((new, 2), refcheck=False)
            self._keys[old:] = ""
            self._free = np.append(self._free, np.arange(old, new))
        self._entries["slot"][places], self._free = self._free[: len(places)], self._free[len(places) :]

    def _release(self, places: Ints) -> None:
        for part in slices(places):
            slots = self._entries["slot"][part]
            _whole(self._states)[slots] = _whole(self._states)[0]
            self._set_keys(slots, np.full((len(slots), 2), "", object))
            self._entries["slot"][part], self._entries["named"][part] = 0, False
            self._free = np.append(self._free, slots)

    def _set_keys(self, slots: Array, keys: Array) -> None:
        self._key_bytes += sum(map(sys.getsizeof, keys.flat)) - sum(map(sys.getsizeof, self._keys[slots].flat))
        self._keys[slots] = keys

    def _states_at(self, places: Ints) -> Array:
        return self._states.take(self._entries["slot"][places])

    def _set_states(self, places: Ints, states: Array) -> None:
        self._claim(places[(self._entries["slot"][places] == 0) & (states["timeline"]["size"] > 0)])
        for slots, part in zip(slices(self._entries["slot"][places]), slices(states), strict=True):
            _whole(self._states)[slots] = _whole(part)


def slices(array: Array, size: int = _SLICE) -> Iterator[Array]:
    return (array[begin : begin + size] for begin in range(0, len(array), size))


def _whole(states: Array) -> Array:
    """A view that numpy copies in one piece, and not a member at a time."""
    return states.view(f"V{STATE.itemsize}")


def _family_hash(name: str) -> int:
    """A collision only names a series once more."""
    return hash(family(name)) & 0xFFFF_FFFF


def _fault(labels: dict[str, str], metric_type: int, timely: bool) -> str:
    series = selector(labels)[:200] or "a series"
    if metric_type == UNFIT:
        return f"{series} has no labels, or more than {MAX_KEY_LENGTH:,} characters of them"
    if not timely:
        return f"{series} has a time before 1970 or more than a day ahead"
    return f"{series} is new, and a stream holds at most {MAX_SERIES:,} series"
