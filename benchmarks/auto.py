"""The default detector through `Pipeline`, against Random Cut Forest; and buckets against single records."""

from itertools import count

import numpy as np
import pyarrow as pa

from benchmarks.inputs import HOSTS, START, Fleet
from benchmarks.measure import (
    SMALL,
    Round,
    compare,
    compare_rounds,
    fields,
    heading,
    interleave,
    rounds_heading,
    throughput,
)
from benchmarks.ours import BATCH, in_tables
from benchmarks.peers import forest_rounds
from streamdetect import Pipeline

_NETDATA_KILOBYTES = 18
_EVENT_HOSTS = 40
_EVENTS_A_MINUTE = 1_000 if SMALL else 16_000


def main() -> None:
    rounds_heading(f"`auto` through `Pipeline`, {HOSTS} hosts, Arrow tables of {BATCH:,}")
    for width in (1, 7):
        ours, peer = interleave(in_tables(Fleet(width)), forest_rounds(width))
        compare_rounds(fields(width), ours, "rcf3's Random Cut Forest of 30 trees", peer, at_least=10)
    bucketed, single = interleave(_events(interval="1m"), _events())
    work = f"Request events of {_EVENT_HOSTS} hosts, in buckets of a minute"
    compare_rounds(work, bucketed, "Scoring each event", single, at_least=1)

    heading("The state of `auto`")
    size = Pipeline().snapshots.key_bytes(1) / 1e3
    compare("State of a one-field key", size, "Netdata's published figure", _NETDATA_KILOBYTES, "KB", at_most=0.5)


def _events(**settings: str) -> Round:
    """Requests with a time in milliseconds, a host, a method and a latency, after an hour of them."""
    rng, batches = np.random.default_rng(11), count()
    hosts, methods = pa.array([f"web-{host}" for host in range(_EVENT_HOSTS)]), pa.array(["GET", "POST", "PUT"])

    def table() -> pa.Table:
        minutes = (next(batches) + np.sort(rng.random(BATCH))) * BATCH / _EVENTS_A_MINUTE
        times = np.datetime_as_string(((START + 60 * minutes) * 1e3).astype("datetime64[ms]"), timezone="UTC")
        host = rng.integers(_EVENT_HOSTS, size=BATCH)
        latency = pa.array(((30 + host) * rng.lognormal(0, 0.4, BATCH)).round(2), mask=rng.random(BATCH) < 0.02)
        method = methods.take(rng.integers(len(methods), size=BATCH))
        return pa.table({"time": times.tolist(), "host": hosts.take(host), "method": method, "latency_ms": latency})

    pipeline = Pipeline({"key_field": "host", **settings})
    while pipeline.records < 60 * _EVENTS_A_MINUTE:
        pipeline.process(table())
    assert pipeline.status()["warm_up_left"] == 0
    return throughput(table, pipeline.process, 0.1)


if __name__ == "__main__":
    main()
