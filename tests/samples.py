"""Small seeded streams with planted events."""

from datetime import UTC, datetime, timedelta

import numpy as np

START = datetime(2026, 1, 1, tzinfo=UTC)


def noise(count, seed=0, mean=50.0):
    return np.random.default_rng(seed).normal(mean, 1, count)


def spiked(count=1500, at=(1000,), size=40.0, seed=0):
    values = noise(count, seed)
    values[list(at)] += size
    return values


def records(values, field="cpu", *, timed=False, first=0, **constant):
    """One record for each value, a minute apart from record number `first` if `timed`."""
    rows = [{field: float(value), **constant} for value in values]
    if timed:
        for index, row in enumerate(rows, first):
            row["ts"] = (START + timedelta(minutes=index)).isoformat()
    return rows


def fleet(count, hosts=5, seed=0):
    """Timed records of interleaved hosts, with spikes, gaps, and a field that appears late."""
    rng = np.random.default_rng(seed)
    rows = records(noise(count, seed) + 40 * (rng.random(count) < 0.003), timed=True)
    for index, row in enumerate(rows):
        row["host"] = f"host-{rng.integers(hosts)}"
        row["mem"] = None if rng.random() < 0.05 else float(rng.normal(10, 2))
        if index > count // 3:
            row["disk"] = float(rng.normal())
    return rows


def opened(alerts, kind=None):
    return [alert for alert in alerts if alert["state"] == "open" and kind in (None, alert["kind"])]


def comparable(alerts):
    """Without what lies outside the promise of the same results."""
    return [
        {name: value for name, value in alert.items() if name not in ("id", "backfill")}
        for alert in alerts
        if alert["kind"] != "silence"
    ]


def as_array(scores):
    return np.array(scores, dtype=float)
