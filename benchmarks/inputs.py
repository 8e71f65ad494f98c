"""Seeded metrics for timing. No detector was tuned on them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.signal import lfilter

from benchmarks.measure import SMALL

HOSTS = 4 if SMALL else 100
START = 1_262_304_000  # 2010-01-01, in seconds since 1970
STEP = 300  # seconds between a host's records
DAY = 86_400 // STEP  # in steps

_REGIONS = pa.array(["eu-west", "eu-north", "us-east", "ap-south"])


class Fleet:
    """An endless stream of what users send: an ISO 8601 time, a host, a text label and numeric fields.

    Every host reports once in each step, in a new random order. Its fields are correlated, follow the day, and have
    rare spikes. A share of the values is `missing`, though none in the first step, because river's trees only ever
    split on the fields of the first record that they see.
    """

    def __init__(self, width: int, hosts: int = HOSTS, missing: float = 0.02) -> None:
        self.width, self.hosts, self._missing = width, hosts, missing
        self._rng = np.random.default_rng(11)
        self._names = pa.array([f"host-{number}" for number in range(hosts)])
        self._levels, self._gains = self._rng.uniform(20, 80, (hosts, width)), self._rng.uniform(1, 5, width)
        self._steps = 0
        self._ready = self._generate(1)

    def table(self, count: int) -> pa.Table:
        """The next `count` records."""
        if (lacking := count - len(self._ready)) > 0:
            more = self._generate(-(-max(lacking, 2_000) // self.hosts))
            self._ready = pa.concat_tables([self._ready, more]).combine_chunks()
        taken, self._ready = self._ready.slice(0, count), self._ready.slice(count)
        return taken

    def dicts(self, count: int) -> list[dict[str, Any]]:
        """The next `count` records, without their missing values."""
        table = self.table(count)
        labels = table.select(["time", "host", "region"]).to_pylist()
        return [label | values for label, values in zip(labels, as_dicts(numbers(table)), strict=True)]

    def _generate(self, steps: int) -> pa.Table:
        rng, count = self._rng, steps * self.hosts
        step = np.repeat(np.arange(self._steps, self._steps + steps), self.hosts)
        host = rng.permuted(np.tile(np.arange(self.hosts), (steps, 1)), axis=1).ravel()
        self._steps += steps
        load = np.sin(step * 2 * np.pi / DAY) + 0.4 * rng.normal(size=count)
        values = self._levels[host] + np.outer(load, self._gains) + rng.normal(size=(count, self.width))
        spikes = np.flatnonzero(rng.random(count) < 1 / 50_000)
        values[spikes, spikes % self.width] += 60
        absent = (rng.random(values.shape) < self._missing) & (step > 0)[:, None]
        clock = pa.array(START + step * STEP + host % 60, pa.timestamp("s")).cast(pa.string())
        times = pc.binary_join_element_wise(pc.binary_replace_slice(clock, 10, 11, "T"), "Z", "")
        columns = {f"f{at}": pa.array(values[:, at].round(3), mask=absent[:, at]) for at in range(self.width)}
        labels = {"time": times, "host": self._names.take(host), "region": _REGIONS.take(host % len(_REGIONS))}
        return pa.table(labels | columns)


def numbers(table: pa.Table) -> np.ndarray:
    """The numeric fields of a fleet's records, with NaN for what is missing."""
    return np.column_stack([column.to_numpy() for column in table.drop_columns(["time", "host", "region"]).columns])


def metrics(count: int, width: int, *, seed: int = 11) -> np.ndarray:
    """One series of correlated fields with a cycle, memory and rare spikes, at three decimals."""
    rng = np.random.default_rng(seed)
    load = np.sin(np.arange(count) * 2 * np.pi / 1440) + lfilter([0.2], [1, -0.9], rng.normal(size=count))
    values = rng.uniform(20, 80, width) + np.outer(load, rng.uniform(1, 5, width)) + rng.normal(size=(count, width))
    spikes = rng.integers(count, size=count // 50_000)
    values[spikes, spikes % width] += 60
    return values.round(3)


def as_dicts(values: np.ndarray) -> list[dict[str, float]]:
    """Records without their missing values."""
    names = [f"f{field}" for field in range(values.shape[1])]
    return [{name: x for name, x in zip(names, row, strict=True) if x == x} for row in values.tolist()]
