"""A generated stream, and the parts that scenarios share."""

from dataclasses import dataclass, field

import numpy as np

from streamdetect.arrays import Array, Ints

_START = np.datetime64("2026-01-05T00:00:00", "us")  # a Monday, in UTC


@dataclass(frozen=True)
class Stream:
    """Records as columns, which `Pipeline` and `outliers` take, and the truth. Rows count from 0, as `seq` does."""

    columns: dict[str, Array]
    anomalies: Ints = field(default_factory=lambda: np.arange(0))
    changes: Ints = field(default_factory=lambda: np.arange(0))  # the first row of each new regime

    @property
    def labels(self) -> dict[str, Array]:
        """The truth as two more columns."""
        rows = np.arange(len(next(iter(self.columns.values()))))
        return {"is_anomaly": np.isin(rows, self.anomalies), "is_change": np.isin(rows, self.changes)}


def clock(rows: int, seconds: int = 60) -> Array:
    times: Array = _START + np.arange(rows) * np.timedelta64(seconds, "s")
    return times


def scattered(rows: int, share: float, random: np.random.Generator) -> Ints:
    """Rows for anomalies: one in each of some equal stretches, after a clean first tenth to learn from."""
    edges = np.linspace(rows // 10, rows, max(1, round(share * rows)) + 1).astype(np.int64)
    return random.integers(edges[:-1], edges[1:])
