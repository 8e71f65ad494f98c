"""A fleet with planted events, and what must be the same about its alerts wherever they are raised."""

import numpy as np
import pyarrow as pa

from tests.samples import START

SETTINGS = {"key_field": "host"}


def fleet(keys, steps, start=START):
    """A record a minute for each key, in time order. Every third key has a spike and every fifth a lasting shift."""
    rng = np.random.default_rng(0)
    cpu, mem = rng.normal(50, 1, (2, steps, keys))
    for key in range(0, keys, 3):
        cpu[rng.integers(steps // 2, steps), key] += 40
    for key in range(0, keys, 5):
        mem[rng.integers(steps // 2, steps) :, key] += 15
    times = int(start.timestamp()) * 10**6 + np.repeat(np.arange(steps), keys) * 60 * 10**6
    hosts = np.tile([f"host-{key}" for key in range(keys)], steps)
    return pa.table(
        {"ts": pa.array(times, pa.timestamp("us", "UTC")), "host": hosts, "mem": mem.ravel(), "cpu": cpu.ravel()}
    )


def shuffled(table):
    return table.take(np.random.default_rng(1).permutation(len(table)))


def slices(table, count):
    size = -(-len(table) // count)
    return [table[begin : begin + size] for begin in range(0, len(table), size)]


def by_key(alerts):
    """Each key's alerts in order, without what depends on other keys or on the clock."""
    left_out = ("id", "seq", "start_seq", "end_seq", "backfill", "row")
    keyed = {}
    for alert in alerts:
        keyed.setdefault(alert["key"], []).append({name: alert[name] for name in alert if name not in left_out})
    return keyed
