"""From a frame of records to a frame of alerts."""

from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import IntegralType, TimestampNTZType, TimestampType

from streamdetect.alerts import Alert
from streamdetect.errors import InputError
from streamdetect.settings import StreamSettings
from streamdetect.spark import reading, shard, shuffle
from streamdetect.spark.plan import DEFAULT_SHARDS, Layout, Plan
from streamdetect.wording import listed, quoted

Settings = StreamSettings | Mapping[str, Any] | None

_KAFKA_COLUMNS = ("value", "topic", "partition", "offset")
_STORE = "spark.sql.streaming.stateStore."
_SQL_TYPES = {int: "bigint", float: "double", str: "string", bool: "boolean"}


def detect(
    frame: DataFrame,
    settings: Settings = None,
    *,
    stream: str = "default",
    order_by: str | None = None,
    shards: int = DEFAULT_SHARDS,
) -> DataFrame:
    """The alerts of a streaming or batch frame that has a row for each record.

    Each key's records are put in order by time, or by the column `order_by`, which is then not scored. `stream` goes
    into the alerts and their incidents' names. `shards` bounds how many cores can score at once.
    """
    settings = StreamSettings.read(settings or {})
    ordered = _with_order(frame, order_by)
    if order_by and order_by not in (*(settings.fields or ()), *settings.key_fields):
        is_number = isinstance(frame.schema[order_by].dataType, IntegralType)
        if is_number and order_by != settings.time_field:
            ordered = ordered.drop(order_by)
    columns = to_arrow_schema(ordered.drop(reading.ORDER).schema, timezone="UTC")
    plan = Plan.of(Layout.of_types(columns, settings), settings, stream, shards)
    if order_by is None and not plan.schema.time_field:
        raise InputError("a shuffle loses the records' order: set time_field, or give order_by", "missing_field")
    return alerts_of(ordered, plan, reading.rows)


def detect_messages(
    frame: DataFrame,
    settings: Settings = None,
    *,
    sample: Sequence[bytes],
    stream: str = "default",
    order_by: str | None = None,
    shards: int = DEFAULT_SHARDS,
) -> DataFrame:
    """As `detect`, for a frame from Kafka whose values are JSON. The messages in `sample` decide the fields."""
    settings = StreamSettings.read(settings or {})
    plan = Plan.of(reading.layout_of_messages(sample, settings), settings, stream, shards)
    return alerts_of_messages(frame, plan, order_by)


def alerts_of_messages(frame: DataFrame, plan: Plan, order_by: str | None) -> DataFrame:
    if missing := [name for name in _KAFKA_COLUMNS if name not in frame.columns]:
        raise InputError(f"a frame from Kafka has the columns {listed(missing)}, and this one does not")
    order_by = order_by or (None if plan.schema.time_field else "offset")
    ordered = _with_order(frame, order_by).withColumn("value", frame["value"].cast("binary"))
    return alerts_of(ordered.select(*_KAFKA_COLUMNS, *[reading.ORDER] * bool(order_by)), plan, reading.messages)


def alerts_of(frame: DataFrame, plan: Plan, read: reading.Reader) -> DataFrame:
    def pack(tables: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return shuffle.pack(plan, read, tables)

    def process_whole(table: pa.Table) -> pa.Table:
        return shard.process_whole(plan, table)

    shards, output = frame.mapInArrow(pack, shuffle.BLOCKS).groupBy("shard"), from_arrow_schema(shard.OUTPUT)
    if frame.isStreaming:
        _use_rocksdb(frame.sparkSession)
        outputs = shards.transformWithState(shard.Processor(plan), output, "append", "none")
    else:
        outputs = shards.applyInArrow(process_whole, output)
    counts = [sql.coalesce(sql.sum(name), sql.lit(0)).alias(name) for name in shard.COUNTS]
    outputs = outputs.observe(metrics_name(plan.stream), *counts, sql.collect_list("problem").alias("problems"))
    return outputs.where(outputs.alert.isNotNull()).select(sql.inline(sql.array(sql.from_json("alert", _sql(Alert)))))


def metrics_name(stream: str) -> str:
    """Where a query's progress has the counts, in `observedMetrics`."""
    return f"streamdetect.{stream}"


def _with_order(frame: DataFrame, name: str | None) -> DataFrame:
    if name is None:
        return frame
    if name not in frame.columns:
        raise InputError(f"order_by names {quoted(name)}, but there is no such column, only {listed(frame.columns)}")
    if not isinstance(frame.schema[name].dataType, IntegralType | TimestampType | TimestampNTZType):
        raise InputError(f"order_by needs whole numbers or timestamps, and {quoted(name)} holds neither")
    return frame.withColumn(reading.ORDER, frame["`" + name.replace("`", "``") + "`"])


def _use_rocksdb(session: SparkSession) -> None:
    """Spark's default store cannot keep a map. With a change log, a commit writes only the keys that changed."""
    if "HDFSBacked" in str(session.conf.get(_STORE + "providerClass")):
        provider = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
        session.conf.set(_STORE + "providerClass", provider)
        session.conf.set(_STORE + "rocksdb.changelogCheckpointing.enabled", "true")


def _sql(hint: Any) -> str:
    """Spark's name for a type in `Alert`, so that the two cannot drift apart."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return _sql(next(member for member in members if member is not NoneType))
    if origin in (list, dict):
        return f"{'array' if origin is list else 'map'}<{', '.join(map(_sql, members))}>"
    if origin is Literal:
        return "string"
    if hint in _SQL_TYPES:
        return _SQL_TYPES[hint]
    return f"struct<{', '.join(f'`{name}`: {_sql(member)}' for name, member in get_type_hints(hint).items())}>"
