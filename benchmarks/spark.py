"""Spark on two executor processes, against a stateful function that does nothing; and the cost of a key."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from benchmarks.inputs import metrics
from benchmarks.measure import compare, heading
from streamdetect import Pipeline
from streamdetect.spark import detect
from tests.spark.cluster import local_cluster

_ROWS = 2_000_000  # a micro-batch
_BATCHES = 4
_SHARDS = 8


def main() -> None:
    Pipeline().process(np.zeros(1))  # compiled once, not by each worker
    heading(f"Spark, micro-batches of {_ROWS:,} records")
    with local_cluster(2048) as spark:
        empty, _ = _stream(spark, _empty, 1_000, 7)
        ours, _ = _stream(spark, _detect, 1_000, 7)
        other = "`applyInPandasWithState` with an empty function"
        compare("1,000 keys of 7 fields", _ROWS / ours, other, _ROWS / empty, "/s", at_least=0.5)
        (few, _), (many, stored) = (_stream(spark, _detect, keys, 1) for keys in (100, 20_000))
        compare("20,000 keys of one field", _ROWS / many, "100 keys", _ROWS / few, "/s")
    print(
        f"\nOn one core, a record costs {2e6 * few / _ROWS:.1f} µs, and each key that a micro-batch touches "
        f"{2e6 * (many - few) / 19_900:.0f} µs and {stored / _BATCHES / 20_000 / 1e3:.1f} KB of checkpoint."
    )


def _detect(frame: DataFrame) -> DataFrame:
    return detect(frame, {"key_field": "host"}, shards=_SHARDS)


def _empty(frame: DataFrame) -> DataFrame:
    def nothing(key: object, chunks: Iterator[pd.DataFrame], state: object) -> Iterator[pd.DataFrame]:
        yield pd.DataFrame({"rows": [sum(map(len, chunks))]})

    sharded = frame.withColumn("shard", sql.pmod(sql.hash("host"), sql.lit(_SHARDS))).groupBy("shard")
    return sharded.applyInPandasWithState(nothing, "rows long", "rows long", "append", "NoTimeout")


def _stream(spark: SparkSession, job: Callable[[DataFrame], DataFrame], keys: int, width: int) -> tuple[float, int]:
    """The seconds of the quickest micro-batch after the first, and the bytes of the checkpoint."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "in").mkdir()
        hosts = pa.array([f"host-{key}" for key in range(keys)])
        for number in range(2 * _BATCHES):
            rows = np.arange(_ROWS // 2) + number * _ROWS // 2
            columns = {f"f{field}": column for field, column in enumerate(metrics(len(rows), width, seed=number).T)}
            times = pa.array(rows // keys * 60_000_000 + 1_700_000_000_000_000, pa.timestamp("us", "UTC"))
            table = pa.table({"ts": times, "host": hosts.take(rows % keys), **columns})
            pyarrow.parquet.write_table(table, folder / f"{number}.parquet")
        source = spark.readStream.schema(spark.read.parquet(str(folder)).schema).option("maxFilesPerTrigger", 2)
        writer = job(source.parquet(str(folder))).writeStream.format("noop").trigger(availableNow=True)
        query = writer.start(checkpointLocation=str(checkpoint := Path(name) / "checkpoint"))
        query.awaitTermination()
        spent = [each.durationMs["triggerExecution"] / 1e3 for each in query.recentProgress if each.numInputRows]
        return min(spent[1:]), sum(file.stat().st_size for file in checkpoint.rglob("*.changelog"))


if __name__ == "__main__":
    main()
