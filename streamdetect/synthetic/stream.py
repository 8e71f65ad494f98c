"""A generated stream, and the parts that scenarios share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamdetect.arrays import Array, Ints

_START = np.datetime64("2026-01-05T00:00:00", "s")  # a Monday


@dataclass(frozen=True)
class Stream:
    """Records as columns, and the truth about them. Rows count from 0, as `seq` does."""

    columns: dict[str, Array]
    anomalies: Ints = field(default_factory=lambda: np.arange(0))
    changes: Ints = field(default_factory=lambda: np.arange(0))  # the first row of each new regime

    def table(self, labels: bool = False) -> Any:
        """The records as an Arrow table; with `labels`, also the columns `is_anomaly` and `is_change`."""
        import pyarrow as pa

        table = pa.table(
            {
                name: pa.array(column, pa.timestamp("s", "UTC") if column.dtype.kind == "M" else None)
                for name, column in self.columns.items()
            }
        )
        if labels:
            for name, rows in (("is_anomaly", self.anomalies), ("is_change", self.changes)):
                table = table.append_column(name, pa.array(np.isin(np.arange(len(table)), rows).astype(np.int8)))
        return table


def clock(rows: int, seconds: int = 60) -> Array:
    times: Array = _START + np.arange(rows) * np.timedelta64(seconds, "s")
    return times


def scattered(rows: int, share: float, random: np.random.Generator) -> Ints:
    """Rows for anomalies: one in each of some equal stretches, after a clean first tenth to learn from."""
    edges = np.linspace(rows // 10, rows, max(1, round(share * rows)) + 1).astype(np.int64)
    return random.integers(edges[:-1], edges[1:])
