"""The series' states as stored format 1 has them, which keep only each series' newest sample."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamdetect.arrays import Array, struct
from streamdetect.integrations.prometheus.metric_types import COUNTER, GAUGE
from streamdetect.integrations.prometheus.series import SAVED, slices
from streamdetect.integrations.prometheus.timeline import ADJACENT, UNEVEN

_SERIES = struct(
    fingerprint="<u8",
    time="<i8",  # of its newest sample; -1 if it has had none
    total="<f8",  # a counter's last value
    total_time="<i8",
    heard="<u4",
    kind=np.uint8,
    begun=np.bool_,
    ended=np.bool_,
)
_KINDS = {GAUGE: 1, COUNTER: 2}


def converted(entries: Iterable[bytes]) -> Iterator[Array]:
    """What a `SeriesTable` would have saved, given entries of the old journal."""
    newest_first = np.frombuffer(b"".join(entries), _SERIES)[::-1]
    old = newest_first[np.unique(newest_first["fingerprint"], return_index=True)[1]]
    return map(_saved, slices(old[old["time"] >= 0]))


def _saved(old: Array) -> Array:
    saved = np.zeros(len(old), SAVED)
    saved["fingerprint"], saved["heard"] = old["fingerprint"], old["heard"]
    state = saved["state"]
    for key, kind in _KINDS.items():
        state["begun"][:, key] = old["begun"] & (old["kind"] == kind)
        state["live"][:, key] = ~old["ended"] & (old["kind"] == kind)

    # The first point is the counter's last value, before which nothing is known. A second is a later, missing one.
    line = state["timeline"]
    line["times"][:, 0] = np.where(np.isnan(old["total"]), old["time"], old["total_time"])
    line["values"][:, 0], line["steps"][:, 0] = old["total"], UNEVEN
    line["times"][:, 1], line["values"][:, 1] = old["time"], np.nan
    line["steps"][:, 1] = np.where(old["kind"] == _KINDS[COUNTER], ADJACENT, UNEVEN)
    line["size"] = 1 + (line["times"][:, 0] < old["time"])
    return saved
